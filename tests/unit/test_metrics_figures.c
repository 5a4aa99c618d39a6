#include "linkd/metrics/snapshot.h"

#include "unit.h"

#include <jansson.h>

static struct arena arena;

static const char *written(void (*write)(const struct snapshot *, struct chain *),
                           const struct snapshot *snapshot)
{
    struct chain out = {0};
    write(snapshot, &out);
    char *text = arena_alloc(&arena, out.len + 1);
    chain_read(&out, text, out.len);
    return text;
}

static void expect_line(const char *text, const char *line)
{
    ck_assert_msg(strstr(text, arena_printf(&arena, "\n%s\n", line).at), "no line %s", line);
}

START_TEST(a_bucket_holds_its_bound_and_nothing_longer)
{
    for (unsigned i = 0; i + 1 < HISTOGRAM_BUCKETS; i++) {
        struct histogram histogram = {0};
        histogram_record(&histogram, histogram_bound(i));
        histogram_record(&histogram, histogram_bound(i) + 1);
        ck_assert_uint_eq(histogram.buckets[i], 1);
        ck_assert_uint_eq(histogram.buckets[i + 1], 1);
    }
}
END_TEST

START_TEST(quantiles_are_close_at_every_scale)
{
    ck_assert_int_eq(histogram_quantile(&(struct histogram){0}, 0.5), 0);
    for (nanos step = MICROSECOND; step < 100 * MILLISECOND; step *= 3) {
        struct histogram histogram = {0};
        for (int i = 1; i <= 1000; i++)
            histogram_record(&histogram, i * step);
        const double unit = (double)step;
        ck_assert_double_eq_tol((double)histogram_quantile(&histogram, 0.5) / unit, 500, 5);
        ck_assert_double_eq_tol((double)histogram_quantile(&histogram, 0.99) / unit, 990, 5);
    }
}
END_TEST

START_TEST(what_came_since_leaves_out_the_past)
{
    struct histogram now = {0};
    histogram_record(&now, MILLISECOND);
    const struct histogram before = now;
    histogram_record(&now, HOUR);
    const struct histogram since = histogram_since(&now, &before);
    ck_assert_uint_eq(since.count, 1);
    ck_assert_int_gt(histogram_quantile(&since, 0.01), 100 * SECOND);
}
END_TEST

START_TEST(totals_cover_only_the_pools_of_routes)
{
    const struct pool_stats stats = {
        .submitted = 10, .completed = 4, .rejected = 3, .queue = 2, .active = 1, .threads = 5};
    struct pool_figures pools[] = {
        {.name = "a", .serves_routes = true, .stats = stats},
        {.name = "compression", .stats = stats},
        {.name = "b", .serves_routes = true, .stats = stats},
    };
    ck_assert_str_eq(written(snapshot_write_line, &(struct snapshot){.pools = {pools, 3}}),
                     "submitted=20 completed=8 rejected=6 queue=4 active=2 threads=10\n");
}
END_TEST

START_TEST(buckets_accumulate_and_times_are_in_seconds)
{
    struct pool_figures pool = {.name = "a"};
    histogram_record(&pool.stats.queue_wait, 2500 * MICROSECOND);
    histogram_record(&pool.stats.queue_wait, 3 * MILLISECOND);
    histogram_record(&pool.stats.queue_wait, HOUR);
    const char *text = written(snapshot_write_prometheus,
                               &(struct snapshot){.uptime = 20 * SECOND, .pools = {&pool, 1}});
    expect_line(text, "linkd_uptime_seconds 20");
    expect_line(text, "linkd_pool_queue_wait_seconds_bucket{pool=\"a\",le=\"0.001\"} 0");
    expect_line(text, "linkd_pool_queue_wait_seconds_bucket{pool=\"a\",le=\"0.0025\"} 1");
    expect_line(text, "linkd_pool_queue_wait_seconds_bucket{pool=\"a\",le=\"100\"} 2");
    expect_line(text, "linkd_pool_queue_wait_seconds_bucket{pool=\"a\",le=\"+Inf\"} 3");
    expect_line(text, "linkd_pool_queue_wait_seconds_sum{pool=\"a\"} 3600.0055");
}
END_TEST

START_TEST(names_stay_text_in_both_formats)
{
    struct outcome outcome = {5, REASON_QUEUE_FULL, 7};
    struct route_figures route = {.name = "a\"b\\c\nd\xff", .outcomes = {&outcome, 1}};
    const struct snapshot snapshot = {.routes = {&route, 1}, .reload.last_error = "cut \xc3"};
    expect_line(written(snapshot_write_prometheus, &snapshot),
                "linkd_requests_total{route=\"a\\\"b\\\\c\\nd?\",class=\"5xx\","
                "reason=\"queue_full\"} 7");

    json_t *stats = json_loads(written(snapshot_write_json, &snapshot), 0, NULL);
    const char *error, *reason;
    ck_assert_int_eq(json_unpack(stats, "{s{ss} s{s{s[{ss}]}}}", "reload", "last_error", &error,
                                 "routes", "a\"b\\c\nd?", "outcomes", "reason", &reason),
                     0);
    ck_assert_str_eq(error, "cut ?");
    ck_assert_str_eq(reason, "queue_full");
    json_decref(stats);
}
END_TEST

START_TEST(stats_list_the_busiest_routes_and_metrics_all)
{
    struct snapshot snapshot = {.routes = {ARENA_ARRAY(&arena, struct route_figures, 600), 600}};
    for (unsigned i = 0; i < 600; i++)
        snapshot.routes.items[i] =
            (struct route_figures){.name = arena_printf(&arena, "r%u", i).at, .requests = i + 1};

    json_t *stats = json_loads(written(snapshot_write_json, &snapshot), 0, NULL);
    const json_t *routes = json_object_get(stats, "routes");
    ck_assert_uint_eq(json_object_size(routes), 500);
    ck_assert(json_object_get(routes, "r100") && !json_object_get(routes, "r99"));
    ck_assert_int_eq(json_integer_value(json_object_get(stats, "routes_omitted")), 100);
    json_decref(stats);
    expect_line(written(snapshot_write_prometheus, &snapshot),
                "linkd_route_request_seconds_total{route=\"r0\"} 0");
}
END_TEST

UNIT_MAIN(a_bucket_holds_its_bound_and_nothing_longer, quantiles_are_close_at_every_scale,
          what_came_since_leaves_out_the_past, totals_cover_only_the_pools_of_routes,
          buckets_accumulate_and_times_are_in_seconds, names_stay_text_in_both_formats,
          stats_list_the_busiest_routes_and_metrics_all)
