#include "unit.h"

#include "config_text.h"
#include "linkd/base/machine.h"

START_TEST(a_minimal_file_gets_the_defaults)
{
    struct config *config = config_of(MINIMAL);
    const struct route_settings *route = &config->routes.items[0];
    const struct pool_settings *pool = &config->pools.items[route->pool_index];
    ck_assert_uint_eq(address_port(&config->listen.items[0].address), 8000);
    ck_assert_ptr_null(config->admin_listen);
    ck_assert_str_eq(config->access_log, "stdout");
    ck_assert_uint_eq(config->limits.buffer_memory, 256 * MIB);
    ck_assert_uint_eq(config->compression.threads, machine_cpus());
    ck_assert_int_eq(route->deadline, 60 * SECOND);
    ck_assert_uint_eq(route->max_body, UNLIMITED);
    ck_assert_uint_eq(route->position.line, 3);
    ck_assert_int_eq(route->priority, PRIORITY_NORMAL);
    ck_assert_str_eq(pool->name, "app");
    ck_assert_uint_eq(pool->threads, 0);
    ck_assert(pool->adaptive && pool->max_in_flight == COUNT_AUTO && pool->queue == COUNT_AUTO);
    config_free(config);
}
END_TEST

START_TEST(a_pools_sizes_follow_from_those_given)
{
    static const struct {
        const char *given;
        unsigned threads, max_threads, per_thread, in_flight;
    } cases[] = {
        {"threads: 3", 3, 3, COUNT_AUTO, COUNT_AUTO},
        {"threads: 3, adaptive: false", 3, 3, 86, 256},
        {"max_threads: 1, max_in_flight: 256", 1, 1, 256, 256},
        {"max_in_flight: 9", 0, COUNT_AUTO, COUNT_AUTO, 9},
        {"threads: 0, max_threads: auto, adaptive: false", 0, COUNT_AUTO, COUNT_AUTO, 256},
        {"threads: 2, max_threads: 8, requests_per_thread: 1", 2, 8, 1, 8},
        {"threads: 4, requests_per_thread: AUTO, max_in_flight: 9", 4, 4, 3, 9},
        {"threads: 2, requests_per_thread: 5, max_in_flight: 3", 2, 2, 5, 3},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char text[256];
        snprintf(text, sizeof text, MINIMAL "pools: {app: {%s}}\n", cases[i].given);
        struct config *config = config_of(text);
        const struct pool_settings *pool = &config->pools.items[0];
        ck_assert_uint_eq(pool->threads, cases[i].threads);
        ck_assert_uint_eq(pool->max_threads, cases[i].max_threads);
        ck_assert_uint_eq(pool->requests_per_thread, cases[i].per_thread);
        ck_assert_uint_eq(pool->max_in_flight, cases[i].in_flight);
        config_free(config);
    }
}
END_TEST

START_TEST(durations_are_exact)
{
    static const struct {
        const char *text;
        nanos value;
    } cases[] = {{"0.1s", 100 * MILLISECOND},
                 {".5M", 30 * SECOND},
                 {"1.001 ms", 1001 * MICROSECOND},
                 {"8760h", 8760 * HOUR},
                 {"0s", 0},
                 {"0.29s", 290 * MILLISECOND}};
    nanos value;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ck_assert(config_parse_duration(slice_of(cases[i].text), &value));
        ck_assert_int_eq(value, cases[i].value);
    }
    ck_assert(!config_parse_duration(SLICE("5"), &value));
    ck_assert(!config_parse_duration(SLICE("1m30s"), &value));
}
END_TEST

START_TEST(servers_paths_and_proxies_are_ready_to_use)
{
    struct config *config = config_of(
        "upstreams: {app: ['HTTPS://[0::1]/', {url: A.test, weight: 3}, 'unix:./run/s']}\n" ROUTE
        "access_log: log/a\ntrusted_proxies: [unix, 10.0.0.0/8]\n");
    const struct server_settings *servers = config->upstreams.items[0].servers.items;
    ck_assert_str_eq(servers[0].url, "https://[::1]:443");
    ck_assert_str_eq(servers[0].host, "::1");
    ck_assert(servers[0].tls && servers[0].port == 443 && servers[0].weight == 1);
    ck_assert_str_eq(servers[1].host, "a.test");
    ck_assert(!servers[1].tls && servers[1].port == 80 && servers[1].weight == 3);
    ck_assert_str_eq(servers[2].socket_path, "/etc/l/run/s");
    ck_assert_str_eq(config->access_log, "/etc/l/log/a");
    ck_assert(config->trust_unix_peers && config->trusted_proxies.count == 1);
    config_free(config);
}
END_TEST

START_TEST(routes_find_their_upstreams_and_pools)
{
    struct config *config = config_of("upstreams: {spare: a.test, login: b.test, app: c.test}\n"
                                      "pools: {slow: }\n" ROUTE "    auth: {forward: login}\n"
                                      "  - {path: /b, upstream: app, pool: slow}\n");
    const struct route_settings *routes = config->routes.items;
    const struct pool_settings *pools = config->pools.items;
    ck_assert_uint_eq(config->pools.count, 3);
    ck_assert_uint_eq(routes[0].upstream_index, 2);
    ck_assert_uint_eq(routes[0].auth->forward->upstream_index, 1);
    ck_assert_str_eq(pools[routes[0].pool_index].name, "app");
    ck_assert_str_eq(pools[routes[0].auth->forward->pool_index].name, "login");
    ck_assert_str_eq(pools[routes[1].pool_index].name, "slow");
    config_free(config);
}
END_TEST

START_TEST(routes_get_the_shortest_names_that_differ)
{
    struct config *config = config_of(APP "listen: {address: 80, name: in}\n"
                                          "routes:\n"
                                          "  - &r {path: /a, upstream: app}\n"
                                          "  - {<<: *r, methods: [put, post]}\n"
                                          "  - {<<: *r, listener: in}\n"
                                          "  - {<<: *r, host: A.test., methods: get}\n"
                                          "  - {<<: *r, path: /b}\n"
                                          "  - {<<: *r, path: /c, name: /b}\n");
    static const char *const names[] = {"/a", "PUT,POST /a", "/a on in", "a.test/a", "/b #2", "/b"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        ck_assert_str_eq(config->routes.items[i].name, names[i]);
    config_free(config);
}
END_TEST

START_TEST(own_keys_win_over_merged_ones_and_earlier_merges_over_later)
{
    struct config *config = config_of(MINIMAL "pools:\n"
                                              "  a: &a {queue: 1, max_streams: 1}\n"
                                              "  b: &b {queue: 2, max_streams: 2, threads: 2}\n"
                                              "  c: {queue: 3, <<: [*a, *b]}\n");
    const struct pool_settings *pool = &config->pools.items[2];
    ck_assert(pool->queue == 3 && pool->max_streams == 1 && pool->threads == 2);
    config_free(config);
}
END_TEST

START_TEST(a_variable_is_text_and_is_expanded_once)
{
    setenv("N", "3", 1);
    setenv("TEXT", "a: [b], ${N}", 1);
    struct config *config = config_of(MINIMAL "    fallback: {body: '${TEXT} $${N} $N ${N}${N}'}\n"
                                              "loops: ${N}\n");
    ck_assert_str_eq(config->routes.items[0].fallback->body, "a: [b], ${N} ${N} $N 33");
    ck_assert_uint_eq(config->loops, 3);
    config_free(config);

    unsetenv("N");
    expect_refusal(MINIMAL "loops: ${N}\n", 5, "N is not set");
    expect_refusal(MINIMAL "loops: ${N:-1}\n", 5, "expected ${NAME}");
}
END_TEST

START_TEST(a_remote_document_overrides_pools_key_by_key)
{
    struct error error;
    struct config *config = config_parse(
        "a.conf", SLICE(MINIMAL "pools: {slow: {threads: 2, requests_per_thread: 1, queue: 7}}\n"),
        SLICE("pools: {slow: {threads: 5}, app: {queue: 0}}"), &error);
    ck_assert_msg(config, "%s", error.text);
    const struct pool_settings *pools = config->pools.items;
    ck_assert(pools[0].threads == 5 && pools[0].max_in_flight == 5 && pools[0].queue == 7);
    ck_assert_uint_eq(pools[1].queue, 0);
    config_free(config);
}
END_TEST

START_TEST(a_remote_document_can_do_nothing_else)
{
    static const char *const cases[][2] = {
        {"routes: []", "pools_from:1: \"routes\" can't be set here"},
        {"pools: {ap: {}}", "did you mean \"app\"?"},
        {"pools:\n  app: {queue: x}", "pools_from:2: pools.app.queue: \"x\""},
        {"pools: {app: {queue: '${N}'}}", "\"${N}\" is not a whole number"},
        {"pools: {app: 4}", "expected a mapping"},
        {"pools:", "expected a mapping"},
        {"{}", "expected a mapping"},
        {"<html>", "not a YAML mapping"},
    };
    setenv("N", "3", 1);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        ck_assert_msg(strstr(error_of(MINIMAL, cases[i][0]), cases[i][1]), "%s", cases[i][0]);
}
END_TEST

START_TEST(flags_give_one_route_and_errors_name_the_flag)
{
    struct error error;
    struct config *config = config_from_flags(
        &(struct config_flags){.upstream = "a.test:81", .listen = ":82", .deadline = "2s"}, &error);
    ck_assert_str_eq(config->upstreams.items[0].servers.items[0].url, "http://a.test:81");
    ck_assert_uint_eq(address_port(&config->listen.items[0].address), 82);
    ck_assert_str_eq(config->routes.items[0].path, "/*");
    ck_assert_int_eq(config->routes.items[0].deadline, 2 * SECOND);
    config_free(config);

    ck_assert_ptr_null(
        config_from_flags(&(struct config_flags){.upstream = "a.test", .deadline = "2"}, &error));
    ck_assert(slice_starts_with(slice_of(error.text), SLICE("--deadline: \"2\" has no unit")));
    ck_assert_ptr_null(
        config_from_flags(&(struct config_flags){.upstream = "localhost:8000"}, &error));
    ck_assert(strstr(error.text, "--upstream: \"localhost:8000\" is linkd's own listener"));
}
END_TEST

UNIT_MAIN(a_minimal_file_gets_the_defaults, a_pools_sizes_follow_from_those_given,
          durations_are_exact, servers_paths_and_proxies_are_ready_to_use,
          routes_find_their_upstreams_and_pools, routes_get_the_shortest_names_that_differ,
          own_keys_win_over_merged_ones_and_earlier_merges_over_later,
          a_variable_is_text_and_is_expanded_once, a_remote_document_overrides_pools_key_by_key,
          a_remote_document_can_do_nothing_else, flags_give_one_route_and_errors_name_the_flag)
