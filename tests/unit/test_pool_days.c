/* The admission code in a simulated world, on days that each test one promise. */
#include "pool_world.h"
#include "unit.h"

enum { SEEDS = UNLESS_SANITIZED(4, 1) };

/* A phase that 8 slots serve at 400 a second. */
#define USUAL .slots = 8, .service = 0.02, .spread = 0.3
#define ROOMY .slots = 10000, .spread = 0.3
#define CALM                    \
    {                           \
        "calm", 5, {200}, USUAL \
    }

static const double DEADLINES[] = {1, 60};

#define FOR_EACH_PLAY(day) \
    for (unsigned play_ = 0; play_ < 2 * SEEDS && play(&(day), play_); play_++)

static struct outcome seen[MAX_PHASES];

/* Each seed is played with the deadline that clients have, and with one far beyond it. */
static bool play(struct day *day, unsigned number)
{
    day->seed = 1 + number / 2;
    day->deadline = DEADLINES[number % 2];
    play_day(day, seen);
    return true;
}

static double share_good(size_t phase, size_t crowd)
{
    return (double)seen[phase].crowds[crowd].good / seen[phase].crowds[crowd].sent;
}

static double share_refused(size_t phase, size_t crowd)
{
    return (double)seen[phase].crowds[crowd].refused / seen[phase].crowds[crowd].sent;
}

#define EXPECT(value, op, bound)                                                             \
    ck_assert_msg((value)op(bound), "%s is %g, wanted %s %g (seed %d, deadline %g)", #value, \
                  (double)(value), #op, (double)(bound), (int)day.seed, day.deadline)

START_TEST(a_bad_day_keeps_its_goodput_and_latency)
{
    struct day day = {
        .crowds = {{.patience = 1}},
        .phases = {CALM,
                   {"surge", 10, {1200}, USUAL},
                   {"scale out", 8, {1200}, .slots = 16, .service = 0.02, .spread = 0.3},
                   {"scale in", 10, {600}, .slots = 4, .service = 0.02, .spread = 0.3},
                   {"recovery", 6, {250}, USUAL}},
    };
    FOR_EACH_PLAY(day)
    {
        for (size_t i = 1; i <= 4; i++) {
            EXPECT(seen[i].goodput, >, 0.9);
            EXPECT(seen[i].refusal, <, 0.2);
        }
        EXPECT(seen[1].p99, <, 5);
        EXPECT(seen[1].limit, <, 24);
        EXPECT(seen[1].is_shedding, ==, true);
        EXPECT(seen[4].limit, ==, 256);
        EXPECT(seen[4].is_shedding, ==, false);
    }
}
END_TEST

START_TEST(a_start_in_the_middle_of_a_surge_finds_the_limit)
{
    struct day day = {
        .deadline = 2,
        .crowds = {{.patience = 2}},
        .phases = {{"surge", 15, {300}, .slots = 20, .service = 0.2, .spread = 0.5}},
    };
    for (day.seed = 1; day.seed <= 16; day.seed++) {
        play_day(&day, seen);
        EXPECT(seen[0].goodput, >, 0.85);
    }
}
END_TEST

START_TEST(a_fixed_limit_collapses_on_the_same_day)
{
    struct day day = {
        .is_fixed = true,
        .crowds = {{.patience = 1}},
        .phases = {CALM, {"surge", 10, {1200}, USUAL}},
    };
    FOR_EACH_PLAY(day)
    {
        EXPECT(seen[1].goodput, <, 0.3);
        EXPECT(seen[1].limit, ==, 256);
    }
}
END_TEST

START_TEST(bursts_that_can_drain_are_not_shed)
{
    struct day day = {
        .crowds = {{.patience = 1}},
        .phases = {{"from cold", 4, {0}, .burst = 320, USUAL},
                   {"on some load", 6, {250}, .burst = 250, USUAL},
                   {"a short surge", 0.3, {1200}, USUAL},
                   CALM},
    };
    FOR_EACH_PLAY(day)
    for (size_t i = 0; i <= 3; i++)
        EXPECT(share_refused(i, 0), ==, 0);
}
END_TEST

START_TEST(an_upstream_that_is_slow_but_not_full_is_left_alone)
{
    static const double services[] = {0.1, 0.2, 0.4};
    for (size_t i = 0; i < 2 * COUNT_OF(services); i++) {
        struct day day = {
            .crowds = {{.patience = 1}},
            .phases = {CALM, {"slow", 10, {i % 2 ? 300 : 50}, ROOMY, .service = services[i / 2]}},
        };
        FOR_EACH_PLAY(day)
        EXPECT(share_refused(1, 0), <, 0.001);
    }
}
END_TEST

START_TEST(an_upstream_that_has_caught_up_is_seldom_doubted_again)
{
    struct day day = {
        .deadline = 2,
        .phases = {{"fast", 3, {150}, ROOMY, .service = 0.01},
                   {"far slower", 10, {150}, ROOMY, .service = 0.7}},
    };
    unsigned days_shed = 0;
    for (day.seed = 1; day.seed <= 20; day.seed++) {
        play_day(&day, seen);
        days_shed += share_refused(1, 0) > 0.001;
    }
    ck_assert_uint_le(days_shed, 2);
}
END_TEST

START_TEST(an_upstream_that_slows_while_limited_is_soon_sent_more)
{
    static const struct phase slower[] = {
        {"by its work", 3, {300}, ROOMY, .service = 0.15},
        {"by a delay", 3, {300}, ROOMY, .service = 0.02, .delay = 0.13}};
    for (size_t i = 0; i < COUNT_OF(slower); i++) {
        struct day day = {
            .crowds = {{.patience = 1}},
            .phases = {CALM, {"surge", 3, {1200}, USUAL}, slower[i], slower[i]},
        };
        FOR_EACH_PLAY(day)
        EXPECT(share_good(3, 0), >, 0.999);
    }
}
END_TEST

START_TEST(a_leap_in_load_that_the_upstream_has_room_for_is_left_alone)
{
    static const double services[] = {0.02, 0.1, 0.4}, spreads[] = {0.1, 0.4, 1};
    for (size_t i = 0; i < 18; i++) {
        const double service = services[i % 3], spread = spreads[i / 3 % 3];
        struct day day = {
            .crowds = {{.patience = 1}},
            .phases = {{"quiet, or not yet started",
                        i < 9 ? 10 : 0,
                        {10},
                        .slots = 1000,
                        .service = service,
                        .spread = spread},
                       {"leap", 2, {400}, .slots = 1000, .service = service, .spread = spread}},
        };
        FOR_EACH_PLAY(day)
        EXPECT(share_refused(1, 0), ==, 0);
    }
}
END_TEST

START_TEST(one_request_a_second_is_never_shed)
{
    struct day day = {
        .crowds = {{.patience = 1}},
        .phases = {{"fast", 300, {1}, USUAL},
                   {"slow", 300, {1}, .slots = 8, .service = 0.5, .spread = 0.5},
                   {"erratic", 300, {1}, .slots = 8, .service = 0.2, .spread = 1.5}},
    };
    FOR_EACH_PLAY(day)
    for (size_t i = 0; i <= 2; i++)
        EXPECT(share_refused(i, 0), ==, 0);
}
END_TEST

START_TEST(cheap_and_costly_routes_share_a_pool)
{
    for (unsigned route = 0; route <= 1; route++) {
        struct day day = {
            .crowds = {{.patience = 1}, {.patience = 1, .cost = 100, .route = route}},
            .phases = {{"cheap", 3, {500}, ROOMY, .service = 0.004},
                       {"both", 5, {500, 100}, ROOMY, .service = 0.004},
                       {"costly", 5, {5, 300}, ROOMY, .service = 0.004},
                       {"surge", 15, {1200, 60}, .slots = 10, .service = 0.004, .spread = 0.3}},
        };
        FOR_EACH_PLAY(day)
        {
            EXPECT(share_refused(1, 0) + share_refused(1, 1), <, 0.001);
            EXPECT(share_refused(2, 0) + share_refused(2, 1), <, 0.001);
            EXPECT(seen[3].goodput, >, 0.6);
        }
    }
}
END_TEST

START_TEST(a_standing_queue_that_drains_quickly_is_not_shed)
{
    struct day day = {
        .crowds = {{.patience = 1}, {.timeout = 0.04}},
        .phases = {{"closed loop",
                    1.5,
                    {0, 3000},
                    .connections = 1000,
                    .slots = 8,
                    .service = 0.0004,
                    .spread = 0.3}},
    };
    FOR_EACH_PLAY(day)
    EXPECT(seen[0].crowds[0].refused, ==, 0);
}
END_TEST

START_TEST(a_hasty_client_throttles_nobody_else)
{
    static const struct crowd hasty[] = {
        {.timeout = 0.001}, {.timeout = 0.05}, {.patience = 0.0001}, {.patience = 0.1}};
    for (size_t i = 0; i < COUNT_OF(hasty); i++) {
        struct day day = {
            .crowds = {{.patience = 1}, hasty[i]},
            .phases = {{"fast", 5, {100, 150}, USUAL},
                       {"burst", 5, {100, 100}, .burst = 250, USUAL},
                       {"slow", 10, {100, 400}, ROOMY, .service = 0.2}},
        };
        FOR_EACH_PLAY(day)
        for (size_t phase = 0; phase <= 2; phase++)
            EXPECT(share_good(phase, 0), >, 0.999);
    }
}
END_TEST

START_TEST(what_always_hangs_throttles_nobody_else)
{
    static const struct crowd hanging[] = {{.hangs = true, .shares_url = true},
                                           {.hangs = true, .shares_url = true, .patience = 1},
                                           {.hangs = true, .route = 1}};
    for (size_t i = 0; i < COUNT_OF(hanging); i++) {
        struct day day = {
            .crowds = {{.patience = 1}, hanging[i]},
            .phases = {{"a little", 10, {200, 20}, USUAL},
                       {"mostly", 10, {20, 200}, USUAL},
                       {"nearly all", 100, {0.5, 50}, USUAL},
                       {"calm", 2, {200, 20}, USUAL},
                       {"surge", 10, {1200, 20}, USUAL}},
        };
        FOR_EACH_PLAY(day)
        {
            for (size_t phase = 0; phase <= 3; phase++)
                EXPECT(share_good(phase, 0), >, 0.999);
            EXPECT(seen[4].goodput, >, 0.8);
        }
    }
}
END_TEST

START_TEST(a_url_that_hangs_while_nobody_else_asks_leaves_them_room)
{
    struct day day = {
        .crowds = {{.patience = 1}, {.hangs = true, .shares_url = true, .patience = 0.5}},
        .phases = {{"alone", 5, {0, 100}, USUAL}, {"others come", 5, {20, 100}, USUAL}},
    };
    FOR_EACH_PLAY(day)
    EXPECT(share_good(1, 0), ==, 1);
}
END_TEST

START_TEST(a_rush_of_costly_requests_does_not_shut_out_cheap_ones)
{
    static const struct crowd costly[] = {{.cost = 40, .tenant = 1, .patience = 0.3},
                                          {.cost = 40, .route = 1, .is_many_tenants = true}};
    for (size_t i = 0; i < COUNT_OF(costly); i++) {
        struct day day = {
            .crowds = {{.patience = 1}, costly[i]},
            .phases = {{"cheap", 2, {40}, ROOMY, .service = 0.01},
                       {"rush", 10, {40, 400}, ROOMY, .service = 0.01}},
        };
        FOR_EACH_PLAY(day)
        {
            EXPECT(share_good(1, 0), >, 0.999);
            if (costly[i].patience == 0)
                EXPECT(share_good(1, 1), >, 0.999);
        }
    }
}
END_TEST

START_TEST(doomed_work_is_refused_until_the_route_recovers)
{
    for (int shares_url = 0; shares_url <= 1; shares_url++) {
        struct day day = {
            .crowds = {{.timeout = 0.5, .shares_url = shares_url}},
            .phases = {{"too slow", 3, {100}, ROOMY, .service = 3},
                       {"still too slow", 10, {100}, ROOMY, .service = 3},
                       {"recovering", 1.5, {100}, ROOMY, .service = 0.02},
                       {"recovered", 5, {100}, ROOMY, .service = 0.02}},
        };
        FOR_EACH_PLAY(day)
        {
            EXPECT(share_refused(1, 0), >, 0.9);
            EXPECT(seen[1].refusal, <, 0.001);
            EXPECT(share_good(3, 0), >, 0.999);
        }
    }
}
END_TEST

START_TEST(a_route_is_not_doomed_by_trouble_that_is_long_over)
{
    struct day day = {
        .crowds = {{.timeout = 1}},
        .phases = {{"too slow", 3, {60}, ROOMY, .service = 9},
                   {"silence, then a burst", 7, {0}, .burst = 40, ROOMY, .service = 0.1}},
    };
    FOR_EACH_PLAY(day)
    EXPECT(share_good(1, 0), ==, 1);
}
END_TEST

START_TEST(the_limit_is_back_as_soon_as_an_outage_is_over)
{
    struct day day = {
        .crowds = {{.patience = 1}},
        .phases = {{"calm", 3, {150}, ROOMY, .service = 0.1},
                   {"all 503", 2, {150}, ROOMY, .service = 0.1, .refusals = 1},
                   {"over", 3, {150}, ROOMY, .service = 0.1}},
    };
    FOR_EACH_PLAY(day)
    EXPECT(share_good(2, 0), ==, 1);
}
END_TEST

START_TEST(an_upstream_that_answers_503_is_sent_what_it_can_take)
{
    for (unsigned slots = 8; slots <= 32; slots *= 4) {
        struct day day = {
            .crowds = {{.patience = 1}},
            .phases = {{"calm", 5, {100}, .slots = slots, .service = slots / 400.0, .spread = 0.3}},
        };
        day.phases[1] = day.phases[2] = day.phases[0];
        day.phases[1].refuses = day.phases[2].refuses = true;
        day.phases[1].seconds = 10;
        day.phases[1].rates[0] = 1200;
        day.phases[2].rates[0] = 280;
        FOR_EACH_PLAY(day)
        {
            EXPECT(seen[1].goodput, >, 0.95);
            EXPECT(seen[1].crowds[0].refused_upstream, <, 0.03 * seen[1].crowds[0].sent);
            EXPECT(seen[2].goodput, >, 0.94);
        }
    }
}
END_TEST

START_TEST(refusals_that_are_not_from_load_throttle_nobody)
{
    struct day day = {
        .crowds = {{.patience = 1}},
        .phases = {CALM, {"some fail", 20, {300}, ROOMY, .service = 0.1, .refusals = 0.3}},
    };
    FOR_EACH_PLAY(day)
    EXPECT(share_refused(1, 0), <, 0.001);
}
END_TEST

START_TEST(fast_errors_do_not_raise_the_limit)
{
    struct day day = {
        .crowds = {{.patience = 1}},
        .phases = {CALM,
                   {"surge", 5, {1200}, USUAL},
                   {"all fail", 5, {1200}, USUAL, .refusals = 1},
                   {"recovery", 10, {1200}, USUAL}},
    };
    FOR_EACH_PLAY(day)
    {
        EXPECT(seen[2].limit, <, 16);
        EXPECT(seen[3].goodput, >, 0.8);
    }
}
END_TEST

START_TEST(a_modest_tenant_is_served_beside_a_flood)
{
    for (unsigned slots = 2; slots <= 8; slots *= 2) {
        const double capacity = slots / 0.02;
        struct day day = {
            .crowds = {{.patience = 1, .tenant = 1}, {.patience = 1, .tenant = 2}},
            .phases = {{"calm", 3, {capacity / 10}, .slots = slots, .service = 0.02, .spread = 0.3},
                       {"onset",
                        3,
                        {capacity / 10, capacity * 10},
                        .slots = slots,
                        .service = 0.02,
                        .spread = 0.3},
                       {"flood",
                        7,
                        {capacity / 10, capacity * 10},
                        .slots = slots,
                        .service = 0.02,
                        .spread = 0.3}},
        };
        FOR_EACH_PLAY(day)
        {
            EXPECT(share_good(1, 0), >, 0.95);
            EXPECT(share_good(2, 0), ==, 1);
            EXPECT(seen[2].goodput, >, 0.85);
        }
    }
}
END_TEST

START_TEST(a_crowd_of_tenants_is_served_newest_first)
{
    struct day day = {
        .crowds = {{.patience = 1, .is_many_tenants = true}},
        .phases = {CALM, {"surge", 10, {1200}, USUAL}},
    };
    FOR_EACH_PLAY(day)
    {
        EXPECT(seen[1].goodput, >, 0.9);
        EXPECT(seen[1].p99, <, 5);
    }
}
END_TEST

START_TEST(the_lowest_priority_is_shed_first)
{
    struct day day = {
        .crowds = {{.patience = 1, .priority = PRIORITY_CRITICAL},
                   {.patience = 1, .priority = PRIORITY_NORMAL},
                   {.patience = 1, .priority = PRIORITY_LOW}},
        .phases = {CALM,
                   {"onset", 3, {100, 150, 900}, USUAL},
                   {"too many low", 10, {100, 150, 900}, USUAL},
                   {"too many normal", 10, {200, 800, 200}, USUAL}},
    };
    FOR_EACH_PLAY(day)
    {
        EXPECT(share_good(2, 0), ==, 1);
        EXPECT(share_good(2, 1), >, 0.99);
        EXPECT(share_good(3, 0), >, 0.999);
        EXPECT(share_good(3, 2), <, 0.02);
    }
}
END_TEST

START_TEST(a_pool_that_is_itself_the_bottleneck_sheds_too)
{
    struct day day = {
        .max_in_flight = 8,
        .crowds = {{.patience = 1}},
        .phases = {CALM, {"surge", 15, {1200}, ROOMY, .service = 0.02}},
    };
    FOR_EACH_PLAY(day)
    {
        EXPECT(seen[1].crowds[0].good, >, 0.9 * 15 * 400);
        EXPECT(seen[1].p99, <, 5);
    }
}
END_TEST

UNIT_MAIN(an_upstream_that_slows_while_limited_is_soon_sent_more,
          an_upstream_that_has_caught_up_is_seldom_doubted_again,
          a_bad_day_keeps_its_goodput_and_latency, a_fixed_limit_collapses_on_the_same_day,
          bursts_that_can_drain_are_not_shed, an_upstream_that_is_slow_but_not_full_is_left_alone,
          a_leap_in_load_that_the_upstream_has_room_for_is_left_alone,
          one_request_a_second_is_never_shed, cheap_and_costly_routes_share_a_pool,
          a_standing_queue_that_drains_quickly_is_not_shed, a_hasty_client_throttles_nobody_else,
          what_always_hangs_throttles_nobody_else, doomed_work_is_refused_until_the_route_recovers,
          an_upstream_that_answers_503_is_sent_what_it_can_take,
          refusals_that_are_not_from_load_throttle_nobody, fast_errors_do_not_raise_the_limit,
          a_modest_tenant_is_served_beside_a_flood, a_crowd_of_tenants_is_served_newest_first,
          a_route_is_not_doomed_by_trouble_that_is_long_over,
          the_limit_is_back_as_soon_as_an_outage_is_over,
          a_url_that_hangs_while_nobody_else_asks_leaves_them_room,
          a_rush_of_costly_requests_does_not_shut_out_cheap_ones,
          a_start_in_the_middle_of_a_surge_finds_the_limit, the_lowest_priority_is_shed_first,
          a_pool_that_is_itself_the_bottleneck_sheds_too)
