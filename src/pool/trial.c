#include "trial.h"

#define MUCH_MORE_OVERTAKING 1.5 /* standard deviations of the old latency, on average */

/* A cut also fails to help if other replicas keep the upstream's queue long. But a queue keeps
 * answers in order: one overtakes another only by the difference in the time spent working on
 * them. More overtaking than the old latency allows shows that the work itself takes longer. */
static bool work_takes_longer(const struct trial *trial, const struct gauge *gauge)
{
    const double overtaken = trial->overtaken / trial->before.count;
    return overtaken > MUCH_MORE_OVERTAKING * gauge->spread * gauge->unloaded;
}

double trial_add(struct trial *trial, const struct gauge *gauge, nanos started_at, double latency)
{
    struct side *side = started_at < trial->cut_at ? &trial->before : &trial->after;
    side->count++;
    side->latency += latency;
    if (side == &trial->before) {
        trial->latest_start = MAX(trial->latest_start, started_at);
        trial->overtaken += (double)(trial->latest_start - started_at);
    }
    if (trial->before.count < FEWEST_SAMPLES || trial->after.count == 0)
        return 0;

    const double before = trial->before.latency / trial->before.count;
    const double after = trial->after.latency / trial->after.count;
    const bool is_unchanged = MAX(before / after, after / before) < DEEPLY;
    const bool is_slow = after > CLEARLY * gauge_target(gauge) && before < gauge_bearable(gauge);
    return is_unchanged && is_slow && work_takes_longer(trial, gauge) ? before : 0;
}
