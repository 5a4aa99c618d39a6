/* What is shown of a configuration: the print, the diff, and no secret in either or in an error. */
#include "unit.h"

#include "config_text.h"
#include "linkd/base/chain.h"

static struct arena arena;

static void note_change(const char *key, const char *was, const char *is, void *lines)
{
    chain_printf(lines, "%s: %s > %s\n", key, was ? was : "-", is ? is : "-");
}

/* Left to itself, max_connections would follow the pools and this machine's limit. */
static struct config *pinned_config_of(const char *text)
{
    struct config *config = config_of(text);
    config->max_connections = 1;
    return config;
}

static const char *diff_of(const char *was, const char *is)
{
    struct config *before = pinned_config_of(was), *after = pinned_config_of(is);
    struct chain lines = {0};
    const size_t count = config_diff(before, after, note_change, &lines);
    ck_assert((count == 0) == (lines.len == 0));
    config_free(before);
    config_free(after);
    return chain_take_text(&lines, &arena).at;
}

/* The print of `text`, which must print the same again. */
static const char *stable_print_of(const char *text)
{
    char *first = print_of(text), *second = print_of(first);
    ck_assert_msg(strcmp(first, second) == 0, "the print is not stable");
    const char *kept = arena_copy(&arena, slice_of(first)).at;
    free(first);
    free(second);
    return kept;
}

START_TEST(each_value_has_one_spelling)
{
    static const char *const cases[][2] = {
        {"    deadline: 2000MS\n", "deadline: 2s\n"},
        {"    deadline: 1.5s\n", "deadline: 1500ms\n"},
        {"    deadline: 1.25ms\n", "deadline: 1.25ms\n"},
        {"    deadline: 1m\n", "deadline: 60s\n"},
        {"    idle_timeout: No\n", "idle_timeout: off\n"},
        {"    max_body: 1.5m\n", "max_body: 1536KiB\n"},
        {"    max_body: 1kB\n", "max_body: 1000B\n"},
        {"    buffer_request: 0\n", "buffer_request: 0B\n"},
        {"    long_poll: ON\n", "long_poll: true\n"},
        {"    methods: propfind\n", "methods: [PROPFIND]\n"},
        {"    strip_prefix: //%61pi/caf\xC3\xA9/\n", "strip_prefix: \"/api/caf%C3%A9\"\n"},
        {"    name: >\n      a\n      b\n", "name: \"a b\"\n"},
        {"    response_headers:\n      set:\n        A: |\n          b;\n\n            c\n",
         "A: \"b; c\"\n"},
        {"    fallback:\n      body: |\n        a\n        b\n", "body: \"a\\nb\\n\"\n"},
        {"x-any: [&a 7s, '${UNSET}']\nshutdown_delay: *a\n", "shutdown_delay: 7s\n"},
        {"trusted_proxies: 10.1.2.3/16\n", "trusted_proxies: [10.1.0.0/16]\n"},
        {"access_log: false\n", "access_log: off\n"},
        {"", "connect_timeout: auto\n"},
        {"listen: 81\n", "- address: 127.0.0.1:81\n"},
        {"pools: {app: {threads: 2, max_in_flight: 256}}\n", "requests_per_thread: auto  # 128\n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *text = arena_printf(&arena, MINIMAL "%s", cases[i][0]).at;
        ck_assert_msg(strstr(stable_print_of(text), cases[i][1]), "%s", cases[i][0]);
        ck_assert_str_eq(diff_of(text, stable_print_of(text)), "");
    }
}
END_TEST

START_TEST(any_text_survives_the_print)
{
    static const char *const bodies[] = {
        "''",
        "'null'",
        "' a '",
        "'a: b # c'",
        "'$$${a}'",
        "'\"\\'",
        "\"\\e\\r\\n\\t\\x7F\\N\\L\\uFEFF\\uFFFF\\U0001F600\"",
    };
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        const char *text = arena_printf(&arena, MINIMAL "    fallback: {body: %s}\n", bodies[i]).at;
        ck_assert_str_eq(diff_of(text, stable_print_of(text)), "");
    }
}
END_TEST

START_TEST(keys_that_would_do_nothing_are_not_printed)
{
    const char *printed = stable_print_of(APP "routes: {path: /, respond: {status: 204}}\n");
    ck_assert(!strstr(printed, "deadline") && !strstr(printed, "tls_verify"));
    ck_assert(!strstr(printed, " body:") && !strstr(printed, "pools:"));
}
END_TEST

START_TEST(no_secret_is_shown)
{
    setenv("SECRET", "hunter2", 1);
    static const char *const valid[] = {
        MINIMAL "    request_headers: {set: {authorization: Basic hunter2, X-Api-Key: hunter2}}\n",
        MINIMAL "    request_headers: {set: {X-Plain: 'a ${SECRET}'}}\n",
        MINIMAL "  - {path: '/hook/${SECRET}', host: '${SECRET}.test', upstream: app}\n",
        MINIMAL "    auth: {forward: {upstream: app, path: '/a?b=c&token=hunter2'}}\n",
        MINIMAL "pools_from: {url: 'http://c.test', headers: {X-Plain: hunter2}}\n",
        MINIMAL "pools_from: http://hunter2:hunter2@c.test/\n",
        MINIMAL "pools_from: http://${SECRET}:hunter2@c.test/\n",
        MINIMAL "pools_from: http://c.test:81/?user=a@b&accessToken=hunter2&raw\n",
        ("upstreams: {app: '${SECRET}.test'}\n" ROUTE),
    };
    for (size_t i = 0; i < COUNT_OF(valid); i++) {
        const char *changes = diff_of(MINIMAL, valid[i]);
        ck_assert_msg(*changes && !strstr(changes, "hunter2"), "%s", changes);
        ck_assert_msg(!strstr(stable_print_of(valid[i]), "hunter2"), "%s", valid[i]);
    }

    static const char *const invalid[] = {
        MINIMAL "    deadline: ${SECRET}\n",
        MINIMAL "    pool: ${SECRET}\n",
        MINIMAL "    request_headers: {set: {Authorization: \"hunter2\\n\"}}\n",
        MINIMAL "    request_headers: {set: {Authorization:hunter2}}\n",
        MINIMAL "pools_from: {url: 'http://c.test', headers: {X-Plain: hunter2]}\n",
        MINIMAL "pools_from:\n  headers:\n    X-Plain: 'hunter2\n",
        MINIMAL "pools_from: http://a:b/hunter2@c.test\n",
        MINIMAL "pools_from: ftp://c.test/?token=hunter2\n",
        ("upstreams: {app: a:hunter2@c.test}\n" ROUTE),
    };
    for (size_t i = 0; i < COUNT_OF(invalid); i++) {
        const char *error = error_of(invalid[i], NULL);
        ck_assert_msg(*error && !strstr(error, "hunter2"), "%s: %s", invalid[i], error);
    }
}
END_TEST

START_TEST(the_diff_names_each_change)
{
    static const char *const cases[][3] = {
        {"    deadline: 1s\n", "", "routes[/api/*].deadline: 1s > 60s\n"},
        {"", "    methods: [GET, PUT]\n", "routes[/api/*].methods: - > [GET, PUT]\n"},
        {"", "    buffer_request: 64k\n", "routes[/api/*].buffer_request: auto (64KiB) > 64KiB\n"},
        {"", "    fallback: {}\n", "routes[/api/*].fallback: - > {}\n"},
        {"    request_headers: {set: {Cookie: a}}\n", "    request_headers: {set: {Cookie: b}}\n",
         "routes[/api/*].request_headers.set.Cookie: REDACTED > REDACTED\n"},
        {"  - {path: /b, upstream: app}\n", "",
         "routes[/b].path: /b > -\nroutes[/b].upstream: app > -\n"},
        {"listen: [81, 82]\n", "listen: [82, 81]\n", ""},
        {"", "admin_listen: 81\n", "admin_listen: - > 127.0.0.1:81\n"},
        {"pools: {app: {threads: 1}}\n", "pools: {app: {threads: 1, max_in_flight: 9}}\n",
         "pools.app.requests_per_thread: auto > auto (9)\n"
         "pools.app.max_in_flight: auto > 9\n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        ck_assert_str_eq(diff_of(arena_printf(&arena, MINIMAL "%s", cases[i][0]).at,
                                 arena_printf(&arena, MINIMAL "%s", cases[i][1]).at),
                         cases[i][2]);
}
END_TEST

START_TEST(many_routes_in_another_order_differ_only_where_they_changed)
{
    enum { ROUTES = 10000 };
    struct chain forward = {0}, backward = {0};
    chain_printf(&forward, APP "routes:\n");
    chain_printf(&backward, APP "routes:\n");
    for (int i = 0; i < ROUTES; i++) {
        chain_printf(&forward, "- {path: /%d, upstream: app}\n", i);
        chain_printf(&backward, "- {path: /%d, upstream: app%s}\n", ROUTES - 1 - i,
                     i == 0 ? ", compress: yes" : "");
    }
    ck_assert_str_eq(
        diff_of(chain_take_text(&forward, &arena).at, chain_take_text(&backward, &arena).at),
        "routes[/9999].compress: false > true\n");
}
END_TEST

UNIT_MAIN(each_value_has_one_spelling, any_text_survives_the_print,
          keys_that_would_do_nothing_are_not_printed, no_secret_is_shown,
          the_diff_names_each_change, many_routes_in_another_order_differ_only_where_they_changed)
