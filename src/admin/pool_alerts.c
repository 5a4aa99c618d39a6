#include "pool_alerts.h"

#include "linkd/base/log.h"

#include <inttypes.h>

/* So that a pool which hovers at a threshold does not log every second. */
#define CALM_TO_CLEAR (5 * SECOND)

/* True if that raised or cleared it. */
static bool observe(struct alert *alert, bool is_over, nanos time_to_raise, nanos now)
{
    if (is_over != alert->is_over)
        alert->since = now;
    alert->is_over = is_over;
    if (is_over == alert->is_raised ||
        now - alert->since < (is_over ? time_to_raise : CALM_TO_CLEAR))
        return false;
    alert->is_raised = is_over;
    return true;
}

void pool_alerts_observe(struct pool_alerts *alerts, const char *pool,
                         const struct pool_stats *stats, nanos now)
{
    if (observe(&alerts->busy, stats->active * 100 > stats->limit * 80, MINUTE, now)) {
        const bool is_raised = alerts->busy.is_raised;
        log_write(is_raised ? LEVEL_WARNING : LEVEL_INFO,
                  "pool %s: %s (%" PRIu64 " of %" PRIu64 " slots in use)", pool,
                  is_raised ? "over 80% busy for a minute" : "no longer over 80% busy",
                  stats->active, stats->limit);
    }
    const bool is_nearly_full = stats->max_queue && stats->queue * 100 > stats->max_queue * 90;
    if (observe(&alerts->queue, is_nearly_full, 0, now)) {
        const bool is_raised = alerts->queue.is_raised;
        log_write(is_raised ? LEVEL_WARNING : LEVEL_INFO,
                  "pool %s: queue %s 90%% full (%" PRIu64 " of %" PRIu64 " places taken)", pool,
                  is_raised ? "over" : "no longer over", stats->queue, stats->max_queue);
    }
}
