/* Admission in a simulated world, on days that each test one promise. REPORT=1 plays more seeds of
 * each, and prints every miss instead of stopping at the first. */
#include "admission_world.h"
#include "unit.h"

#include <stdio.h>

static struct results ours, plain;

static bool play(struct day *day)
{
    const char *only = getenv("DAY");
    if (only ? day->seed > 0 : day->seed == (getenv("REPORT") ? 10 : UNLESS_SANITIZED(3, 1))) {
        day->seed = 0;
        return false;
    }
    day->seed = only ? strtoull(only, NULL, 10) : day->seed + 1;
    play_day(day, &ours, &plain);
    ck_assert(ours.ends_calm);
    return true;
}

static void expect(bool holds, const char *test, const char *what, double value, uint64_t seed)
{
    if (!holds && getenv("REPORT"))
        fprintf(stderr, "%s, seed %d: wanted %s, got %g\n", test, (int)seed, what, value);
    else
        ck_assert_msg(holds, "seed %d: wanted %s, got %g", (int)seed, what, value);
}

#define EXPECT(value, op, bound) \
    expect((value)op(bound), __func__, #value " " #op " " #bound, (double)(value), day.seed)

#define GOOD(phase, crowd) share_good(&ours, phase, crowd)
#define GOODPUT(phase) goodput(&day, &ours, phase)

/* Eight workers serve these at 400 a second. */
#define QUICK .service = 0.02, .spread = 0.3, .patience = 1

static double p99(size_t phase)
{
    return in_seconds(histogram_quantile(&ours.scores[phase][0].latency, 0.99));
}

START_TEST(a_bad_day_keeps_its_goodput_and_latency)
{
    struct day day = {.workers = 8,
                      .crowds = {{QUICK, .tenants = 1}},
                      .phases = {{5, .rates = {280}},
                                 {10, .rates = {1200}},
                                 {8, .rates = {1200}, .workers = 32},
                                 {10, .rates = {600}, .workers = 4},
                                 {6, .rates = {280}},
                                 {8, .rates = {280}, .workers = 1000, .slowness = 10}}};
    for (unsigned deadline = 1; deadline <= 60; deadline *= 60) {
        day.deadline = deadline;
        while (play(&day)) {
            for (size_t i = 1; i <= 4; i++)
                EXPECT(GOODPUT(i), >, 0.93);
            EXPECT(p99(1), <, 6 * 0.02);
            EXPECT(p99(3), <, 8 * 0.02);
            EXPECT(ours.scores[5][0].lost, ==, 0);
            EXPECT(goodput(&day, &plain, 1), <, 0.3);
        }
    }
}
END_TEST

START_TEST(an_upstream_that_slows_while_limited_is_soon_sent_more)
{
    struct day day = {.workers = 8,
                      .crowds = {{QUICK}},
                      .phases = {{5, .rates = {200}},
                                 {4, .rates = {1200}},
                                 {4, .rates = {300}, .workers = ROOMY, .slowness = 7},
                                 {3, .rates = {300}, .workers = ROOMY, .slowness = 7}}};
    while (play(&day))
        EXPECT(GOOD(3, 0), >, 0.999);
}
END_TEST

START_TEST(a_modest_tenant_is_served_beside_a_flood)
{
    struct day day = {.crowds = {{QUICK, .tenants = 1}, {QUICK, .tenants = 1, .path = "/items/2"}}};
    for (day.workers = 2; day.workers <= 8; day.workers *= 2) {
        const double capacity = day.workers / 0.02;
        day.phases[0] = (struct phase){3, .rates = {capacity / 10}};
        day.phases[1] = (struct phase){3, .rates = {capacity / 10, capacity * 10}};
        day.phases[2] = (struct phase){7, .rates = {capacity / 10, capacity * 10}};
        while (play(&day)) {
            EXPECT(GOOD(1, 0), >, 0.95);
            EXPECT(GOOD(2, 0), ==, 1);
            EXPECT(GOODPUT(2), >, 0.9);
        }
    }
}
END_TEST

START_TEST(the_lowest_priority_is_shed_first)
{
    struct day day = {.workers = 8,
                      .crowds = {{QUICK, .priority = CRITICAL}, {QUICK}, {QUICK, .priority = LOW}},
                      .phases = {{5, .rates = {200}},
                                 {3, .rates = {100, 150, 900}},
                                 {10, .rates = {100, 150, 900}},
                                 {10, .rates = {200, 800, 200}}}};
    while (play(&day)) {
        EXPECT(GOOD(2, 0), ==, 1);
        EXPECT(GOOD(2, 1), >, 0.99);
        EXPECT(GOOD(3, 0), >, 0.999);
        EXPECT(GOOD(3, 2), <, 0.02);
    }
}
END_TEST

START_TEST(a_page_gets_all_of_its_requests_or_an_early_refusal)
{
    struct day day = {.workers = 8,
                      .crowds = {{.service = 0.05,
                                  .spread = 0.3,
                                  .patience = 3,
                                  .tenants = 5000,
                                  .requests = 20,
                                  .at_once = 6,
                                  .is_page = true}},
                      .phases = {{6, .rates = {4}}, {26, .rates = {16}}}};
    while (play(&day)) {
        EXPECT(GOODPUT(1), >, 0.6);
        EXPECT(ours.total.refused, >, ours.total.gave_up);
    }
}
END_TEST

START_TEST(a_model_servers_streams_are_refused_before_their_first_token)
{
    struct day day = {.workers = 4,
                      .on_close = STOPS_WORK,
                      .crowds = {{.service = 5, .spread = 0.1, .patience = 5, .streams = true}},
                      .phases = {{40, .rates = {2.4}}}};
    while (play(&day)) {
        EXPECT(ours.total.good, >=, 0.85 * plain.total.good);
        EXPECT(ours.total.refused, >=, ours.total.gave_up);
    }
}
END_TEST

START_TEST(an_exhausted_database_holds_back_only_the_paths_that_need_it)
{
    struct day day = {
        .workers = 1,
        .connections = 4,
        .on_close = DROPS_BUT_WORKS,
        .crowds = {{.service = 0.1, .spread = 0.3, .patience = 2, .need = NEEDS_DATABASE},
                   {.service = 0.005, .spread = 0.3, .patience = 2, .need = NEEDS_NOTHING},
                   {.spread = 0.3, .patience = 2, .need = NEEDS_NOTHING},
                   {.service = 25, .need = NEEDS_NOTHING}},
        .phases = {{6, .rates = {24, 150, 20, 10}}, {22, .rates = {120, 150, 20, 10}}}};
    for (unsigned ms = 100; ms <= 320; ms += 220) {
        day.crowds[2].service = ms / 1000.0;
        while (play(&day)) {
            EXPECT(GOODPUT(1), >, 0.8);
            for (size_t crowd = 1; crowd < 4; crowd++)
                EXPECT(GOOD(1, crowd), >, 0.95);
        }
    }
}
END_TEST

START_TEST(a_path_that_turns_slow_does_not_take_every_worker)
{
    struct day day = {.crowds = {{.service = 0.05, .spread = 0.3, .patience = 2},
                                 {.service = 0.05, .spread = 0.3, .patience = 10}}};
    for (day.workers = 8; day.workers <= 32; day.workers *= 4) {
        for (unsigned cost = 20; cost <= 100; cost *= 5) {
            const struct phase calm = {6, .rates = {7.5 * day.workers, 1.25 * day.workers}};
            for (size_t i = 0; i < 5; i++)
                day.phases[i] = calm;
            day.phases[1].seconds = day.phases[2].seconds = day.phases[3].seconds = 15;
            day.phases[1].costs[1] = day.phases[2].costs[1] = cost;
            while (play(&day)) {
                EXPECT(GOOD(1, 0), >, share_good(&plain, 1, 0));
                EXPECT(GOOD(2, 0), >, 0.8);
                EXPECT(GOOD(2, 1), >, 0.2 / (1.25 * 0.05 * cost)); /* a fifth of the workers */
                EXPECT(GOOD(4, 0) + GOOD(4, 1), ==, 2);
            }
        }
    }
}
END_TEST

START_TEST(cheap_and_costly_paths_share_a_surge)
{
    struct day day = {.workers = 32,
                      .crowds = {{.service = 0.005, .spread = 0.15, .patience = 2},
                                 {.service = 0.2, .spread = 0.15, .patience = 2},
                                 {.service = 5, .spread = 0.15, .patience = 10}},
                      .phases = {{10, .rates = {200, 20, 2.2}}, {20, .rates = {1200, 120, 13}}}};
    while (play(&day)) {
        EXPECT(GOOD(1, 0), >, 0.8);
        EXPECT(GOODPUT(1), >, 0.7);
    }
}
END_TEST

START_TEST(a_batch_job_is_never_refused)
{
    struct day day = {
        .workers = 8,
        .crowds = {{QUICK}, {.service = 0.02, .tenants = 1, .requests = 3000, .at_once = 400}},
        .phases = {{4, .rates = {200}},
                   {6, .rates = {900}},
                   {10, .rates = {900}, .bursts = {0, 1}},
                   {15, .rates = {80}},
                   {10, .rates = {0}, .bursts = {0, 1}}}};
    while (play(&day))
        EXPECT(GOOD(2, 1) + GOOD(4, 1), ==, 2);
}
END_TEST

START_TEST(patient_clients_are_served_when_the_work_outlasts_the_others)
{
    struct day day = {
        .workers = ROOMY,
        .crowds = {{.service = 0.03, .spread = 0.3, .path = "/items/2"},
                   {.service = 0.03, .spread = 0.3, .patience = 1, .path = "/items/2"}},
        .phases = {{5, .rates = {10, 30}}, {10, .rates = {10, 30}, .slowness = 53}}};
    for (day.on_close = STILL_ANSWERS; day.on_close <= STOPS_WORK; day.on_close++)
        while (play(&day))
            EXPECT(GOOD(1, 0), ==, 1);
}
END_TEST

START_TEST(work_that_takes_nearly_all_of_the_clients_patience_is_not_overload)
{
    struct day day = {.workers = ROOMY,
                      .crowds = {{.service = 0.05, .spread = 0.2, .patience = 1}},
                      .phases = {{5, .rates = {40}}, {14, .rates = {40}, .slowness = 18}}};
    for (day.on_close = STILL_ANSWERS; day.on_close <= STOPS_WORK; day.on_close++)
        while (play(&day))
            EXPECT(ours.total.refused + ours.total.lost, ==, 0);
}
END_TEST

START_TEST(patient_clients_are_not_refused_for_a_hasty_few)
{
    struct day day = {
        .workers = 8,
        .crowds = {{.service = 0.02, .spread = 0.3, .path = "/items/2"}, {QUICK}},
        .phases = {{5, .rates = {180, 20}}, {6, .rates = {720, 80}}, {15, .rates = {180, 20}}}};
    while (play(&day))
        EXPECT(GOOD(1, 0), ==, 1);
}
END_TEST

START_TEST(clients_that_retry_at_once_do_not_prolong_a_surge)
{
    struct day day = {.workers = 4,
                      .crowds = {{.service = 0.08, .spread = 0.3, .patience = 1, .retries = 3}},
                      .phases = {{6, .rates = {34}}, {10, .rates = {98}}, {14, .rates = {34}}}};
    while (play(&day)) {
        EXPECT(GOODPUT(1), >, 0.85);
        EXPECT(GOOD(2, 0), >, 0.97);
    }
}
END_TEST

START_TEST(searches_that_are_cancelled_by_the_next_key_are_not_overload)
{
    struct day day = {.workers = ROOMY,
                      .on_close = DROPS_BUT_WORKS,
                      .crowds = {{.service = 0.08, .spread = 0.3, .patience = 3},
                                 {.spread = 0.3, .patience = 4, .requests = 5, .key_gap = 0.35}},
                      .phases = {{8, .rates = {100}}, {30, .rates = {0, 20}}}};
    for (unsigned ms = 250; ms <= 1000; ms *= 2) {
        day.crowds[1].service = ms / 1000.0;
        while (play(&day))
            EXPECT(ours.total.refused + ours.total.lost, ==, 0);
    }
}
END_TEST

START_TEST(an_upstream_that_answers_503_when_full_is_sent_what_it_can_take)
{
    struct day day = {.discipline = PUSHING_BACK,
                      .crowds = {{QUICK}},
                      .phases = {{5, .rates = {100}}, {10, .rates = {1200}}, {5, .rates = {280}}}};
    for (day.workers = 8; day.workers <= 32; day.workers *= 4) {
        day.crowds[0].service = day.workers / 400.0;
        while (play(&day)) {
            EXPECT(GOODPUT(1), >, 0.95);
            EXPECT(ours.scores[1][0].pushed_back, <, 0.03 * ours.scores[1][0].asked);
            EXPECT(GOOD(2, 0), >=, share_good(&plain, 2, 0) - 0.01);
        }
    }
}
END_TEST

START_TEST(all_are_served_as_soon_as_an_outage_is_over)
{
    static const struct phase outages[] = {{3, .rates = {150}, .errors = 1},
                                           {6, .rates = {150}, .pause = 6},
                                           {6, .rates = {150}, .slowness = 1000}};
    for (size_t i = 0; i < COUNT_OF(outages); i++) {
        struct day day = {.workers = ROOMY,
                          .on_close = DROPS_BUT_WORKS,
                          .crowds = {{.service = 0.1, .spread = 0.3, .patience = 1}},
                          .phases = {{3, .rates = {150}}, outages[i], {4, .rates = {150}}}};
        while (play(&day))
            EXPECT(GOOD(2, 0), ==, 1);
    }
}
END_TEST

START_TEST(a_start_in_front_of_a_collapsed_upstream_recovers_it)
{
    struct day day = {
        .workers = 8,
        .crowds = {{QUICK}, {QUICK, .is_outsider = true}},
        .phases = {{2, .rates = {0, 1200}}, {10, .rates = {800}}, {10, .rates = {800}}}};
    for (day.on_close = STILL_ANSWERS; day.on_close <= DROPS_BUT_WORKS; day.on_close++)
        while (play(&day))
            EXPECT(GOODPUT(2), >, 0.9);
}
END_TEST

START_TEST(replicas_share_an_upstream_without_talking)
{
    struct day day = {
        .workers = 16,
        .crowds = {{.service = 0.04, .spread = 0.3, .patience = 1}},
        .phases = {{5, .rates = {240}}, {20, .rates = {1200}}, {20, .rates = {1200}}}};
    for (day.replicas = 2; day.replicas <= 8; day.replicas *= 4) {
        while (play(&day)) {
            EXPECT(GOODPUT(1), >, 0.9);
            EXPECT(GOODPUT(2), >, 0.95);
        }
    }
}
END_TEST

START_TEST(replicas_that_see_a_surge_at_different_times_stay_limited)
{
    struct day day = {.workers = 4,
                      .replicas = 4,
                      .crowds = {{.service = 0.05, .patience = 2, .tenants = 1}},
                      .phases = {{6, .rates = {48}}, {14, .rates = {240}}}};
    double total = 0;
    for (day.seed = 1; day.seed <= 20; day.seed++) {
        play_day(&day, &ours, &plain);
        EXPECT(GOODPUT(1), >, 0.85);
        total += GOODPUT(1);
    }
    EXPECT(total / 20, >, 0.95);
}
END_TEST

START_TEST(a_backlog_at_one_slow_server_does_not_idle_the_others)
{
    struct day day = {.workers = 4,
                      .servers = 3,
                      .last_server_slowness = 10,
                      .crowds = {{.service = 0.05, .spread = 0.3, .patience = 2}},
                      .phases = {{10, .rates = {100}},
                                 {18, .rates = {330}, .bursts = {500}},
                                 {8, .rates = {330}}}};
    while (play(&day))
        EXPECT(GOODPUT(2), >, 0.5);
}
END_TEST

/* With this seed, the whole limit comes to wait behind a backlog at the slow server. */
START_TEST(a_line_that_is_stuck_at_one_server_is_probed_soon)
{
    const struct day day = {.seed = 234,
                            .workers = 4,
                            .servers = 3,
                            .last_server_slowness = 10,
                            .crowds = {{.service = 0.051, .spread = 0.3, .patience = 2}},
                            .phases = {{14, .rates = {100}}, {14, .rates = {330}, .stalls = 0.15}}};
    play_day(&day, &ours, &plain);
    EXPECT(GOODPUT(1), >, 0.5);
}
END_TEST

START_TEST(a_stated_limit_that_is_the_bottleneck_sheds_too)
{
    struct day day = {.workers = ROOMY,
                      .max_in_flight = 8,
                      .crowds = {{QUICK}},
                      .phases = {{5, .rates = {200}}, {15, .rates = {1200}}}};
    while (play(&day)) {
        EXPECT(ours.scores[1][0].good, >, 0.9 * 15 * 400);
        EXPECT(p99(1), <, 6 * 0.02);
    }
}
END_TEST

UNIT_MAIN(a_backlog_at_one_slow_server_does_not_idle_the_others,
          a_bad_day_keeps_its_goodput_and_latency,
          an_upstream_that_slows_while_limited_is_soon_sent_more,
          a_modest_tenant_is_served_beside_a_flood, the_lowest_priority_is_shed_first,
          a_page_gets_all_of_its_requests_or_an_early_refusal,
          a_model_servers_streams_are_refused_before_their_first_token,
          an_exhausted_database_holds_back_only_the_paths_that_need_it,
          a_path_that_turns_slow_does_not_take_every_worker, cheap_and_costly_paths_share_a_surge,
          patient_clients_are_served_when_the_work_outlasts_the_others,
          work_that_takes_nearly_all_of_the_clients_patience_is_not_overload,
          a_batch_job_is_never_refused, patient_clients_are_not_refused_for_a_hasty_few,
          clients_that_retry_at_once_do_not_prolong_a_surge,
          searches_that_are_cancelled_by_the_next_key_are_not_overload,
          an_upstream_that_answers_503_when_full_is_sent_what_it_can_take,
          all_are_served_as_soon_as_an_outage_is_over,
          a_start_in_front_of_a_collapsed_upstream_recovers_it,
          replicas_share_an_upstream_without_talking,
          replicas_that_see_a_surge_at_different_times_stay_limited,
          a_line_that_is_stuck_at_one_server_is_probed_soon,
          a_stated_limit_that_is_the_bottleneck_sheds_too)
