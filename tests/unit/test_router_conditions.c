/* `when`, `rewrite` and `split`, and that guards hold against each. */
#include "routes.h"
#include "unit.h"

#define OPEN "- {name: open, path: /*, upstream: app}\n"
#define STAFF "upstream: app, allow: 10.0.0.0/8"
#define ADMIN "- {name: admin, path: /admin/*, " STAFF "}\n"
#define PHP "- {name: php, path: /*, when: {path: '\\.php$'}, respond: {status: 403}}\n"

struct example {
    const char *target, *expected;
    const char *headers; /* lines of `name:value` */
};

static const struct arrival arrival = {.client = SLICE_INIT("::1"),
                                       .request_id = SLICE_INIT("a/b")};

static struct routing ask(const struct generation *routes, struct request *request,
                          const struct example *example, struct arena *arena)
{
    *request = make_request("GET", "shop", slice_of(example->target));
    for (struct slice rest = slice_of(example->headers), line; slice_next(&rest, '\n', &line);)
        headers_add_named(&request->headers, arena, slice_upto(line, slice_find(line, ':')),
                          slice_from(line, slice_find(line, ':') + 1));
    return route_request(routes->router, request, &arrival, arena);
}

enum question { WHICH_ROUTE, WHERE_TO };

static void expect(const char *text, enum question question, const struct example *examples,
                   size_t count)
{
    struct generation *routes = make_routes(text);
    struct arena arena = {0};
    for (const struct example *example = examples; example < examples + count; example++) {
        struct request request;
        const struct routing routing = ask(routes, &request, example, &arena);
        const struct route_settings *route = routing.route ? routing.route->settings : NULL;
        struct slice got = slice_of(route ? route->name : reason_info(routing.refusal)->name);
        if (route && question == WHERE_TO)
            got = (route->redirect ? route_location : route_target)(route, &request, &arrival,
                                                                    &arena);
        ck_assert_msg(slice_equal(got, slice_of(example->expected)), "%.80s with %s: %.*s, not %s",
                      example->target, example->headers ? example->headers : "no header",
                      SLICE_ARG(got), example->expected);
    }
    arena_free(&arena);
    generation_release(routes);
}

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#define EXAMPLES(...) \
    (const struct example[]){__VA_ARGS__}, COUNT_OF(((const struct example[]){__VA_ARGS__}))
#define ROUTES(text, ...) expect(text, WHICH_ROUTE, EXAMPLES(__VA_ARGS__))
#define TARGETS(text, ...) expect(text, WHERE_TO, EXAMPLES(__VA_ARGS__))

START_TEST(the_most_conditions_win_and_none_backs_out)
{
    ROUTES(OPEN "- {name: one, path: /a/*, when: {query: {v: 'x y'}}, upstream: app}\n"
                "- {name: two, path: /a/*, when: {cookies: {c: '1'}, path: '^/a/b$'}, "
                "upstream: app}\n"
                "- {name: proxied, path: /a/*, when: {headers: {X-Real-IP: '::1'}}, respond: {}}\n",
           {"/a/b", "open"}, {"/a/b?w&%76=x+y", "one"}, {"/a/b?v=x%20y&v=z", "open"},
           {"/a/b?v=x+y", "two", "Cookie:b=2; c=\"1\""}, {"//a/.//%62", "two", "Cookie:c=1"},
           {"/a/b%0A", "open", "Cookie:c=1"}, {"/a/b", "open", "Cookie:xc=1; c=11"},
           {"/a/b", "open", "X-Real-IP:::1"});
}
END_TEST

START_TEST(the_order_of_the_file_breaks_no_tie)
{
#define A "- {name: a, path: /, when: {query: {a: '1'}}, upstream: app}\n"
#define B "- {name: b, path: /, when: {query: {b: '1'}}, upstream: app}\n"
    ROUTES(A B, {"/?a=1&b=1", "a"}, {"/", "no_route"});
    ROUTES(B A, {"/?a=1&b=1", "a"});
    struct error error;
    ck_assert(!try_routes("- {path: /, when: {headers: {A: '1', B: '2'}}, upstream: app}\n"
                          "- {path: /, when: {headers: {b: '2', a: '1'}}, upstream: app}\n",
                          &error));
    ck_assert_ptr_nonnull(strstr(error.text, "ties with"));
}
END_TEST

START_TEST(a_path_has_only_so_many_conditional_routes)
{
    struct arena arena = {0};
    struct slice text = SLICE("- path: /\n  upstream: app\n  routes:\n");
    for (int i = 0; i < MAX_CONDITIONAL_ROUTES; i++)
        text = arena_printf(&arena, "%s  - when: {path: %d}\n", text.at, i);
    generation_release(make_routes(text.at));
    struct error error;
    ck_assert(!try_routes(ARENA_JOIN(&arena, text, SLICE("  - when: {path: x}\n")).at, &error));
    ck_assert_ptr_nonnull(strstr(error.text, ":509: when: too many routes"));
    arena_free(&arena);
}
END_TEST

START_TEST(a_blocked_ending_is_blocked_in_every_spelling)
{
#define SPELLINGS                                                                                  \
    {"/x.php", "php"}, {"/x.%70hp?a", "php"}, {"/x.PHP", "bad_request"},                           \
        {"/x.php/", "bad_request"}, {"/x.php/.", "bad_request"}, {"/x.php;a", "bad_request"},      \
        {"/x.%2570hp", "bad_request"}, {"/x.php%0A", "bad_request"}, {"/x.php%2F", "bad_request"}, \
        {"/x", "bad_request", "X-Original-URL:/x.php"}, {"/X.phps", "open"}, {"/a/?x.php", "open"}
    ROUTES(PHP OPEN, SPELLINGS);
    ROUTES(PHP "- {name: open, host: shop, path: /*, upstream: app}\n", SPELLINGS);
    ROUTES(PHP OPEN "- {name: beta, path: /*, when: {query: {a: '1', b: '1'}}, upstream: gate}\n"
                    "- {name: meant, path: /*, when: {query: {c: '1'}, path: '\\.php$'}, "
                    "upstream: app}\n"
                    "- {name: new, path: '/new/{id}', rewrite: '/{id}', upstream: app}\n"
                    "- {name: old, path: '/old/{id}', rewrite: '/{id}.php', upstream: app}\n",
           {"/x.php?a=1&b=1", "php"}, {"/x?a=1&b=1", "beta"}, {"/x.php?c=1", "meant"},
           {"/new/x.php", "bad_request"}, {"/new/x", "new"}, {"/old/x", "old"});
}
END_TEST

/* apt asks a flat repository for `/repo/./Packages`. */
START_TEST(a_dot_segment_may_be_a_name_but_is_no_dotfile)
{
    ROUTES(OPEN "- {name: dot, path: /*, when: {path: '/\\.'}, respond: {status: 403}}\n"
                "- {name: key, path: /*, when: {path: '^/u/[^/]+/key$'}, " STAFF "}\n",
           {"/repo/./Packages", "open"}, {"/a/%2e/./b/.", "open"}, {"/a/./.git", "dot"},
           {"/a/./%252egit", "bad_request"}, {"/a/.%2F.git", "dot"}, {"/u/./key", "bad_request"});
}
END_TEST

START_TEST(a_doubtful_condition_does_not_pass_a_guard)
{
    ROUTES(OPEN "- {name: q, path: /*, when: {query: {is_debug: '1'}}, " STAFF "}\n"
                "- {name: h, path: /*, when: {headers: {X-Debug: '1'}}, " STAFF "}\n"
                "- {name: c, path: /*, when: {cookies: {debug: '1'}}, " STAFF "}\n",
           {"/", "open"}, {"/?is_debug=0", "open"}, {"/?is_debug=%31", "q"},
           {"/?is_debug=0&is_debug=1", "bad_request"}, {"/?a;is_debug=1", "bad_request"},
           {"/?IS.debug[]=1", "bad_request"}, {"/", "bad_request", "X_Debug:1"},
           {"/", "bad_request", "X-Debug:0, 1"}, {"/", "bad_request", "X-Debug:1\nX-Debug:0"},
           {"/", "bad_request", "Cookie:debug=%31"}, {"/?is_debug=1", "h", "X-Debug:1"});
}
END_TEST

START_TEST(failing_a_condition_does_not_pass_a_guard)
{
#define BETA(keys) "- {name: beta, path: /admin/*, when: {query: {beta: '1'}}, " keys "}\n"
    ROUTES(OPEN BETA(STAFF), {"/admin/x?beta=1", "beta"}, {"/admin/x", "bad_request"},
           {"/x", "open"});
    ROUTES("- {path: /*, host: shop, upstream: app}\n- {path: /admin/*, respond: {}}\n" BETA(STAFF),
           {"/admin/x?beta=1", "beta"}, {"/admin/x", "bad_request"});
    ROUTES(OPEN BETA(STAFF) "- {name: meant, path: /admin/*, upstream: app}\n",
           {"/admin/x", "meant"});
    ROUTES(OPEN BETA("upstream: gate, allow: 10.0.0.0/8"), {"/admin/x", "open"});
    ROUTES(OPEN BETA("upstream: app, rate_limit: 1/s"), {"/admin/x", "open"});
    ROUTES(OPEN BETA("respond: {status: 403}"), {"/admin/x", "open"});
}
END_TEST

START_TEST(an_exception_opens_a_guard_to_no_other_route)
{
    ROUTES(OPEN ADMIN BETA("upstream: gate"), {"/admin/x?beta=1", "beta"},
           {"/Admin/x?beta=1", "bad_request"});
    ROUTES("- {path: /*, host: shop, upstream: app}\n" ADMIN BETA("upstream: gate"),
           {"/admin/x?beta=1", "beta"}, {"/admin/x", "admin"});
    ROUTES(ADMIN "- {name: css, path: /admin/*, when: {path: '\\.css$'}, upstream: app}\n",
           {"/admin/A.css", "css"}, {"/admin/users;.css", "bad_request"},
           {"/admin/users.css%0A", "admin"});
    ROUTES("- {name: get, path: /*, methods: GET, " STAFF "}\n"
           "- {path: /*, when: {query: {a: '1'}}, upstream: app}\n",
           {"/?a=1", "get"});
}
END_TEST

START_TEST(many_readings_leave_no_pile_of_memory)
{
    struct generation *routes = make_routes(
        OPEN PHP "- {path: /*, when: {query: {v: '1'}, path: x$}, respond: {status: 403}}\n");
    struct arena text = {0}, arena = {.store = block_store_create()};
    struct block_store *const store = arena.store;
    block_store_adopt(store);
    const struct example odd = {arena_printf(&text, "/A;%%252fa\\a//./%0900d?v=1", 0).at};
    struct request request;
    ck_assert_ptr_eq(ask(routes, &request, &odd, &arena).route, &routes->routes.items[0]);

    struct block_stats stats = {0};
    block_store_stats(store, &stats);
    ck_assert_uint_lt(stats.used_bytes, 64 * strlen(odd.target));
    arena_free(&arena);
    arena_free(&text);
    block_store_destroy(store);
    generation_release(routes);
}
END_TEST

START_TEST(overrides_share_one_budget_of_readings)
{
    struct arena text = {0};
    const char *odd = arena_printf(&text, "/A;%%252fa\\a//./%0900d", 0).at;
    ROUTES(OPEN ADMIN, {odd, "open", "X-HTTP-Method:PUT"},
           {odd, "target_too_long", "X-HTTP-Method:PUT\nX-Original-URL:/b"});
    arena_free(&text);
}
END_TEST

START_TEST(a_guard_for_every_host_lets_nobody_past_a_hosts_own)
{
#define LOGIN "- {name: login, path: /login, upstream: app, rate_limit: 1/s}\n"
#define HOST(keys) "- {name: host, host: shop, path: /*, " keys "}\n"
    ROUTES(LOGIN HOST(STAFF), {"/login", "guards_conflict"}, {"/x", "host"});
    ROUTES(LOGIN HOST("upstream: app, auth: {forward: gate}"), {"/login", "guards_conflict"});
    ROUTES(LOGIN HOST(STAFF ", rate_limit: 1/s"), {"/login", "host"});
    ROUTES(LOGIN HOST("upstream: app, rate_limit: 9/s"), {"/login", "login"});
    ROUTES(LOGIN HOST(STAFF) "- {name: both, host: shop, path: /login, " STAFF "}\n",
           {"/login", "both"});
    ROUTES(PHP HOST(STAFF), {"/x.php", "php"});
}
END_TEST

START_TEST(one_login_does_not_stand_for_another)
{
#define GATE "upstream: app, auth: {forward: gate}"
#define OTHER_GATE "upstream: app, auth: {forward: {upstream: gate, path: /other}}"
#define ACCOUNT "- {name: account, path: /account/*, " GATE "}\n"
    ROUTES(ACCOUNT HOST(OTHER_GATE), {"/account/x", "guards_conflict"}, {"/x", "host"});
    ROUTES(ACCOUNT HOST(GATE), {"/account/x", "account"});
    ROUTES(ACCOUNT HOST(OTHER_GATE) "- {name: own, host: shop, path: /account/*, " GATE "}\n",
           {"/account/x", "own"});
    ROUTES(ACCOUNT "- {name: read, path: /account/x, methods: GET, " OTHER_GATE "}\n",
           {"/account/x", "read"}, {"/account/x", "bad_request", "X-HTTP-Method-Override:DELETE"});
}
END_TEST

START_TEST(a_groups_checks_bar_no_spelling_among_its_own_routes)
{
#define SITE(keys)                                                                          \
    "- {upstream: app, " keys ", routes: [{name: rest, path: /*}, {path: /about}, "         \
    "{name: user, path: '/u/{id}'}, {path: '/u/{id}/x'}, {path: /login, rate_limit: 1/m}, " \
    "{path: /own, auth: {forward: app}}, {path: /no, respond: {status: 403}}]}\n"
    ROUTES(SITE("rate_limit: 9/s"), {"/About", "rest"}, {"/u/a%2Fx", "user"},
           {"/Login", "bad_request"}, {"/Own", "bad_request"}, {"/No", "bad_request"});
    ROUTES(SITE("auth: {forward: gate}"), {"/About", "rest"}, {"/Login", "bad_request"},
           {"/Own", "bad_request"});
    ROUTES(OPEN "- {" STAFF ", routes: [{path: /a/*}, {path: /b/*}]}\n", {"/A/x", "bad_request"});
    ROUTES("- {path: /*, upstream: app, rate_limit: 1/m}\n"
           "- {upstream: app, rate_limit: 1/m, routes: [{path: /a}]}\n",
           {"/A", "bad_request"});
}
END_TEST

START_TEST(a_pattern_that_takes_too_long_fails_closed)
{
    static char path[60000] = "/";
    memset(path + 1, 'a', sizeof path - 3);
    path[sizeof path - 2] = '!';
    ROUTES(OPEN "- {path: /*, when: {path: '^/(a+)+$'}, respond: {status: 403}}\n",
           {"/aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!", "match_limit"}, {"/aa!", "open"});
    ROUTES(OPEN "- {path: /*, when: {path: '[a-z]*[0-9]'}, upstream: gate}\n",
           {path, "match_limit"});
    ROUTES(OPEN PHP, {path, "open"});
}
END_TEST

START_TEST(a_rewrite_or_a_split_does_not_lead_round_a_guard)
{
    ROUTES(OPEN ADMIN
           "- {name: any, path: '/p/{a}/*', rewrite: '/{a}/*', upstream: alias}\n"
           "- {name: icon, path: '/icon/{id}', rewrite: '/admin/{id}.png', upstream: app}\n"
           "- {name: paid, path: '/paid/{id}', rewrite: '/full-{id}.pdf', " STAFF "}\n",
           {"/p/books/1", "any"}, {"/p/admin/users", "bad_request"},
           {"/p/ADMIN%2Fx", "bad_request"}, {"/icon/x", "icon"}, {"/p/admin/x.png", "any"},
           {"/icon/users;", "bad_request"}, {"/paid/1", "paid"}, {"/full-1.pdf", "bad_request"},
           {"/Full-1.%70df", "bad_request"}, {"/free-1.pdf", "open"});
    ROUTES(OPEN "- {path: /*, when: {path: '\\.php$'}, " STAFF "}\n"
                "- {name: new, path: '/new/{id}', rewrite: '/{id}', upstream: app}\n",
           {"/new/x", "new"}, {"/new/x.php", "bad_request"});
#define SHOW "- {name: show, path: '/show/{a}', rewrite: '/?page={a}', upstream: app}\n"
    ROUTES(OPEN SHOW "- {path: /*, when: {query: {page: admin}}, " STAFF "}\n",
           {"/show/home", "show"}, {"/show/admin", "bad_request"});
    ROUTES(OPEN SHOW "- {path: /*, when: {query: {page: admin}}, respond: {status: 403}}\n",
           {"/show/home", "show"}, {"/show/admin", "bad_request"});
    ROUTES(ADMIN "- {path: /*, host: shop, split: {gate: 99, app: 1}}\n", {"/admin/x", "admin"});
    ROUTES(ADMIN "- {path: /p/*, strip_prefix: /p, split: {gate: 99, app: 1}}\n",
           {"/p/admin/x", "bad_request"});
}
END_TEST

START_TEST(what_is_expanded_stays_in_its_place)
{
    TARGETS("- {path: '/a/{id}', rewrite: '/v2/{id}/{host}/{request_id}/{no}', upstream: app}\n"

            "- {path: '/c/{id}', rewrite: '/.{id}', upstream: app}\n",
            {"/./a//x%2Fy\\z?q", "/v2/x%2Fy%5Cz/shop/a%2Fb/{no}?q"},
            {"/a/{host}", "/v2/%7Bhost%7D/shop/a%2Fb/{no}"}, {"/c/.;x", "bad_request"});
    TARGETS("- {path: '/b/{id}/*', rewrite: '/*?id={id}', upstream: app}\n",
            {"/b/x&y=1+2/c/d/?q", "/c/d/?id=x%26y%3D1%2B2&q"}, {"/b/x", "/?id=x"});
    TARGETS("- {path: '/a/{id}', redirect: {to: '/{id}/?x#y', keep_path: false}}\n"
            "- {path: '/b/{id}', redirect: {to: '{scheme}://{id}.test/', keep_path: false}}\n"
            "- {path: '/c/{id}/*', rewrite: /*, redirect: /}\n",
            {"/a/\\other.test?q", "/%5Cother.test/?x#y"}, {"/b/fr", "http://fr.test/"},
            {"/b/other.test%23", ""}, {"/b/a@b", ""}, {"/c/1//other.test?q", "/other.test?q"});
}
END_TEST

START_TEST(a_rewrite_is_undone_only_where_that_leads_back)
{
    static const char *const cases[][4] = {
        {"'/b/{id}', rewrite: '/v2/{id}'", "/b/1", "/v2/2?x", "/b/2?x"},
        {"'/b/{id}', rewrite: '/v2/{id}'", "/b/1", "/v2/2/cover", "/v2/2/cover"},
        {"'/b/{id}', rewrite: '/v2/{id}'", "/b/1", "/v3/2", "/v3/2"},
        {"'/b/{id}', rewrite: '/v2?id={id}'", "/b/1", "/v2?id=2", "/v2?id=2"},
        {"'/{lang}/app/*', rewrite: /*", "/fr/app/a", "/login", "/fr/app/login"},
        {"'/app/{v}/*', rewrite: /*", "/app/1/a", "/app/1/login", "/app/1/login"},
        {"/*, rewrite: /index.html", "/a", "/index.html", "/index.html"},
    };
    struct arena arena = {0};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct generation *routes =
            make_routes(arena_printf(&arena, "- {upstream: app, path: %s}\n", cases[i][0]).at);
        const struct request request = make_request("GET", "shop", slice_of(cases[i][1]));
        const struct slice back =
            route_undo_rewrite(routes->routes.items[0].settings, &request, &(struct arrival){0},
                               slice_of(cases[i][2]), true, &arena);
        ck_assert_str_eq(arena_copy(&arena, back).at, cases[i][3]);
        generation_release(routes);
    }
    arena_free(&arena);
}
END_TEST

UNIT_MAIN(a_path_has_only_so_many_conditional_routes, the_most_conditions_win_and_none_backs_out,
          the_order_of_the_file_breaks_no_tie, a_blocked_ending_is_blocked_in_every_spelling,
          a_dot_segment_may_be_a_name_but_is_no_dotfile, a_doubtful_condition_does_not_pass_a_guard,
          failing_a_condition_does_not_pass_a_guard, an_exception_opens_a_guard_to_no_other_route,
          many_readings_leave_no_pile_of_memory, overrides_share_one_budget_of_readings,
          one_login_does_not_stand_for_another, a_guard_for_every_host_lets_nobody_past_a_hosts_own,
          a_groups_checks_bar_no_spelling_among_its_own_routes,
          a_pattern_that_takes_too_long_fails_closed,
          a_rewrite_or_a_split_does_not_lead_round_a_guard, what_is_expanded_stays_in_its_place,
          a_rewrite_is_undone_only_where_that_leads_back)
