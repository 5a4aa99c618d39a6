/* A job's way through the gate, and what the gate learns from how it ends. */
#include "gate.h"

#define STRAGGLE 8 /* mean latencies */
#define HUNG_PER_FREE_SLOT 4
#define SLOTS_FOR_OTHERS 4

static enum queue_order order(const struct gate *gate)
{
    if (!gate->settings->adaptive)
        return SERVE_IN_ORDER;
    return gate->shedding_for ? SERVE_NEWEST : SERVE_OLDEST;
}

static bool has_slot(const struct gate *gate)
{
    return gate->counts.active < gate->limiter.ceiling &&
           gate_in_flight(gate) < limiter_slots(&gate->limiter);
}

static bool has_worker(struct gate *gate, nanos now)
{
    const bool may_grow =
        gate->settings->growth == GROWTH_EAGER || gate->queue.length > gate->settings->queue;
    return gate->ops->has_worker(gate, may_grow, now);
}

static bool has_room(struct gate *gate, nanos now)
{
    return has_slot(gate) && has_worker(gate, now);
}

typedef uint64_t job_trait(const struct job *job);

static uint64_t tenant_of(const struct job *job)
{
    return job->tenant_hash;
}

static uint64_t route_of(const struct job *job)
{
    return job->route;
}

/* Nearly all that is in flight is like `hog` in this trait, and `job` is not. */
static bool is_kept_out(const struct gate *gate, const struct job *job, const struct job *hog,
                        job_trait *trait)
{
    if (trait(job) == trait(hog))
        return false;
    size_t others = 0;
    LIST_FOR_EACH (link, &gate->running) {
        others += trait(CONTAINER_OF(link, struct job, link)) != trait(hog);
        if (others == SLOTS_FOR_OTHERS)
            return false;
    }
    const size_t held = gate_in_flight(gate) - others;
    const struct job *waiting = queue_oldest_unspared(&gate->queue);
    const bool is_alone = held == 1 && !(waiting && trait(waiting) == trait(hog));
    return !is_alone && held >= MIN(limiter_slots(&gate->limiter), SLOTS_FOR_OTHERS);
}

/* Where one tenant or route fills the adaptive limit, a few others may exceed it. Else a limit that
 * was cut could be held for good by jobs that are only costly, since it takes a later job's answer
 * to show them up as stragglers. */
static bool may_exceed_limit(const struct gate *gate, const struct job *job)
{
    if (gate_in_flight(gate) < limiter_slots(&gate->limiter) ||
        gate->counts.active >= gate->limiter.ceiling)
        return false;
    const struct job *hog = CONTAINER_OF(list_first(&gate->running), struct job, link);
    return job->priority <= hog->priority &&
           (is_kept_out(gate, job, hog, tenant_of) || is_kept_out(gate, job, hog, route_of));
}

void gate_end(struct gate *gate, struct job *job, enum job_end how)
{
    if (job->state == STATE_QUEUED)
        queue_remove(&gate->queue, job);
    if (how == JOB_DROPPED || how == JOB_SHED)
        gate->counts.rejected++;
    else
        gate->counts.completed++;
    gate->counts.shed += how == JOB_SHED;
    job->state = STATE_OUTSIDE;
    job->end = how;
    list_append(&gate->ended, &job->link);
}

static void start(struct gate *gate, struct job *job, nanos now)
{
    job->beside = (unsigned)gate_in_flight(gate);
    gate->counts.active++;
    histogram_record(&gate->counts.queue_wait, MAX(now - job->submitted_at, 0));
    job->state = STATE_IN_SLOT;
    job->started_at = now;
    list_append(&gate->running, &job->link);
    gate->ops->start(gate, job);
}

/* Jobs that are not worth starting */

/* A URL that has stopped answering may not take the last of the slots. */
static bool would_hang(struct gate *gate, const struct job *job, nanos now)
{
    const size_t ceiling = gate->limiter.ceiling;
    const size_t left = ceiling - MIN(gate->counts.active + 1, ceiling);
    if (gate->straggler_count <= HUNG_PER_FREE_SLOT * left)
        return false;
    return forecast_hung_jobs(&gate->forecast, job, now) > 0;
}

static bool is_hopeless_on_arrival(struct gate *gate, struct job *job, nanos now)
{
    if (would_hang(gate, job, now))
        return true;
    if (!forecast_is_doomed(&gate->forecast, job, now))
        return false;
    job->is_probe = forecast_take_probe(&gate->forecast, job, now);
    return !job->is_probe;
}

/* Once the limit is cut, what a route has lately needed includes a wait that is no longer there. */
static bool is_hopeless_after_waiting(struct gate *gate, const struct job *job, nanos now)
{
    const bool has_a_chance =
        job->is_probe ||
        (gate->limiter.is_engaged && (double)(job->deadline - now) > gate->limiter.gauge.unloaded);
    return would_hang(gate, job, now) ||
           (!has_a_chance && forecast_is_doomed(&gate->forecast, job, now));
}

static void lose(struct gate *gate, struct job *job, enum job_result why, nanos now)
{
    const bool by_client = why == RESULT_ABANDONED || job->deadline_shortened;
    lookout_lost(&gate->lookout, job, by_client, gate->limiter.gauge.unloaded, now);
}

static void set_aside(struct gate *gate, struct job *job, nanos now)
{
    link_remove(&job->link);
    list_append(&gate->stragglers, &job->link);
    gate->straggler_count++;
    job->is_straggler = true;
    if (!job->reported_at)
        forecast_straggled(&gate->forecast, job, now);
}

static void lose_in_slot(struct gate *gate, struct job *job, enum job_result why, nanos now)
{
    job->is_blamed = forecast_blame(&gate->forecast, job, now);
    if (job->is_straggler)
        return;
    if (!job->is_blamed)
        lose(gate, job, why, now);
    else if (forecast_url_keeps_failing(&gate->forecast, job, now))
        set_aside(gate, job, now);
}

static void start_queued(struct gate *gate, nanos now)
{
    while (gate->queue.length > 0 && has_room(gate, now)) {
        struct job *job = queue_next(&gate->queue, order(gate));
        const bool is_late = job->deadline <= now;
        if (is_late || (gate->settings->adaptive && is_hopeless_after_waiting(gate, job, now))) {
            lose(gate, job, RESULT_TIMED_OUT, now);
            gate_end(gate, job, is_late ? JOB_EXPIRED : JOB_SHED);
        } else {
            queue_remove(&gate->queue, job);
            start(gate, job, now);
        }
    }
}

void gate_advance(struct gate *gate, nanos now)
{
    if (gate->settings->adaptive)
        gate_manage_overload(gate, now);
    start_queued(gate, now);
}

static enum admission make_room(struct gate *gate, struct job *newcomer)
{
    const enum when_full policy = gate->settings->when_full;
    struct job *victim = policy == WHEN_FULL_REJECT ? newcomer : queue_oldest(&gate->queue);
    if (gate->settings->adaptive)
        victim = queue_victim(&gate->queue, newcomer, policy);
    if (gate->queue.length - 1 <= gate->settings->queue) /* else its bound was only lowered */
        lookout_overflowed(&gate->lookout);
    gate_end(gate, victim, JOB_DROPPED);
    if (victim != newcomer)
        return ADMIT_ACCEPTED;
    link_remove(&newcomer->link);
    return ADMIT_FULL;
}

enum admission gate_submit(struct gate *gate, struct job *job, nanos now)
{
    gate->counts.submitted++;
    job->state = STATE_OUTSIDE;
    job->started_at = job->cancelled_at = 0;
    atomic_store_explicit(&job->reported_at, 0, memory_order_relaxed);
    job->is_probe = job->is_blamed = job->is_straggler = job->is_given_up = false;
    if (job->deadline <= now) {
        gate_end(gate, job, JOB_EXPIRED);
        return ADMIT_ACCEPTED;
    }
    if (gate->settings->adaptive && is_hopeless_on_arrival(gate, job, now)) {
        gate->counts.rejected++;
        gate->counts.shed++;
        return ADMIT_SHED;
    }

    lookout_arrived(&gate->lookout, job);
    const bool may_start =
        (gate->queue.length == 0 && has_slot(gate)) || may_exceed_limit(gate, job);
    if (may_start && has_worker(gate, now)) {
        start(gate, job, now);
        gate_advance(gate, now);
        return ADMIT_ACCEPTED;
    }

    /* A queue whose bound was lowered shrinks as it is served. */
    const size_t bound = MAX(gate->settings->queue, gate->queue.length);
    job->state = STATE_QUEUED;
    queue_add(&gate->queue, job, order(gate));
    gate_advance(gate, now);
    return gate->queue.length > bound ? make_room(gate, job) : ADMIT_ACCEPTED;
}

bool gate_give_up(struct gate *gate, struct job *job, enum job_result why, nanos now)
{
    if (job->state == STATE_OUTSIDE || job->state == STATE_STREAM)
        return false;
    const bool is_queued = job->state == STATE_QUEUED;
    const bool is_news = !job->is_given_up && !job->reported_at && why != RESULT_UNKNOWN;
    if (is_news && is_queued)
        lose(gate, job, why, now);
    else if (is_news)
        lose_in_slot(gate, job, why, now);
    job->is_given_up = true;
    if (is_queued)
        gate_end(gate, job, JOB_WITHDRAWN);
    gate_advance(gate, now);
    return is_queued;
}

bool gate_cancel(struct gate *gate, struct job *job, enum job_result why, nanos now)
{
    if (!job->cancelled_at) {
        job->cancelled_at = now;
        job->cancelled_for = why;
    }
    return gate_give_up(gate, job, why, now);
}

/* A job that much later ones have overtaken is not waiting in line at the upstream. It says
 * nothing about load, and must not use up a limit that is small. */
static void find_stragglers(struct gate *gate, const struct job *answered, nanos now)
{
    const double latency = MAX(gate->limiter.gauge.unloaded, gate->lookout.latency);
    const nanos overtaken = answered->started_at - (nanos)(STRAGGLE * latency);
    LIST_FOR_EACH (link, &gate->running) {
        struct job *job = CONTAINER_OF(link, struct job, link);
        if (job->started_at >= overtaken || latency == 0)
            break;
        set_aside(gate, job, now);
    }
}

/* Load is measured by the time that a slot is held, and a route's need by the time to answer. */
static void learn_from_answer(struct gate *gate, struct job *job, enum job_result result, nanos now)
{
    nanos held = now - job->started_at;
    lookout_drained(&gate->lookout, job, result, now);
    if (result == RESULT_SERVED) {
        forecast_answered(&gate->forecast, job, job->reported_at - job->started_at, now);
        find_stragglers(gate, job, now);
    }
    if (job->is_straggler)
        held = MIN(held, (nanos)(2 * STRAGGLE * gate->limiter.gauge.unloaded));
    const bool was_engaged = gate->limiter.is_engaged;
    limiter_observe(&gate->limiter, job, result, held, MAX(gate_in_flight(gate), 1), now);
    if (was_engaged && !gate->limiter.is_engaged)
        lookout_start_over(&gate->lookout, now);
}

static void learn_from_silence(struct gate *gate, struct job *job, enum job_result why, nanos now)
{
    if (!job->is_given_up) /* it timed out by itself, as in connecting */
        lose_in_slot(gate, job, why, now);
    if (why == RESULT_TIMED_OUT)
        forecast_timed_out(&gate->forecast, job, now);

    const nanos waited = now - job->started_at;
    const double enough = MAX(2 * gate->limiter.gauge.unloaded, 0.8 * gate->lookout.latency);
    if (!job->is_blamed && !job->is_straggler && (double)waited > enough)
        limiter_observe(&gate->limiter, job, RESULT_TIMED_OUT, waited, gate_in_flight(gate), now);
}

static enum job_result result_of(const struct job *job)
{
    const nanos reported_at = job->reported_at;
    if (job->cancelled_at && (!reported_at || job->cancelled_at <= reported_at))
        return job->cancelled_for;
    return reported_at ? job->result : RESULT_UNKNOWN;
}

static void learn(struct gate *gate, struct job *job, nanos now)
{
    const enum job_result result = result_of(job);
    if (result == RESULT_TIMED_OUT || result == RESULT_ABANDONED)
        learn_from_silence(gate, job, result, now);
    else
        learn_from_answer(gate, job, result, now);
}

void gate_release(struct gate *gate, struct job *job, nanos now)
{
    if (gate->settings->adaptive)
        learn(gate, job, now);
    link_remove(&job->link);
    gate->straggler_count -= job->is_straggler;
    gate->counts.active--;
    gate->counts.completed++;
}

bool gate_needs_ticks(const struct gate *gate)
{
    return gate->limiter.is_engaged;
}

void gate_apply_settings(struct gate *gate, nanos now)
{
    const struct pool_settings *settings = gate->settings;
    const uint64_t shares = (uint64_t)settings->max_threads * settings->requests_per_thread;
    const unsigned before = limiter_slots(&gate->limiter);
    gate->limiter.ceiling = (unsigned)MIN(settings->max_in_flight, shares);
    if (settings->adaptive != gate->was_adaptive) {
        limiter_release(&gate->limiter, "configured", now);
        lookout_init(&gate->lookout, now);
        gate->shedding_for = NULL;
        gate->was_adaptive = settings->adaptive;
    }
    if (limiter_slots(&gate->limiter) != before)
        gate->limiter.reason = "configured";
}

void gate_stats(const struct gate *gate, struct pool_stats *stats)
{
    *stats = gate->counts;
    stats->queue = gate->queue.length;
    stats->max_queue = gate->settings->queue;
    stats->limit = limiter_slots(&gate->limiter);
    stats->max_limit = gate->limiter.ceiling;
    stats->limit_reason = gate->limiter.reason;
    stats->shedding = gate->shedding_for != NULL;
}

void gate_init(struct gate *gate, const struct gate_ops *ops, const struct pool_settings *settings,
               nanos now)
{
    *gate = (struct gate){.ops = ops, .settings = settings};
    queue_init(&gate->queue);
    list_init(&gate->running);
    list_init(&gate->stragglers);
    list_init(&gate->ended);
    lookout_init(&gate->lookout, now);
    limiter_init(&gate->limiter);
    gate_apply_settings(gate, now);
}

void gate_destroy(struct gate *gate)
{
    queue_destroy(&gate->queue);
}
