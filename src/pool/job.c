/* A job, from its submission to `done`. internal.h says what the lock guards. */
#include "internal.h"

#include <stdlib.h>

/* Threads start under the lock, for which loops wait. Any more that are wanted follow by ticks. */
#define THREADS_ADDED_AT_ONCE 8

/* Where nothing bounds what a worker carries, another is added once each has this many. */
#define AMPLE_SHARE 64

enum { MAIL_START = 1, MAIL_CANCELLED = 2, MAIL_CLIENT_LEFT = 4, POOL_BITS = JOB_SIGNAL(0) - 1 };

static struct loop *loop_of(const struct job *job)
{
    return job->worker ? job->worker->loop : job->client_loop;
}

static void set_state(struct job *job, enum job_state state)
{
    atomic_store_explicit(&job->state, state, memory_order_release);
}

/* True if it was STATE_UNLOCKED. Its own loop and any other may race to change that. */
static bool claim(struct job *job, enum job_state state)
{
    enum job_state unlocked = STATE_UNLOCKED;
    return atomic_compare_exchange_strong(&job->state, &unlocked, state);
}

static void take_slot(struct pool *pool, struct job *job)
{
    pool->active++;
    list_append(&pool->in_slots, &job->link);
}

static void lock_job(struct job *job)
{
    pool_lock(job->pool);
    if (claim(job, STATE_IN_SLOT)) {
        job->pool->adopted++;
        take_slot(job->pool, job);
    }
}

/* What admission asks and decides */

static bool has_worker(struct pool *pool, size_t waiting)
{
    const struct pool_settings *settings = &pool->settings;
    const size_t full = settings->queue == COUNT_AUTO ? POOL_FIXED_QUEUE : settings->queue;
    const bool may_grow = settings->growth == GROWTH_EAGER || waiting > full;
    for (;; pool->threads_added++) {
        const struct worker *worker = workers_choose(&pool->workers);
        const bool is_wanted =
            worker ? settings->requests_per_thread == COUNT_AUTO && worker->slots >= AMPLE_SHARE
                   : may_grow || pool->workers.count == 0;
        if (!is_wanted || pool->threads_added == THREADS_ADDED_AT_ONCE ||
            !workers_grow(&pool->workers, pool->now))
            return worker != NULL;
    }
}

static bool has_room(void *owner, size_t waiting)
{
    struct pool *pool = owner;
    const bool is_bounded = pool->settings.max_in_flight != COUNT_AUTO;
    if ((!is_bounded || pool_active(pool) < pool_slots(pool)) &&
        (pool->settings.threads == 0 || has_worker(pool, waiting)))
        return true;
    if (pool->threads_added < THREADS_ADDED_AT_ONCE)
        episode_note(pool, TROUBLE_SLOTS);
    return false;
}

static struct job *job_of(const struct permit *permit)
{
    return CONTAINER_OF(permit, const struct ticket, permit)->job;
}

static void grant(void *owner, struct permit *permit)
{
    struct pool *pool = owner;
    struct job *job = job_of(permit);
    job->started_at = pool->now;
    histogram_record(&pool->queue_wait, MAX(pool->now - job->submitted_at, 0));
    set_state(job, STATE_IN_SLOT);
    take_slot(pool, job);
    if (pool->settings.threads) {
        job->worker = workers_choose(&pool->workers);
        worker_take_job(job->worker);
    }
    mail_post(loop_of(job), &job->mail, MAIL_START);
}

static void end_unstarted(struct pool *pool, struct job *job, enum job_end how)
{
    if (how == JOB_DROPPED || how == JOB_SHED)
        pool->rejected++;
    else
        pool->completed++;
    pool->shed += how == JOB_SHED;
    job->end = how;
    set_state(job, STATE_OUTSIDE);
    list_append(&pool->ended, &job->link);
}

static void refuse(void *owner, struct permit *permit, enum refusal why)
{
    static const enum job_end ends[] = {[REFUSAL_QUEUE_FULL] = JOB_DROPPED,
                                        [REFUSAL_OVERLOADED] = JOB_SHED,
                                        [REFUSAL_TOO_LATE] = JOB_SHED,
                                        [REFUSAL_EXPIRED] = JOB_EXPIRED};
    if (why == REFUSAL_QUEUE_FULL || why == REFUSAL_TOO_LATE)
        episode_note(owner, why == REFUSAL_QUEUE_FULL ? TROUBLE_QUEUE : TROUBLE_DEADLINE);
    end_unstarted(owner, job_of(permit), ends[why]);
}

const struct admission_ops job_admission_ops = {has_room, grant, refuse};

/* On the loop that runs it */

/* For a report that no journal can carry. The ticket leaves the journal for good. */
static struct permit *lock_permit(struct job *job)
{
    struct ticket *ticket = job->ticket;
    if (ticket->is_journaled)
        journal_flush(journal_of(job->client_loop));
    pool_lock(job->pool);
    job->pool->redeemed += ticket->is_journaled;
    ticket->is_journaled = false;
    return &ticket->permit;
}

static void advance_and_unlock(struct pool *pool)
{
    pool_advance(pool);
    pool_unlock(pool);
}

static enum departure departure_of(const struct job *job, enum job_result result)
{
    if (result == RESULT_TIMED_OUT)
        return job->deadline_shortened ? DEPARTURE_CLIENT : DEPARTURE_DEADLINE;
    return result == RESULT_ABANDONED ? DEPARTURE_CLIENT : DEPARTURE_UNKNOWN;
}

static enum outcome outcome_of(const struct job *job, enum job_result result)
{
    if (result == RESULT_SERVED && !job->is_uploading)
        return OUTCOME_ANSWERED;
    if (result == RESULT_OVERLOADED)
        return OUTCOME_PUSHED_BACK;
    return departure_of(job, result) == DEPARTURE_UNKNOWN ? OUTCOME_UNKNOWN : OUTCOME_DROPPED;
}

/* Under the lock. */
static void conclude(struct job *job, enum job_result result)
{
    struct pool *pool = job->pool;
    struct permit *permit = &job->ticket->permit;
    const enum outcome outcome = outcome_of(job, result);
    if (outcome == OUTCOME_DROPPED)
        admission_depart(pool->admission, permit, departure_of(job, result), pool->now);
    admission_conclude(pool->admission, permit, outcome, pool->now);
    free(job->ticket);
    job->ticket = NULL;
}

void job_report(struct job *job, enum job_result result)
{
    struct ticket *ticket = job->ticket;
    if (!ticket)
        return;
    atomic_store_explicit(&job->has_reported, true, memory_order_relaxed);
    const enum outcome outcome = outcome_of(job, result);
    if (ticket->is_journaled && outcome != OUTCOME_DROPPED) {
        job->ticket = NULL;
        journal_conclude(journal_of(job->client_loop), job->pool, ticket, outcome);
        return;
    }
    lock_permit(job);
    conclude(job, result);
    advance_and_unlock(job->pool);
}

void job_await_client(struct job *job)
{
    if (!job->ticket || job->is_uploading)
        return;
    job->is_uploading = true;
    admission_suspend(lock_permit(job));
    advance_and_unlock(job->pool);
}

void job_sent(struct job *job)
{
    if (!job->ticket || !job->is_uploading)
        return;
    job->is_uploading = false;
    struct permit *permit = lock_permit(job);
    admission_resume(job->pool->admission, permit, job->pool->now);
    pool_unlock(job->pool);
}

void job_free_slot(struct job *job)
{
    struct pool *pool = job->pool;
    link_remove(&job->link);
    link_remove(&job->for_stream);
    pool->active--;
    pool->completed++;
    if (job->worker)
        worker_free_slot(job->worker, pool->now);
}

void job_become_stream(struct job *job)
{
    struct pool *pool = job->pool;
    lock_job(job);
    if (job->state == STATE_IN_SLOT) {
        set_state(job, STATE_AWAITING_STREAM);
        list_append(&pool->awaiting_streams, &job->for_stream);
        pool_advance(pool);
        if (job->state != STATE_STREAM && pool->settings.max_streams > 0)
            episode_note(pool, TROUBLE_STREAMS);
    }
    pool_unlock(pool);
}

static void leave_under_lock(struct job *job)
{
    struct pool *pool = job->pool;
    pool_lock(pool);
    if (job->state == STATE_STREAM)
        pool->streams--;
    else
        job_free_slot(job);
    mail_withdraw(loop_of(job), &job->mail);
    if (job->worker)
        worker_end_job(job->worker);
    set_state(job, STATE_OUTSIDE);
    advance_and_unlock(pool);
}

static void leave(struct job *job, enum job_result result, enum job_end how)
{
    job_report(job, result);
    if (claim(job, STATE_OUTSIDE)) {
        mail_withdraw(job->client_loop, &job->mail);
        atomic_fetch_add(&journal_stripe(journal_of(job->client_loop), job->pool)->ended, 1);
    } else {
        leave_under_lock(job);
    }
    job->ops->done(job, how);
}

void job_finish(struct job *job, enum job_result result)
{
    leave(job, result, JOB_FINISHED);
}

static void report_departure(struct job *job, unsigned bits)
{
    if (!job->ticket || !(bits & (MAIL_CANCELLED | MAIL_CLIENT_LEFT)))
        return;
    struct permit *permit = lock_permit(job);
    if (bits & MAIL_CANCELLED)
        conclude(job, bits & MAIL_START ? RESULT_UNKNOWN : job->cancelled_for);
    else
        admission_depart(job->pool->admission, permit, DEPARTURE_CLIENT, job->pool->now);
    advance_and_unlock(job->pool);
}

static void deliver(struct mail *mail, unsigned bits)
{
    struct job *job = CONTAINER_OF(mail, struct job, mail);
    const unsigned signals = bits & ~POOL_BITS;
    report_departure(job, bits);
    if (!(bits & MAIL_START)) {
        if (signals && job->ops->signal)
            job->ops->signal(job, signals);
    } else if (loop_now() >= job->deadline) {
        leave(job, RESULT_UNKNOWN, JOB_EXPIRED);
    } else if (bits & MAIL_CANCELLED) {
        leave(job, RESULT_UNKNOWN, JOB_WITHDRAWN);
    } else {
        if (signals) /* starting may end the job, so they wait for a delivery of their own */
            mail_post(loop_of(job), mail, signals);
        job->ops->start(job, loop_of(job));
    }
}

/* For the submitter */

static void start_unlocked(struct pool *pool, struct job *job)
{
    struct journal *journal = journal_of(job->client_loop);
    job->started_at = job->submitted_at;
    job->ticket = journal_grant(journal, job);
    atomic_fetch_add(&journal_stripe(journal, pool)->begun, 1);
    set_state(job, STATE_UNLOCKED);
    mail_post(job->client_loop, &job->mail, MAIL_START);
}

static enum submission request_permit(struct pool *pool, struct job *job)
{
    struct ticket *ticket = job->ticket = xmalloc(sizeof *ticket);
    *ticket = (struct ticket){.job = job};
    permit_init(&ticket->permit, job->method, job->path, job->priority, job->deadline);

    pool_lock(pool);
    if (!pool->admission)
        pool->admission =
            admission_create(&job_admission_ops, pool, &pool->admission_settings, pool->now);
    pool->submitted++;
    set_state(job, STATE_QUEUED);
    if (job->deadline <= pool->now)
        end_unstarted(pool, job, JOB_EXPIRED);
    else
        admission_request(pool->admission, &ticket->permit, job->tenant, pool->now);

    const bool is_refused = job->state == STATE_OUTSIDE && job->end != JOB_EXPIRED;
    if (is_refused)
        link_remove(&job->link);
    pool_unlock(pool);
    if (!is_refused)
        return ADMIT_ACCEPTED;
    free(ticket);
    return job->end == JOB_DROPPED ? ADMIT_FULL : ADMIT_SHED;
}

enum submission pool_submit(struct pool *pool, struct job *job)
{
    job->pool = pool;
    job->worker = NULL;
    atomic_store_explicit(&job->has_reported, false, memory_order_relaxed);
    job->started_at = job->cancelled_at = 0;
    job->is_uploading = job->is_leaked = false;
    job->mail = (struct mail){.name = "starting or signalling a job", .deliver = deliver};
    if (!atomic_load_explicit(&pool->is_open, memory_order_acquire))
        return request_permit(pool, job);
    start_unlocked(pool, job);
    return ADMIT_ACCEPTED;
}

static void post(struct job *job, unsigned bits)
{
    if (job->state != STATE_OUTSIDE && job->state != STATE_QUEUED)
        mail_post(loop_of(job), &job->mail, bits);
}

/* Under the lock. Returns true if it was queued, and is now withdrawn. */
static bool give_up(struct job *job, enum job_result why, unsigned bits)
{
    struct pool *pool = job->pool;
    const bool is_queued = job->state == STATE_QUEUED;
    if (is_queued) {
        admission_depart(pool->admission, &job->ticket->permit, departure_of(job, why), pool->now);
        end_unstarted(pool, job, JOB_WITHDRAWN);
    }
    post(job, bits);
    pool_unlock(pool);
    return is_queued;
}

bool pool_cancel(struct job *job, enum job_result why, unsigned bits)
{
    lock_job(job);
    if (!job->cancelled_at) {
        job->cancelled_at = job->pool->now;
        job->cancelled_for = why;
    }
    return give_up(job, why, bits | MAIL_CANCELLED);
}

bool pool_client_left(struct job *job)
{
    lock_job(job);
    return give_up(job, RESULT_ABANDONED, MAIL_CLIENT_LEFT);
}

void pool_signal(struct job *job, unsigned bits)
{
    if (job->state == STATE_UNLOCKED && loop_current() == job->client_loop) {
        mail_post(job->client_loop, &job->mail, bits);
        return;
    }
    struct pool *pool = job->pool;
    lock_job(job);
    post(job, bits);
    pool_unlock(pool);
}
