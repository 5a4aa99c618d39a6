/* Groups of routes, and the refusals of the keys that steer traffic. */
#include "unit.h"

#include "config_text.h"
#include "linkd/base/chain.h"

#include <stdlib.h>

#define SITE(rate)                                                               \
    "upstreams: {app: 127.0.0.1:1, new: 127.0.0.1:2}\n"                          \
    "routes:\n"                                                                  \
    "- host: shop\n"                                                             \
    "  split: {app: 95%, new: 5}\n"                                              \
    "  deadline: 5s\n"                                                           \
    "  compress: true\n"                                                         \
    "  strip_prefix: /api\n"                                                     \
    "  auth: {forward: app}\n"                                                   \
    "  rate_limit: " rate "\n"                                                   \
    "  routes:\n"                                                                \
    "  - {path: /api/*}\n"                                                       \
    "  - {path: /gone, respond: {status: 410}, auth: off}\n"                     \
    "  - upstream: new\n"                                                        \
    "    when: {path: '\\.json$', query: {v: 2}}\n"                              \
    "    routes: [{path: /a, deadline: 60s}, {path: /api/b/*, rewrite: /c/*}]\n" \
    "  - routes: {path: /d}\n"                                                   \
    "- {path: /*, upstream: app}\n"

START_TEST(routes_take_the_keys_that_they_can_use)
{
    struct config *config = config_of(SITE("1/s"));
    const struct route_settings *routes = config->routes.items;
    ck_assert_uint_eq(config->routes.count, 6);
    ck_assert_str_eq(routes[0].name, "shop/api/*");
    ck_assert(routes[0].arms && routes[0].auth && routes[0].compress && routes[0].strip_prefix);
    ck_assert(!routes[1].upstream && !routes[1].auth && !routes[1].compress);
    ck_assert(!routes[2].arms && routes[2].when && !routes[2].strip_prefix);
    ck_assert_str_eq(routes[2].pool, "new");
    ck_assert_int_eq(routes[2].deadline, MINUTE);
    ck_assert_int_eq(routes[3].deadline, 5 * SECOND);
    ck_assert(routes[3].rewrite && !routes[3].strip_prefix);
    ck_assert(!routes[3].access.rate_limit && routes[3].access.outer->outer->rate_limit);
    ck_assert(!routes[5].auth && !routes[5].access.outer && routes[5].host.count == 0);
    config_free(config);
}
END_TEST

static void note_change(const char *key, const char *was, const char *is, void *changes)
{
    chain_printf(changes, "%s: %s > %s\n", key, was ? was : "-", is ? is : "-");
}

static void expect_changes(const char *before, const char *after, const char *expected)
{
    struct config *was = config_of(before), *is = config_of(after);
    struct chain changes = {0};
    struct arena arena = {0};
    config_diff(was, is, note_change, &changes);
    const char *text = chain_take_text(&changes, &arena).at;
    ck_assert_msg(*expected ? strstr(text, expected) != NULL : !*text, "changes: %s", text);
    arena_free(&arena);
    config_free(was);
    config_free(is);
}

START_TEST(what_is_printed_means_the_same)
{
    char *printed = print_of(SITE("1/s")), *again = print_of(printed);
    ck_assert_str_eq(printed, again);
    expect_changes(SITE("1/s"), printed, "");
    free(printed);
    free(again);
}
END_TEST

START_TEST(a_reload_tells_of_changes_to_groups)
{
    expect_changes(SITE("1/s"), SITE("2/s"), "routes[group shop].rate_limit.rate: 1/s > 2/s");
    expect_changes(APP "routes: {name: g, deny: 10.0.0.1, routes: {path: /, upstream: app}}\n",
                   APP "routes: {path: /, upstream: app}\n", "routes[/].group: g > -");
}
END_TEST

START_TEST(a_large_group_is_held_and_printed_once)
{
    enum { COUNT = 3000 };
    struct chain file = {0};
    struct arena arena = {0};
    chain_append(&file, SLICE(APP "routes:\n- upstream: app\n  response_headers:\n    set:\n"));
    for (int i = 0; i < COUNT; i++)
        chain_printf(&file, "      X-%d: a\n", i);
    chain_append(&file, SLICE("  auth:\n    forward:\n      upstream: app\n      copy_headers:\n"));
    for (int i = 0; i < COUNT; i++)
        chain_printf(&file, "      - Y-%d\n", i);
    chain_append(&file, SLICE("  routes:\n"));
    for (int i = 0; i < COUNT; i++)
        chain_printf(&file, "  - path: /%d\n", i);

    const char *text = chain_take_text(&file, &arena).at;
    struct config *config = config_of(text);
    const struct route_settings *first = config->routes.items, *last = first + COUNT - 1;
    ck_assert(first->auth == last->auth && last->response_headers.outer->set.count == COUNT);
    char *printed = print_of(text);
    ck_assert_uint_lt(strlen(printed), 1000 * (size_t)COUNT);
    free(printed);
    config_free(config);
    arena_free(&arena);
}
END_TEST

#define ONE(keys) APP "routes:\n- path: /{id}\n  " keys "\n"
#define NEST(inner) "{routes: {routes: " inner "}}"
#define PROXIED(keys) ONE(keys "\n  upstream: app")

START_TEST(bad_input_is_named_at_its_line)
{
    static const struct {
        const char *text, *words;
    } cases[] = {
        {ONE("split: {ap: 1}"), "\"ap\" names no upstream; did you mean \"app\"?"},
        {ONE("split: {}"), "names no upstream; expected weights"},
        {ONE("split: {app: 0}"), "at least one weight above 0"},
        {ONE("split: {app: 0.5}"), "995 and 5"},
        {ONE("split: [app]"), "is a list"},
        {ONE("pool: app\n  split: {app: 1}"), "applies only with `upstream`"},
        {PROXIED("when: {path: '*.php'}"), "does not compile: quantifier"},
        {PROXIED("when: {path: '~ x'}"), "nginx's ~"},
        {PROXIED("when: {}"), "has 0 conditions"},
        {PROXIED("when: {header: {A: b}}"), "did you mean \"headers\"?"},
        {PROXIED("rewrite: v2"), "does not start with /"},
        {PROXIED("rewrite: /v2/$1"), "has a $ variable"},
        {PROXIED("rewrite: /a/%2e%2e/b"), ".. segment"},
        {PROXIED("rewrite: /v2/*"), "ends in /*"},
        {PROXIED("rewrite: /*/a"), "whole last segment"},
        {PROXIED("rewrite: /a\n  strip_prefix: /b"), "can't go with strip_prefix"},
        {PROXIED("request_headers: {add: {Host: a}}"), "other than Host"},
        {ONE("redirect: /a?b"), "keep_path: false"},
        {ONE("redirect: https://a.test{id}"), "can't have {id} in its host"},
        {ONE("redirect: https://{hots}"), "can't have {hots} in its host"},
        {ONE("rewrite: /a\n  redirect: {to: /b, keep_path: false}"), "keeps the path"},
        {ONE("routes: []"), "routes[0].routes: is empty"},
        {ONE("routes: [{}]"), "routes[0].routes[0]: has none of"},
        {ONE("routes: " NEST(NEST(NEST(NEST("{}"))))), "nested too deep"},
        {ONE("routes: [a]"), "is a single value"},
        {ONE("upstream: ap\n  routes: [{respond: {}}]"), "names no upstream"},
        {ONE("routes: {rate_limit: off}\n  rate_limit: 1/s"), "access rules add up"},
        {APP "routes:\n- upstream: app\n  routes: [{}]\n", "\"path\" is required"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_refusal(cases[i].text, 4, cases[i].words);
    expect_refusal(PROXIED("routes: [{path: /b}]"), 3, "no route of the group has this path");
    expect_refusal(PROXIED("routes: [{path: /b, routes: [{}]}]"), 3, "no route of the group");
    expect_refusal(MINIMAL "access_log_fields: [referer]\n", 5, "http_NAME");
    expect_refusal(MINIMAL "access_log_fields: [query, query]\n", 5, "listed twice");
}
END_TEST

UNIT_MAIN(routes_take_the_keys_that_they_can_use, what_is_printed_means_the_same,
          a_reload_tells_of_changes_to_groups, a_large_group_is_held_and_printed_once,
          bad_input_is_named_at_its_line)
