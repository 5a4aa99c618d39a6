#include "linkd/base/chain.h"
#include "linkd/base/random.h"
#include "linkd/router/path.h"
#include "routes.h"
#include "unit.h"

static struct generation *routes;
static struct arena arena;

static void finish(void)
{
    generation_release(routes);
    arena_free(&arena);
}

#define EXPECT(method, host, target, name) \
    ck_assert_str_eq(outcome(routes, "", method, host, target), name)
#define EXPECT_GET(target, name) EXPECT("GET", "host", target, name)

static const char *text_of(struct slice text)
{
    return arena_copy(&arena, text).at;
}

START_TEST(literals_beat_names_which_beat_the_rest)
{
    routes = make_routes("- {path: /books/*, upstream: app}\n"
                         "- {path: '/books/{id}', upstream: app}\n"
                         "- {path: /books/new, upstream: app}\n"
                         "- {path: '/{shelf}/new/cover', upstream: app}\n"
                         "- {path: /, upstream: app}\n");
    EXPECT_GET("/books/new", "/books/new");
    EXPECT_GET("/books/7?x=/y", "/books/{id}");
    EXPECT_GET("/books/7/", "/books/*");
    EXPECT_GET("/books/", "/books/*");
    EXPECT_GET("/books", "/books/*");
    EXPECT_GET("/books/new/cover", "/books/*");
    EXPECT_GET("/maps/new/cover", "/{shelf}/new/cover");
    EXPECT_GET("/", "/");
    EXPECT_GET("//", "/");
    EXPECT_GET("/booksx", "no_route");
    EXPECT_GET("/Books/7", "no_route");
    finish();
}
END_TEST

START_TEST(spellings_of_one_path_match_alike)
{
    routes = make_routes("- {path: /a/b-c, upstream: app}\n"
                         "- {path: /a%2Fb, name: escaped, upstream: app}\n"
                         "- {path: /\xe4\xb9\xa6, name: book, upstream: app}\n");
    EXPECT_GET("//a///b-c", "/a/b-c");
    EXPECT_GET("/%61/b%2dc", "/a/b-c");
    EXPECT_GET("/a%2fb-c", "no_route");
    EXPECT_GET("/a%2fb", "escaped");
    EXPECT_GET("/a/b", "no_route");
    EXPECT_GET("/%E4%b9%A6", "book");
    EXPECT_GET("/\xe4\xb9\xa6", "book");
    EXPECT_GET("/a/%", "no_route");
    finish();
}
END_TEST

START_TEST(two_dots_are_refused_in_any_spelling_and_one_is_ignored)
{
    static const char *const refused[] = {
        "/..",         "/a/../b", "/a/.%2E/b", "/a/..%2fb", "/a%2f..", "/a\\..\\",
        "/a%5c..%5Cb", "/..;x/b", "/..%3b/b",  "/..%00",    "/a/..?x",
    };
    static const char *const taken[] = {
        "/...", "/.a", "/a.", "/a..b/c", "/.well-known/x", "/a?x=/../", "/a;..", "/%252e%252e/b",
    };
    routes = make_routes("- {path: /*, upstream: app}\n- {path: /x/y, upstream: app}\n"
                         "- {path: /x/, upstream: app}\n");
    EXPECT_GET("/./x/%2e/./y", "/x/y");
    EXPECT_GET("/x/.", "/x/");
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        EXPECT_GET(refused[i], "bad_request");
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        EXPECT_GET(taken[i], "/*");
    finish();
}
END_TEST

START_TEST(hosts_go_from_exact_to_wildcard_to_none)
{
    routes = make_routes("- {name: none, path: /*, upstream: app}\n"
                         "- {name: deep, path: /a/b, upstream: app}\n"
                         "- {name: wide, host: '*.example.com', path: /*, upstream: app}\n"
                         "- {name: narrow, host: '*.eu.example.com', path: /*, upstream: app}\n"
                         "- {name: exact, host: [api.example.com, '[::1]'], path: /a/*,"
                         "   upstream: app}\n");
    EXPECT("GET", "api.example.com", "/a/b", "exact");
    EXPECT("GET", "API.Example.com.:8443", "/a", "exact");
    EXPECT("GET", "[::1]:80", "/a", "exact");
    EXPECT("GET", "api.example.com", "/b", "wide");
    EXPECT("GET", "a.b.example.com", "/a/b", "wide");
    EXPECT("GET", "a.eu.example.com", "/", "narrow");
    EXPECT("GET", "example.com", "/", "none");
    EXPECT("GET", "badexample.com", "/a/b", "deep");
    EXPECT("GET", "", "/", "none");
    EXPECT("GET", arena_printf(&arena, "%09999d.example.com", 0).at, "/", "wide");
    finish();
}
END_TEST

START_TEST(a_listeners_own_routes_come_first)
{
    routes = make_routes("- {name: plain, listener: http, path: /*, upstream: app}\n"
                         "- {name: api, host: api.example, path: /v1, upstream: app}\n"
                         "- {name: inner, listener: lan, path: /inner, upstream: app}\n"
                         "listen: [{address: ':3', name: http}, {address: ':4', name: lan}]\n");
    ck_assert_str_eq(outcome(routes, "http", "GET", "api.example", "/v1"), "plain");
    ck_assert_str_eq(outcome(routes, "lan", "GET", "api.example", "/v1"), "api");
    ck_assert_str_eq(outcome(routes, "lan", "GET", "host", "/inner"), "inner");
    EXPECT_GET("/inner", "no_route");
    finish();
}
END_TEST

static const char *allowed(const char *path)
{
    const struct request request = make_request("TRACE", "host", slice_of(path));
    return text_of(pattern_allowed(
        route_request(routes->router, &request, &(struct arrival){.listener = SLICE("")}, &arena)
            .pattern,
        &arena));
}

START_TEST(methods_choose_only_within_the_winning_pattern)
{
    routes = make_routes("- {name: rest, path: /*, upstream: app}\n"
                         "- {name: all, path: /a, upstream: app}\n"
                         "- {name: get, path: /a, methods: GET, upstream: app}\n"
                         "- {name: read, path: /b, methods: GET, upstream: app}\n"
                         "- {name: write, path: /b, methods: [put, PATCH], upstream: app}\n"
                         "- {name: head, path: /c, methods: HEAD, upstream: app}\n"
                         "- {name: body, path: /c, methods: GET, upstream: app}\n");
    EXPECT("HEAD", "host", "/a", "get");
    EXPECT("POST", "host", "/a", "all");
    EXPECT("PUT", "host", "/b", "write");
    EXPECT("POST", "host", "/b", "method_not_allowed");
    EXPECT("HEAD", "host", "/c", "head");
    EXPECT("OPTIONS", "host", "*", "rest");
    ck_assert_str_eq(allowed("/b"), "GET, PUT, PATCH, HEAD");
    ck_assert_str_eq(allowed("/c"), "HEAD, GET");
    finish();
}
END_TEST

START_TEST(a_tie_names_both_lines)
{
    static const char *const ties[][2] = {
        {"path: /a", "path: /a"},
        {"path: '/a/{x}'", "path: '/a/{y}'"},
        {"path: /a/b", "path: /a//%62"},
        {"path: /*, methods: [GET, PUT]", "path: /*, methods: [POST, put]"},
        {"path: /a, host: [a.example, b.example]", "path: /a, host: B.example."},
    };
    for (size_t i = 0; i < COUNT_OF(ties); i++) {
        struct error error;
        const struct slice text = arena_printf(
            &arena, "- {%s, upstream: app}\n- {%s, upstream: app}\n", ties[i][0], ties[i][1]);
        ck_assert_ptr_null(try_routes(text.at, &error));
        ck_assert_msg(strstr(error.text, "test.conf:7:") == error.text &&
                          strstr(error.text, "line 6"),
                      "%s", error.text);
    }
    arena_free(&arena);
}
END_TEST

START_TEST(each_of_ten_thousand_routes_is_found)
{
    enum { COUNT = 10000 };
    struct chain text = {0};
    for (int i = 0; i < COUNT; i++)
        chain_printf(&text, "- {name: r%d, host: h%d.example, path: '/s%d/{id}', upstream: app}\n",
                     i, i % 100, i / 100);
    char *whole = arena_alloc(&arena, text.len + 1);
    chain_read(&text, whole, text.len);
    routes = make_routes(whole);

    int found = 0;
    for (int i = 0; i < COUNT; i++) {
        const char *name =
            outcome(routes, "", "GET", arena_printf(&arena, "h%d.example", i % 100).at,
                    arena_printf(&arena, "/s%d/x", i / 100).at);
        found += strcmp(name, arena_printf(&arena, "r%d", i).at) == 0;
    }
    ck_assert_int_eq(found, COUNT);
    finish();
}
END_TEST

/* A shape has a letter for each segment. `a` and `b` are literals, `n` is a name and `z` is the
 * rest, so that of the shapes which fit a path, the first in the alphabet should win. */
static bool shape_fits(const char *shape, const char *path)
{
    for (; *shape && *shape != 'z'; shape++, path++)
        if (!*path || (*shape != 'n' && *shape != *path))
            return false;
    return *shape == 'z' || !*path;
}

static const char *random_shape(uint64_t *seed, const char *letters)
{
    char *shape = arena_alloc(&arena, 5);
    const size_t len = 1 + random_next(seed) % 4;
    for (size_t i = 0; i < len && !strchr(shape, 'z'); i++)
        shape[i] = letters[random_next(seed) % strlen(letters)];
    return shape;
}

static const char *spell_shape(const char *shape)
{
    struct slice path = SLICE("");
    for (; *shape; shape++) {
        const struct slice literal = {shape, 1};
        path = ARENA_JOIN(&arena, path, SLICE("/"),
                          *shape == 'n'   ? SLICE("{n}")
                          : *shape == 'z' ? SLICE("*")
                                          : literal);
    }
    return path.at;
}

START_TEST(the_trie_agrees_with_trying_every_route)
{
    uint64_t seed = 1;
    for (int round = 0; round < 100; round++) {
        const char *shapes[20];
        struct slice text = SLICE("");
        for (size_t i = 0; i < COUNT_OF(shapes); i++) {
            shapes[i] = random_shape(&seed, "abnz");
            const struct slice line =
                arena_printf(&arena, "- {name: %s_, path: '%s', upstream: app}\n", shapes[i],
                             spell_shape(shapes[i]));
            if (!memmem(text.at, text.len, line.at, line.len))
                text = ARENA_JOIN(&arena, text, line);
        }
        routes = make_routes(text.at);
        for (int attempt = 0; attempt < 50; attempt++) {
            const char *path = random_shape(&seed, "abc"), *best = NULL;
            for (size_t i = 0; i < COUNT_OF(shapes); i++)
                if (shape_fits(shapes[i], path) && (!best || strcmp(shapes[i], best) < 0))
                    best = shapes[i];
            EXPECT_GET(spell_shape(path), best ? arena_printf(&arena, "%s_", best).at : "no_route");
        }
        finish();
    }
}
END_TEST

START_TEST(a_prefix_is_replaced_in_the_original_bytes)
{
    static const char *const cases[][4] = {
        {"/api/a%2Fb//c?x=%20", "/api", "", "/a%2Fb//c?x=%20"},
        {"//%61pi///v1/x", "/api/v1", "", "/x"},
        {"/api", "/api", "", "/"},
        {"/api?", "/api", "", "/?"},
        {"/api/", "/api", "/v2", "/v2/"},
        {"/api?x", "/api", "/v2", "/v2?x"},
        {"/api/x", "/api", "/", "/x"},
        {"/x", "", "/v2", "/v2/x"},
        {"/apix/y", "/api", "/v2", "/apix/y"},
        {"/api%2fx", "/api", "", "/api%2fx"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        ck_assert_str_eq(text_of(path_replace_prefix(slice_of(cases[i][0]), slice_of(cases[i][1]),
                                                     slice_of(cases[i][2]), &arena)),
                         cases[i][3]);
    arena_free(&arena);
}
END_TEST

UNIT_MAIN(literals_beat_names_which_beat_the_rest, spellings_of_one_path_match_alike,
          two_dots_are_refused_in_any_spelling_and_one_is_ignored,
          hosts_go_from_exact_to_wildcard_to_none, a_listeners_own_routes_come_first,
          methods_choose_only_within_the_winning_pattern, a_tie_names_both_lines,
          each_of_ten_thousand_routes_is_found, the_trie_agrees_with_trying_every_route,
          a_prefix_is_replaced_in_the_original_bytes)
