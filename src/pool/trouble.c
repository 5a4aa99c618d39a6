#include "trouble.h"

#include <math.h>

#define SHORTEST_SPAN (25 * MILLISECOND) /* outlasts a hiccup in scheduling */
#define FEWEST_OUTCOMES 6                /* from which to tell a rate */

/* Shares of the budget. A backlog that will take so long to clear is late. */
#define LATE 0.6
#define VERY_LATE 1.5

#define SLOW 1.5   /* times the unloaded latency */
#define RISING 1.2 /* times the last span's rate */
#define FLOOD 5    /* times the usual rate */

#define NORMAL_LOSS 0.1
#define LOSSES_TO_ACT (150.0 * MILLISECOND) /* as if everything had been lost for so long */
#define MOST_FROM_ONE_SPAN 0.6 /* of that: however long a span, it takes two to be believed */

/* Few clients are really as hasty as this, so it is believed only of a large majority. */
#define HASTY (250 * MILLISECOND)
#define NORMAL_HASTY_LOSS 0.75
#define PATIENCE_MEMORY (10 * MINUTE)

/* Until clients have left, their patience is taken as a second, or this many latencies. */
#define LIKELY_PATIENCE 12
#define NEARLY 0.8 /* a share as good as the whole, given the noise in a span */

/* After an alarm, answers at this share of arrivals, and at twice their old rate, take it back. */
#define CATCHING_UP 0.45

#define DEADLINES_REMEMBERED 32
#define OVERFLOW_SHARE 0.1

static double clamp(double value, double most)
{
    return MIN(MAX(value, 0), most);
}

void lookout_init(struct lookout *lookout, nanos now)
{
    *lookout = (struct lookout){
        .span.began = now,
        .deadline = NEVER,
        .patience = NEVER,
        .overflowing_since = NEVER,
    };
}

void lookout_arrived(struct lookout *lookout, const struct job *job)
{
    lookout->span.arrived++;
    const nanos allowed = job->deadline - job->submitted_at;
    if (job->deadline_shortened || allowed == lookout->deadline)
        return;
    if (lookout->deadline == NEVER)
        lookout->deadline = allowed;
    else
        lookout->deadline =
            (nanos)(DEADLINES_REMEMBERED /
                    ((DEADLINES_REMEMBERED - 1.0) / lookout->deadline + 1.0 / MAX(allowed, 1)));
}

void lookout_overflowed(struct lookout *lookout)
{
    lookout->span.overflowed++;
}

void lookout_drained(struct lookout *lookout, const struct job *job, enum job_result result,
                     nanos now)
{
    struct span *span = &lookout->span;
    span->longest_lull = MAX(span->longest_lull, now - MAX(span->last_drained, span->began));
    span->last_drained = now;
    span->drained++;
    span->failed += result == RESULT_FAILED || result == RESULT_OVERLOADED;
    if (result != RESULT_SERVED || job->is_straggler)
        return;
    span->answered++;
    span->latency += (double)(now - job->started_at);
    if (!job->is_given_up) {
        span->received++;
        span->wait += (double)(job->reported_at - job->submitted_at);
    }
}

void lookout_lost(struct lookout *lookout, const struct job *job, bool by_client,
                  double unloaded_latency, nanos now)
{
    /* A client that allows less than an idle upstream takes, or than others are seen to wait, is
     * no measure of the pool. */
    const double waited = (double)(now - job->submitted_at);
    if (by_client && waited < MAX(SLOW * unloaded_latency, NEARLY * lookout->wait))
        return;

    struct span *span = &lookout->span;
    span->lost++;
    span->lost_in_queue += job->state == STATE_QUEUED;
    if (by_client) {
        span->clients_lost++;
        span->clients_wait += waited;
    }
}

void lookout_start_over(struct lookout *lookout, nanos now)
{
    lookout->span = (struct span){.began = now};
    lookout->growing_spans = 0;
    lookout->excess = 0;
}

bool lookout_span_is_over(const struct lookout *lookout, nanos now)
{
    const struct span *span = &lookout->span;
    const nanos length = now - span->began;
    const bool is_busy = span->arrived > FLOOD * FEWEST_OUTCOMES;
    const unsigned fewest = is_busy ? FEWEST_OUTCOMES / 2 : FEWEST_OUTCOMES;
    /* It also lasts a quarter of the mean latency. */
    return length >= SHORTEST_SPAN && span->drained + span->lost >= fewest &&
           4.0 * (double)length * span->answered >= span->latency;
}

nanos lookout_budget(const struct lookout *lookout)
{
    return MIN(lookout->deadline, lookout->patience);
}

static double likely_patience(const struct outlook *pool)
{
    return MAX(SECOND, LIKELY_PATIENCE * pool->unloaded_latency);
}

/* The time to clear the backlog as it will be by the next look, over the time that there is. */
static double lateness(const struct lookout *lookout, const struct outlook *pool, double growth,
                       nanos now)
{
    /* Leaving out the longest lull errs towards a high rate, and most where samples are few. */
    const struct span *span = &lookout->span;
    const double per_job = (double)(now - span->began - span->longest_lull) / span->drained;
    const double in_all = per_job * (lookout->backlog + growth);

    /* What has reached the upstream cannot be taken back, so for that part it does not wait to
     * learn that clients are impatient. */
    const double upstream = per_job * ((double)pool->in_flight + (pool->queued ? 0 : growth));
    return MAX(in_all / (double)lookout_budget(lookout), upstream / likely_patience(pool));
}

/* A flood can bury the upstream before slow answers have had time to come back. But then arrivals
 * have leapt, which they don't when it has merely slowed, and most of what is due has not come. */
static bool is_flooded(const struct lookout *lookout, const struct outlook *pool, nanos now)
{
    const struct span *span = &lookout->span;
    const double length = (double)(now - span->began);
    const bool has_leapt = span->arrived * (double)SECOND / length > FLOOD * lookout->usual_rate;
    if (!has_leapt || span->answered < FEWEST_OUTCOMES / 2 ||
        span->arrived < FLOOD * span->drained ||
        pool->overdue < span->drained + FEWEST_OUTCOMES / 2)
        return false;
    const double backlog = (double)(pool->in_flight + span->arrived) * length / span->drained;
    return backlog > LATE * MIN((double)lookout_budget(lookout), likely_patience(pool));
}

static bool backlog_is_late(struct lookout *lookout, const struct outlook *pool, double rate,
                            nanos now)
{
    const struct span *span = &lookout->span;
    const double backlog = (double)(pool->in_flight + pool->queued);
    const double growth = backlog - lookout->backlog + span->overflowed;
    lookout->backlog = backlog;
    lookout->is_flooded = is_flooded(lookout, pool, now);
    if (lookout->is_flooded) {
        lookout->is_slow = true;
        return true;
    }
    const bool is_slower = lookout->is_slow && lookout->latency >= SLOW * lookout->excused_latency;
    if (growth <= 0 || !(is_slower || pool->queued > 0)) {
        lookout->growing_spans = 0;
        lookout->excess = 0;
        return false;
    }
    lookout->growing_spans++;
    lookout->excess += growth;
    if (span->answered < FEWEST_OUTCOMES / 2 || lookout->excess < 2 * FEWEST_OUTCOMES)
        return false;

    /* An upstream that has only become slower also falls behind, but its rate climbs back. */
    const bool is_rising = rate > MAX(RISING, 1 + 1 / sqrt(span->drained)) * lookout->rate;
    const bool is_sure = lookout->growing_spans >= 2 && !is_rising;
    return lateness(lookout, pool, growth, now) > (is_sure ? LATE : VERY_LATE);
}

/* If it had only become slower, then the jobs in flight come back much as new ones arrive. */
static bool alarm_was_false(struct lookout *lookout, const struct outlook *pool, nanos now)
{
    struct alarm *alarm = &lookout->alarm;
    if (alarm->is_flood && pool->stragglers > alarm->stragglers)
        return true; /* they have been overtaken, so they were costly, and not in line */
    alarm->is_flood &= !pool->is_shedding;
    if (pool->in_flight <= alarm->in_flight / 8 || pool->queued > 2 * alarm->in_flight)
        alarm->in_flight = 0;
    if (alarm->in_flight == 0)
        return false;

    alarm->arrived += lookout->span.arrived;
    alarm->drained += lookout->span.drained;
    if (alarm->drained < 2 * FEWEST_OUTCOMES)
        return false;
    const double rate = (double)alarm->drained * SECOND / (double)(now - alarm->counted_from);
    const double keeping_up = (double)alarm->drained / MAX(alarm->arrived, 1);
    alarm->counted_from = now;
    alarm->arrived = alarm->drained = 0;
    return keeping_up > CATCHING_UP && rate > (keeping_up > NEARLY ? RISING : 2) * alarm->rate;
}

/* While the upstream answers as fast as ever, what is lost there was not lost to load. */
static bool losses_have_mounted(struct lookout *lookout, const struct outlook *pool, nanos now)
{
    const struct span *span = &lookout->span;
    const bool by_clients = span->clients_lost > span->lost / 2;
    const double patience = by_clients ? span->clients_wait / span->clients_lost : (double)NEVER;
    const double lost = lookout->is_slow ? span->lost : span->lost_in_queue;
    const double outcomes = MAX(span->lost + span->received + span->failed, 1);
    const double normal = patience < HASTY ? NORMAL_HASTY_LOSS : NORMAL_LOSS;

    const double enough = MAX(LOSSES_TO_ACT, pool->unloaded_latency);
    const double added = (lost / outcomes - normal) * (double)(now - span->began);
    lookout->losses = clamp(lookout->losses + MIN(added, MOST_FROM_ONE_SPAN * enough), 2 * enough);
    lookout->lost = clamp(lookout->lost + lost - 2 * NORMAL_LOSS * outcomes, 2 * FEWEST_OUTCOMES);
    if (lookout->losses < enough || lookout->lost < FEWEST_OUTCOMES)
        return false;

    lookout->losses = enough / 2;
    if (by_clients && !pool->is_shedding)
        lookout->patience = (nanos)patience;
    return true;
}

static bool stays_full(struct lookout *lookout, nanos now)
{
    const struct span *span = &lookout->span;
    if (span->overflowed <= OVERFLOW_SHARE * span->arrived)
        lookout->overflowing_since = NEVER;
    else if (lookout->overflowing_since == NEVER)
        lookout->overflowing_since = now;
    return (double)(now - lookout->overflowing_since) > MAX(SECOND, lookout->wait);
}

static void review_patience(struct lookout *lookout, bool is_in_use, nanos now)
{
    if (is_in_use)
        lookout->patience_expires = now + PATIENCE_MEMORY;
    if (now > lookout->patience_expires || NEARLY * lookout->wait > (double)lookout->patience)
        lookout->patience = NEVER;
}

enum trouble lookout_judge(struct lookout *lookout, const struct outlook *pool, nanos now)
{
    const struct span *span = &lookout->span;
    const double rate = (double)span->drained * SECOND / (double)(now - span->began);
    if (span->answered > 0)
        lookout->latency = span->latency / span->answered;
    if (span->received > 0)
        lookout->wait = span->wait / span->received;
    lookout->is_failing = 2 * span->failed > span->drained;
    lookout->is_slow =
        span->drained == span->failed ||
        (pool->unloaded_latency > 0 && lookout->latency > SLOW * pool->unloaded_latency);

    const bool is_late = backlog_is_late(lookout, pool, rate, now);
    const bool is_losing = losses_have_mounted(lookout, pool, now);
    const bool is_overflowing = stays_full(lookout, now);
    const bool was_mistaken = pool->is_limited && alarm_was_false(lookout, pool, now);
    if (!pool->is_limited)
        lookout->alarm = (struct alarm){.counted_from = now,
                                        .rate = rate,
                                        .in_flight = is_late ? pool->in_flight : 0,
                                        .is_flood = lookout->is_flooded,
                                        .stragglers = pool->stragglers + pool->in_flight / 2};
    if (is_losing || pool->is_shedding || !lookout->is_slow)
        lookout->excused_latency = 0;
    else if (was_mistaken)
        lookout->excused_latency = lookout->latency;
    review_patience(lookout, is_losing || pool->is_shedding, now);

    const double seconds = in_seconds(now - span->began);
    lookout->usual_rate += (span->arrived / seconds - lookout->usual_rate) * MIN(seconds, 0.5);
    lookout->rate = rate;
    lookout->span = (struct span){.began = now};
    if (is_overflowing)
        return TROUBLE_OVERFLOW;
    if (is_losing)
        return TROUBLE_LOSSES;
    if (was_mistaken)
        return TROUBLE_MISTAKEN;
    return is_late ? TROUBLE_BACKLOG : TROUBLE_NONE;
}
