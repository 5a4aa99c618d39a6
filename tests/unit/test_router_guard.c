#include "lax_upstream.h"
#include "linkd/base/random.h"
#include "unit.h"

#include <stdio.h>

static uint64_t seed = 7;
static struct generation *routes;

#define EXPECT(method, target, name) \
    ck_assert_str_eq(outcome(routes, "", method, "host", target), name)
#define PICK(choices) ((choices)[random_next(&seed) % COUNT_OF(choices)])

static bool one_in(unsigned count)
{
    return random_next(&seed) % count == 0;
}

static char *misspell_word(char *out, const char *word)
{
    static const char *const endings[] = {";",    ";v=1", "%3Bv",       ";a%2fb", ";a\\b",
                                          "%5Cx", "%2Fx", "%3Ba%252fb", "%253Bv"};
    for (; *word; word++) {
        const int c = one_in(8) ? toupper(*word) : one_in(8) ? tolower(*word) : *word;
        out +=
            one_in(8) ? sprintf(out, one_in(5) ? "%%25%02x" : "%%%02x", c) : sprintf(out, "%c", c);
    }
    return one_in(5) ? stpcpy(out, PICK(endings)) : out;
}

static void make_path(char *out)
{
    static const char *const words[] = {"admin",   "admin",  "login",  "files",  "Reports",
                                        "vault",   "public", "public", "secure", "x",
                                        "private", ".",      "",       ".."};
    static const char *const separators[] = {"//",   "%2f", "%2F",   "\\",   "%5c",
                                             "/;x/", "/./", "%252F", "%255c"};
    out = stpcpy(out, "/");
    for (uint64_t left = 1 + random_next(&seed) % 4; left > 0; left--) {
        out = misspell_word(out, PICK(words));
        if (left > 1 || one_in(4))
            out = stpcpy(out, one_in(3) ? PICK(separators) : "/");
    }
    *out = '\0';
}

START_TEST(no_spelling_of_a_guarded_path_gets_past_its_guard)
{
    static const char *const methods[] = {"GET", "HEAD", "POST", "DELETE"};
    routes = make_routes(LAX_UPSTREAM_ROUTES);
    size_t verdicts[VERDICT_BREACH + 1] = {0};
    for (int i = 0; i < 20000; i++) {
        char path[512];
        make_path(path);
        const struct request request = make_request(PICK(methods), "host", slice_of(path));
        const enum verdict verdict = judge(routes, &request);
        if (verdict == VERDICT_BREACH)
            ck_abort_msg("%s %s got past its guard", request.method.at, path);
        verdicts[verdict]++;
    }
    /* Refusing everything would also pass the above. */
    for (enum verdict verdict = 0; verdict < VERDICT_BREACH; verdict++)
        ck_assert_uint_gt(verdicts[verdict], 500);
    generation_release(routes);
}
END_TEST

START_TEST(no_spelling_of_a_guarded_host_gets_past_its_guard)
{
    static const char *const starts[] = {"", "", "a.", "A.b.", ".", "a..", "user@", " "};
    static const char *const endings[] = {"",     ".",  "..",   ":80", ".:080", ":",
                                          ":80.", ":a", ":1:2", "%2e", ",x",    ";x"};
    routes = make_routes(LAX_UPSTREAM_ROUTES);
    size_t guarded = 0;
    for (int i = 0; i < 5000; i++) {
        char host[256];
        stpcpy(misspell_word(stpcpy(host, PICK(starts)), "staff.example"), PICK(endings));

        struct arena arena = {0};
        struct request request = make_request("GET", "", SLICE("/x"));
        headers_add(&request.headers, &arena, HEADER_HOST, slice_of(host));
        if (request_validate(&request, &arena) == REASON_NONE) {
            ck_assert_msg(judge(routes, &request) == VERDICT_GUARDED, "%s got past its guard",
                          host);
            guarded++;
        }
        arena_free(&arena);
    }
    ck_assert_uint_gt(guarded, 50);
    generation_release(routes);
}
END_TEST

START_TEST(odd_spellings_that_reach_nothing_guarded_still_pass)
{
    routes = make_routes(LAX_UPSTREAM_ROUTES);
    EXPECT("GET", "/Books/a%2Fb;v=1\\c/", "site");
    EXPECT("GET", "/administrator", "site");
    EXPECT("GET", "/x?/admin", "site");
    EXPECT("GET", "/admin/login", "site");
    EXPECT("GET", "/admin/A%2Fb;c", "/admin/*");
    EXPECT("GET", "/files/Report.pdf", "/files/{name}");
    EXPECT("GET", "/public/admin/login", "/public/*");
    EXPECT("GET", "/public/secure", "/public/*");
    EXPECT("GET", "/secure/admin", "/secure/*");
    EXPECT("GET", "/Reports", "method_not_allowed");
    EXPECT("OPTIONS", "*", "site");
    generation_release(routes);
}
END_TEST

START_TEST(a_method_that_is_open_stays_open)
{
    routes =
        make_routes("- {path: /*, upstream: app}\n"
                    "- {name: read, path: /wiki/*, methods: GET, upstream: app}\n"
                    "- {name: write, path: /wiki/*, methods: PUT, upstream: app, " GUARD "}\n");
    EXPECT("GET", "/wiki/A", "read");
    EXPECT("GET", "/WIKI/A", "/*");
    EXPECT("PUT", "/WIKI/A", "bad_request");
    EXPECT("DELETE", "/WIKI/A", "bad_request");
    generation_release(routes);
}
END_TEST

START_TEST(routes_that_plainly_share_upstream_paths_both_work)
{
    routes = make_routes("- {path: /open/*, strip_prefix: /open, upstream: app}\n"
                         "- {path: /keyed/*, strip_prefix: /keyed, upstream: app, " GUARD "}\n"
                         "- {path: /other/*, strip_prefix: /other, upstream: gate}\n"
                         "- {path: /docs, upstream: app, " GUARD "}\n"
                         "- {path: /docs/*, upstream: app, " GUARD "}\n");
    EXPECT("GET", "/open/x", "/open/*");
    EXPECT("GET", "/keyed/x", "/keyed/*");
    EXPECT("GET", "/other/docs", "/other/*");
    EXPECT("GET", "/docs/", "/docs/*");
    EXPECT("GET", "/open/docs", "bad_request");
    EXPECT("GET", "/DOCS", "bad_request");
    generation_release(routes);
}
END_TEST

START_TEST(one_guard_is_no_way_past_another)
{
    routes = make_routes("- {path: /*, upstream: app, " GUARD "}\n"
                         "- {path: /v1/*, strip_prefix: /v1, upstream: app, " GUARD "}\n"
                         "- {path: /root, upstream: app,"
                         "   auth: {forward: {upstream: gate, path: /check-root}}}\n");
    EXPECT("GET", "/v1/x", "/v1/*");
    EXPECT("GET", "/ROOT", "bad_request");
    EXPECT("GET", "/root/", "bad_request");
    EXPECT("GET", "/v1/root", "bad_request");
    generation_release(routes);
}
END_TEST

START_TEST(a_prefix_may_fall_on_a_name)
{
    routes =
        make_routes("- {path: /*, upstream: app}\n"
                    "- {path: '/{version}/keys', strip_prefix: /v1, upstream: app, " GUARD "}\n"
                    "- {path: /open/*, strip_prefix: /open/old, upstream: app}\n");
    EXPECT("GET", "/v1/keys", "/{version}/keys");
    EXPECT("GET", "/open/old/x", "/open/*");
    EXPECT("GET", "/keys", "bad_request");
    EXPECT("GET", "/open/old/v2/keys", "bad_request");
    generation_release(routes);
}
END_TEST

START_TEST(a_guarded_pattern_is_read_laxly_too)
{
    routes = make_routes("- {path: /*, upstream: app}\n"
                         "- {path: /repos/Team%2FSecret/*, upstream: app, " GUARD "}\n");
    EXPECT("GET", "/repos/team/secret/x", "bad_request");
    EXPECT("GET", "/repos/team/other/x", "/*");
    generation_release(routes);
}
END_TEST

START_TEST(a_long_path_with_many_readings_is_refused)
{
    routes = make_routes(LAX_UPSTREAM_ROUTES);
    struct arena arena = {0};
    EXPECT("GET", arena_printf(&arena, "/A%%2f\\;%02000d", 0).at, "site");
    EXPECT("GET", arena_printf(&arena, "/A%%2f%060000d", 0).at, "site");
    EXPECT("GET", arena_printf(&arena, "/A%%2f\\;%09000d", 0).at, "target_too_long");
    arena_free(&arena);
    generation_release(routes);
}
END_TEST

#define EXPECT_AT(listener, host, method, target, name) \
    ck_assert_str_eq(outcome(routes, listener, method, host, target), name)

START_TEST(a_sites_catch_all_hides_no_guard)
{
    routes = make_routes(
        "- {name: guard, path: /admin/*, upstream: app, " GUARD "}\n"
        "- {name: login, path: /admin/login, upstream: app}\n"
        "- {name: write, path: /wiki/*, methods: PUT, upstream: app, " GUARD "}\n"
        "- {name: refuse, path: /.git/*, respond: {status: 403}}\n"
        "- {name: site, path: /*, host: [site, '*.wide', exempt], upstream: app}\n"
        "- {name: alias, path: /*, host: alias, upstream: alias}\n"
        "- {name: other, path: /*, host: other, upstream: gate}\n"
        "- {name: exempt, path: /admin/*, host: exempt, upstream: app}\n"
        "- {name: inner, path: /*, listener: inner, upstream: app}\n"
        "- {name: away, path: /*, listener: plain, redirect: 'https://{host}'}\n"
        "listen: [{address: ':11', name: inner}, {address: ':12', name: plain}, ':13']\n");
    static const char *const hosts[] = {"site", "a.wide", "alias", "unknown"};
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        EXPECT_AT("", hosts[i], "GET", "/admin/x", "guard");
        EXPECT_AT("inner", hosts[i], "GET", "/./admin", "guard");
        EXPECT_AT("inner", hosts[i], "GET", "/ADMIN/x", "bad_request");
        EXPECT_AT("plain", hosts[i], "GET", "/admin/x", "away");
    }
    EXPECT_AT("", "site", "GET", "/admin/login", "site");
    EXPECT_AT("", "site", "GET", "/wiki/a", "method_not_allowed");
    EXPECT_AT("", "site", "PUT", "/wiki/a", "write");
    EXPECT_AT("", "other", "GET", "/admin/x", "other");
    EXPECT_AT("", "other", "GET", "/.git/config", "refuse");
    EXPECT_AT("", "exempt", "GET", "/admin/x", "exempt");
    EXPECT_AT("", "exempt", "GET", "/Admin/x", "site");
    EXPECT_AT("inner", "exempt", "GET", "/admin/x", "inner");
    generation_release(routes);
}
END_TEST

START_TEST(a_refusal_covers_only_the_service_that_has_its_path)
{
    routes = make_routes(
        "- {path: /*, upstream: app}\n"
        "- {path: /admin/*, respond: {status: 401}}\n"
        "- {path: /office/*, strip_prefix: /office, replace_prefix: /admin, upstream: app}\n"
        "- {path: /admin/keys, respond: {status: 403}}\n"
        "- {path: /gone/*, respond: {status: 410}}\n"
        "- {path: /v1/*, strip_prefix: /v1, upstream: alias}\n"
        "- {path: /wiki/*, strip_prefix: /wiki, upstream: gate}\n");
    EXPECT("GET", "/admin%2Flogin/", "bad_request");
    EXPECT("GET", "/admin%252Flogin", "bad_request");
    EXPECT("GET", "/x/%252e%252e/admin", "bad_request");
    EXPECT("GET", "/v1/admin/x", "bad_request");
    EXPECT("GET", "/wiki/admin/x", "/wiki/*");
    EXPECT("GET", "/office/X", "/office/*");
    EXPECT("GET", "/office/keys", "bad_request");
    EXPECT("GET", "/GONE/x", "/*");
    EXPECT("GET", "/100%2525/a%2520b", "/*");
    generation_release(routes);
}
END_TEST

UNIT_MAIN(a_sites_catch_all_hides_no_guard, a_refusal_covers_only_the_service_that_has_its_path,
          no_spelling_of_a_guarded_path_gets_past_its_guard,
          no_spelling_of_a_guarded_host_gets_past_its_guard,
          odd_spellings_that_reach_nothing_guarded_still_pass, a_method_that_is_open_stays_open,
          routes_that_plainly_share_upstream_paths_both_work, one_guard_is_no_way_past_another,
          a_prefix_may_fall_on_a_name, a_guarded_pattern_is_read_laxly_too,
          a_long_path_with_many_readings_is_refused)
