/* What a gate does about overload. It is calm, or limiting, or limiting and shedding.
 *
 * Limiting only moves the wait from the upstream to the queue, so it starts on a suspicion.
 * Shedding loses requests, so it waits until the queue itself has proved too slow. */
#include "gate.h"

#define SHORTEST_WAIT (50 * MILLISECOND)
#define MOST_OVERDUE_COUNTED 64
#define FEWEST_ANSWERS_TO_EXPECT_BY 16 /* the very first are the fastest */
#define SHED_SHARE_TO_GO_ON 0.03

/* While shedding, the queue holds work for this many latencies, or for so many free slots in a row
 * if that is more. But a refusal should come within a small share of the budget. */
#define LATENCIES_QUEUED 2
#define TURNS_QUEUED 8
#define REFUSALS_PER_BUDGET 5

#define ANSWER_TIME 1.5    /* unloaded latencies that are set aside for the upstream */
#define LEAST_SLACK 0.25   /* of the budget, however slow the upstream is */
#define SLACK_TO_SHED 0.75 /* what is left of it lets the queue's survivors be answered */
#define WAITS_PER_REVIEW 4 /* so that a review sees refusals, if there are to be any */
#define QUIET_LATENCIES 8  /* without a queue, or a second if that is longer, end the limiting */

/* Enough to keep the slots busy between arrivals. Any longer only delays the refusal. */
static nanos longest_useful_wait(const struct gate *gate)
{
    const double latency = gate->limiter.gauge.unloaded;
    const double wait =
        MAX(LATENCIES_QUEUED * latency, TURNS_QUEUED * latency / limiter_slots(&gate->limiter));
    return MIN(MAX((nanos)wait, SHORTEST_WAIT),
               lookout_budget(&gate->lookout) / REFUSALS_PER_BUDGET);
}

/* How long the job can wait, and still be answered in time by an upstream that isn't full. */
static nanos slack(const struct gate *gate, const struct job *job)
{
    const nanos deadline =
        job->deadline_shortened ? gate->lookout.deadline : job->deadline - job->submitted_at;
    const nanos budget = MIN(deadline, gate->lookout.patience);
    return MAX(budget - (nanos)(ANSWER_TIME * gate->limiter.gauge.unloaded),
               (nanos)(LEAST_SLACK * (double)budget));
}

static void start_shedding(struct gate *gate, const char *cause, nanos now)
{
    if (!gate->shedding_for)
        gate->shedding_for = cause;
    gate->review.began = now;
    gate->review.submitted = gate->counts.submitted;
    gate->review.rejected = gate->counts.rejected;
}

static void review_shedding(struct gate *gate, nanos now)
{
    if (now - gate->review.began < MAX(SECOND, WAITS_PER_REVIEW * longest_useful_wait(gate)))
        return;
    const double submitted = (double)(gate->counts.submitted - gate->review.submitted);
    const double rejected = (double)(gate->counts.rejected - gate->review.rejected);
    if (rejected > SHED_SHARE_TO_GO_ON * submitted)
        start_shedding(gate, gate->shedding_for, now);
    else
        gate->shedding_for = NULL;
}

static void shed(struct gate *gate, nanos now)
{
    struct job *job;
    const nanos too_old = now - longest_useful_wait(gate);
    while ((job = queue_oldest_unspared(&gate->queue)) && job->submitted_at < too_old)
        if (!queue_spare(&gate->queue, job))
            gate_end(gate, job, JOB_SHED);
    while ((job = queue_oldest_spared(&gate->queue)) && now - job->submitted_at > slack(gate, job))
        gate_end(gate, job, JOB_SHED);
}

static void meet_trouble(struct gate *gate, enum trouble trouble, nanos now)
{
    gate->last_strained = now;
    if (!gate->limiter.is_engaged) {
        limiter_engage(&gate->limiter, now);
        if (gate->lookout.is_slow)
            limiter_cut(&gate->limiter, gate_in_flight(gate), gate->lookout.rate,
                        trouble == TROUBLE_LOSSES, now);
    }
    if (trouble == TROUBLE_OVERFLOW)
        start_shedding(gate, "the queue stays full", now);
}

/* Jobs that were overtaken are not waiting in line, and suggest that as many later ones are not. */
static size_t count_overdue(const struct gate *gate, nanos now)
{
    const struct limiter *limiter = &gate->limiter;
    if (limiter->gauge.unloaded == 0 ||
        limiter->gauge.samples + limiter->gauge.round.answered < FEWEST_ANSWERS_TO_EXPECT_BY)
        return 0;
    const nanos due = now - (nanos)(limiter->gauge.unloaded * (1 + limiter->gauge.spread));
    size_t in_line = 0, overtaken = gate->straggler_count;
    LIST_FOR_EACH (link, &gate->running) {
        const nanos started_at = CONTAINER_OF(link, struct job, link)->started_at;
        if (in_line + overtaken >= MOST_OVERDUE_COUNTED || started_at > due)
            break;
        if ((double)(gate->forecast.latest_answered - started_at) > limiter->gauge.unloaded)
            overtaken++;
        else
            in_line++;
    }
    return in_line - MIN(overtaken, in_line);
}

static void look_out(struct gate *gate, nanos now)
{
    const struct outlook outlook = {
        .in_flight = gate_in_flight(gate),
        .stragglers = gate->straggler_count,
        .overdue = count_overdue(gate, now),
        .queued = gate->queue.length,
        .unloaded_latency = gate->limiter.gauge.unloaded,
        .is_limited = gate->limiter.is_engaged,
        .is_shedding = gate->shedding_for,
    };
    const enum trouble trouble = lookout_judge(&gate->lookout, &outlook, now);
    gate->limiter.gauge.budget = lookout_budget(&gate->lookout);
    if (trouble == TROUBLE_MISTAKEN)
        limiter_release(&gate->limiter, "the upstream has caught up", now);
    else if (trouble != TROUBLE_NONE)
        meet_trouble(gate, trouble, now);
    if (gate->lookout.is_failing) /* errors empty the queue, but are no sign of health */
        gate->last_strained = now;
}

static void manage_trouble(struct gate *gate, nanos now)
{
    const struct job *oldest = queue_oldest(&gate->queue);
    const nanos waited = oldest ? now - oldest->submitted_at : 0;
    gate->limiter.is_needed = gate->shedding_for || waited > longest_useful_wait(gate);
    if (gate->limiter.is_needed || oldest)
        gate->last_strained = now;

    if (!gate->shedding_for && oldest &&
        (double)waited > SLACK_TO_SHED * (double)slack(gate, oldest))
        start_shedding(gate, "the queue cannot drain in time", now);
    if (gate->shedding_for) {
        shed(gate, now);
        review_shedding(gate, now);
    } else if ((double)(now - gate->last_strained) >
               MAX(SECOND, QUIET_LATENCIES * gate->limiter.gauge.unloaded)) {
        limiter_release(&gate->limiter, "the trouble has passed", now);
    }
}

void gate_manage_overload(struct gate *gate, nanos now)
{
    if (lookout_span_is_over(&gate->lookout, now))
        look_out(gate, now);
    if (gate->limiter.is_engaged) {
        manage_trouble(gate, now);
    } else {
        gate->shedding_for = NULL;
        gate->last_strained = now; /* for when 503s make the limiter engage itself */
    }
}
