/* What aliases cost: what can be shared is, and what multiplies has a limit. */
#include "unit.h"

#include "config_text.h"
#include "linkd/base/chain.h"

static struct arena arena;

/* `count` times `PREFIX<number>SUFFIX`. */
static const char *numbered(const char *prefix, const char *suffix, int count)
{
    struct chain text = {0};
    for (int i = 0; i < count; i++)
        chain_printf(&text, "%s%d%s", prefix, i, suffix);
    return chain_take_text(&text, &arena).at;
}

/* Routes that all have `keys`, in which `*a` stands for `anchored`. The first is on line 4. */
static const char *routes_with(const char *keys, const char *anchored, int count)
{
    const char *rest = arena_printf(&arena, ", upstream: app, %s}\n", keys).at;
    return arena_printf(&arena, APP "x-a: &a %s\nroutes:\n%s", anchored,
                        numbered("- {path: /", rest, count))
        .at;
}

static const char *headers(const char *suffix, int count)
{
    return arena_printf(&arena, "{%s}", numbered("H", suffix, count)).at;
}

static const char *hosts(int count)
{
    return arena_printf(&arena, "[%s]", numbered("h", ".test,", count)).at;
}

START_TEST(lists_mappings_and_long_texts_are_held_once)
{
    struct config *config =
        config_of(routes_with("request_headers: {set: *a}", headers(": v,", 500), 500));
    const struct route_settings *routes = config->routes.items;
    ck_assert_uint_eq(routes[499].request_headers.set.count, 500);
    ck_assert_ptr_eq(routes[0].request_headers.set.items, routes[499].request_headers.set.items);
    config_free(config);

    config = config_of(routes_with("fallback: {body: *a}", numbered("a", "", 1000), 2));
    routes = config->routes.items;
    ck_assert_ptr_eq(routes[0].fallback->body, routes[1].fallback->body);
    config_free(config);
}
END_TEST

START_TEST(each_key_checks_a_shared_value_for_itself)
{
    expect_refusal(routes_with("host: *a, methods: *a", "[a.test, b.test]", 1), 2, "one method");
}
END_TEST

START_TEST(a_shared_value_keeps_its_secret)
{
    setenv("SECRET", "hunter2", 1);
    const char *padding = numbered("", "", 100);
    const char *texts[] = {
        routes_with("request_headers: {set: *a}", "{Cookie: hunter2, B: '${SECRET}'}", 2),
        routes_with("fallback: {body: *a}", arena_printf(&arena, "${SECRET}%s", padding).at, 2),
        routes_with("request_headers: {set: {Cookie: *a}}",
                    arena_printf(&arena, "hunter2%s", padding).at, 2),
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        char *printed = print_of(texts[i]);
        ck_assert_ptr_null(strstr(printed, "hunter2"));
        free(printed);
    }
}
END_TEST

START_TEST(what_multiplies_has_a_limit)
{
    ck_assert_str_eq(error_of(routes_with("host: *a", hosts(1000), 150), NULL), "");
    const char *texts[] = {
        routes_with("host: *a", hosts(1000), 250),
        routes_with("request_headers: {set: {<<: *a}}", headers(": v,", 1000), 250),
        arena_printf(&arena, APP "routes: {upstream: app, path: %s, host: %s}\n",
                     numbered("/", "", 250), hosts(5000))
            .at,
        arena_printf(&arena, ROUTE "upstreams:\n  app: &a %s\n%s", hosts(1000),
                     numbered("  app", ": *a\n", 250))
            .at,
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        ck_assert_ptr_nonnull(strstr(error_of(texts[i], NULL), "the limit is 200000"));
}
END_TEST

static void keep_last(const char *key, const char *was, const char *is, void *last)
{
    *(const char **)last = arena_printf(&arena, "%s: %s > %s", key, was, is).at;
}

START_TEST(a_change_to_a_long_shared_list_is_spelt_out_once)
{
    const char *keys = "request_headers: {set: *a}", *last = NULL;
    struct config *before = config_of(routes_with(keys, headers(": v,", 100), 50));
    struct config *after = config_of(routes_with(keys, headers(": w,", 100), 50));
    ck_assert_uint_eq(config_diff(before, before, keep_last, &last), 0);
    ck_assert_uint_eq(config_diff(before, after, keep_last, &last), 100 + 49);
    ck_assert_str_eq(last, "routes[/49].request_headers.set: (as it was) > "
                           "(as routes[/0].request_headers.set is)");
    config_free(before);
    config_free(after);
}
END_TEST

UNIT_MAIN(lists_mappings_and_long_texts_are_held_once, each_key_checks_a_shared_value_for_itself,
          a_shared_value_keeps_its_secret, what_multiplies_has_a_limit,
          a_change_to_a_long_shared_list_is_spelt_out_once)
