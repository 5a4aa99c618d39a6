#include "../../src/admin/pool_alerts.h"

#include "messages.h"
#include "unit.h"

static struct pool_alerts alerts;
static nanos now = HOUR;

/* Observes a pool of 10 slots and 100 places once a second, and returns what that logged. */
static const char *after(unsigned seconds, uint64_t active, uint64_t queue)
{
    const struct pool_stats stats = {
        .limit = 10, .max_queue = 100, .active = active, .queue = queue};
    messages_capture();
    for (unsigned i = 0; i < seconds; i++, now += SECOND)
        pool_alerts_observe(&alerts, "app", &stats, now);
    const char *text = messages_take();
    return *text ? strchr(text, ' ') + 1 : text;
}

START_TEST(busy_needs_a_whole_minute_over_the_threshold)
{
    ck_assert_str_eq(after(300, 8, 0), "");
    ck_assert_str_eq(after(59, 9, 0), "");
    ck_assert_str_eq(after(1, 2, 0), "");
    ck_assert_str_eq(after(60, 9, 0), "");
    ck_assert_str_eq(after(300, 9, 0),
                     "warning: pool app: over 80% busy for a minute (9 of 10 slots in use)\n");
    ck_assert_str_eq(after(300, 1, 0),
                     "info: pool app: no longer over 80% busy (1 of 10 slots in use)\n");
}
END_TEST

START_TEST(a_queue_that_hovers_is_reported_once)
{
    ck_assert_str_eq(after(10, 0, 90), "");
    ck_assert_str_eq(after(1, 0, 91),
                     "warning: pool app: queue over 90% full (91 of 100 places taken)\n");
    for (int i = 0; i < 10; i++) {
        ck_assert_str_eq(after(3, 0, 80), "");
        ck_assert_str_eq(after(1, 0, 95), "");
    }
    ck_assert_str_eq(after(10, 0, 0),
                     "info: pool app: queue no longer over 90% full (0 of 100 places taken)\n");
}
END_TEST

UNIT_MAIN(busy_needs_a_whole_minute_over_the_threshold, a_queue_that_hovers_is_reported_once)
