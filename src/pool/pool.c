/* Jobs, from submission to `done`. The gate decides what becomes of each, and the crew runs it.
 *
 * `lock` guards the whole pool, and the pool's own part of each job in it. A mailbox's lock may be
 * taken inside it, and no job's callback runs under it. */
#include "crew.h"
#include "gate.h"

#include "linkd/base/log.h"

#include <inttypes.h>
#include <stdlib.h>

#define LEAK_AFTER_CANCEL (5 * SECOND)
#define LEAK_AFTER_DEADLINE (30 * SECOND)

/* Threads start under the lock, for which loops wait. Any more that are wanted follow by ticks. */
#define THREADS_ADDED_AT_ONCE 8

enum { MAIL_START = 1, MAIL_CANCELLED = 2, POOL_BITS = JOB_SIGNAL(0) - 1 };

struct pool {
    pthread_mutex_t lock;
    struct pool_settings settings;
    char *name;
    struct crew crew;
    struct gate gate;
    struct list awaiting_streams;
    unsigned threads_added; /* since the lock was taken */
    uint64_t streams, expired, leaked;

    nanos shedding_since; /* as the log has it; 0 if it is not */
    uint64_t rejected_before;
};

static void log_shedding(struct pool *pool)
{
    const struct gate *gate = &pool->gate;
    if (gate->shedding_for) {
        pool->shedding_since = clock_now();
        pool->rejected_before = gate->review.rejected;
        log_warning("pool %s: shedding started, because %s; the limit is %u of %u", pool->name,
                    gate->shedding_for, limiter_slots(&gate->limiter), gate->limiter.ceiling);
    } else {
        log_info("pool %s: shedding ended after %.1f s, in which %" PRIu64 " requests were refused",
                 pool->name, in_seconds(clock_now() - pool->shedding_since),
                 gate->counts.rejected - pool->rejected_before);
        pool->shedding_since = 0;
    }
}

/* Returns the time, which is read under the lock so that the gate never sees it go back. */
static nanos lock(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->threads_added = 0;
    return clock_now();
}

/* Acts on what the gate has decided. The pool may be gone once the last job is done. */
static void unlock(struct pool *pool)
{
    if (gate_needs_ticks(&pool->gate) || pool->threads_added == THREADS_ADDED_AT_ONCE)
        crew_keep_ticking(&pool->crew);
    if ((pool->gate.shedding_for != NULL) != (pool->shedding_since != 0))
        log_shedding(pool);

    struct list ended;
    list_take_all(&ended, &pool->gate.ended);
    pthread_mutex_unlock(&pool->lock);

    LIST_FOR_EACH (link, &ended) {
        struct job *job = CONTAINER_OF(link, struct job, link);
        link_remove(link);
        job->ops->done(job, job->end);
    }
}

static bool has_worker(struct gate *gate, bool may_grow, nanos now)
{
    struct pool *pool = CONTAINER_OF(gate, struct pool, gate);
    struct crew *crew = &pool->crew;
    for (; !crew_choose(crew); pool->threads_added++) {
        const bool is_wanted = may_grow || crew->count == 0;
        if (!is_wanted || pool->threads_added == THREADS_ADDED_AT_ONCE || !crew_grow(crew, now))
            return false;
    }
    return true;
}

static void give_to_worker(struct gate *gate, struct job *job)
{
    job->worker = crew_choose(&CONTAINER_OF(gate, struct pool, gate)->crew);
    worker_take_job(job->worker);
    mail_post(job->worker->loop, &job->mail, MAIL_START);
}

/* On a worker. */
static void tick(struct crew *crew)
{
    struct pool *pool = CONTAINER_OF(crew, struct pool, crew);
    const nanos now = lock(pool);
    gate_advance(&pool->gate, now);
    unlock(pool);
}

static void free_slot(struct pool *pool, struct job *job, nanos now)
{
    link_remove(&job->in_line);
    gate_release(&pool->gate, job, now);
    worker_free_slot(job->worker, now);
}

/* Lets streams out of their slots, and other jobs in. */
static void advance(struct pool *pool, nanos now)
{
    while (pool->streams < pool->settings.max_streams && !list_is_empty(&pool->awaiting_streams)) {
        struct job *job = CONTAINER_OF(list_first(&pool->awaiting_streams), struct job, in_line);
        free_slot(pool, job, now);
        job->state = STATE_STREAM;
        pool->streams++;
    }
    gate_advance(&pool->gate, now);
}

/* On the job's worker. */
static void leave_worker(struct job *job, enum job_end how)
{
    struct pool *pool = job->pool;
    const nanos now = lock(pool);
    if (job->state == STATE_STREAM)
        pool->streams--;
    else
        free_slot(pool, job, now);
    if (job->was_signalled)
        mail_withdraw(job->worker->loop, &job->mail);
    worker_end_job(job->worker);
    job->state = STATE_OUTSIDE;
    advance(pool, now);
    unlock(pool);
    job->ops->done(job, how);
}

/* On the job's worker. */
static void deliver(struct mail *mail, unsigned bits)
{
    struct job *job = CONTAINER_OF(mail, struct job, mail);
    const unsigned signals = bits & ~POOL_BITS;
    if (!(bits & MAIL_START)) {
        if (signals && job->ops->signal)
            job->ops->signal(job, signals);
    } else if (clock_now() >= job->deadline) {
        leave_worker(job, JOB_EXPIRED);
    } else if (bits & MAIL_CANCELLED) {
        leave_worker(job, JOB_WITHDRAWN);
    } else {
        if (signals) /* starting may end the job, so they wait for a delivery of their own */
            mail_post(job->worker->loop, mail, signals);
        job->ops->start(job, job->worker->loop);
    }
}

static void signal_locked(struct job *job, unsigned bits)
{
    if (job->state == STATE_OUTSIDE || job->state == STATE_QUEUED)
        return;
    job->was_signalled = true;
    mail_post(job->worker->loop, &job->mail, bits);
}

enum admission pool_submit(struct pool *pool, struct job *job)
{
    job->pool = pool;
    job->was_signalled = job->is_leaked = false;
    job->mail = (struct mail){.name = "starting or signalling a job", .deliver = deliver};

    const nanos now = lock(pool);
    const enum admission admission = gate_submit(&pool->gate, job, now);
    unlock(pool);
    return admission;
}

bool pool_cancel(struct job *job, enum job_result why, unsigned bits)
{
    struct pool *pool = job->pool;
    const nanos now = lock(pool);
    const bool was_queued = gate_cancel(&pool->gate, job, why, now);
    signal_locked(job, bits | MAIL_CANCELLED);
    unlock(pool);
    return was_queued;
}

bool pool_client_left(struct job *job)
{
    struct pool *pool = job->pool;
    const nanos now = lock(pool);
    const bool was_queued = gate_give_up(&pool->gate, job, RESULT_ABANDONED, now);
    unlock(pool);
    return was_queued;
}

void pool_signal(struct job *job, unsigned bits)
{
    struct pool *pool = job->pool;
    pthread_mutex_lock(&pool->lock);
    signal_locked(job, bits);
    pthread_mutex_unlock(&pool->lock);
}

void pool_count_expired(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->expired++;
    pthread_mutex_unlock(&pool->lock);
}

void job_report(struct job *job, enum job_result result)
{
    if (atomic_load_explicit(&job->reported_at, memory_order_relaxed))
        return;
    job->result = result;
    atomic_store_explicit(&job->reported_at, clock_now(), memory_order_release);
}

void job_await_client(struct job *job)
{
    job_report(job, RESULT_UNKNOWN);
}

void job_sent(struct job *job)
{
    job->sent_at = loop_now();
}

void job_become_stream(struct job *job)
{
    struct pool *pool = job->pool;
    const nanos now = lock(pool);
    if (job->state == STATE_IN_SLOT) {
        job->state = STATE_AWAITING_STREAM;
        list_append(&pool->awaiting_streams, &job->in_line);
        advance(pool, now);
    }
    unlock(pool);
}

void job_finish(struct job *job, enum job_result result)
{
    job_report(job, result);
    leave_worker(job, JOB_FINISHED);
}

/* Brings the crew up to `threads`, one at a time so that requests get the lock in between. */
static void start_threads(struct pool *pool)
{
    for (bool grew = true; grew;) {
        const nanos now = lock(pool);
        grew = pool->crew.count < pool->settings.threads && crew_grow(&pool->crew, now);
        advance(pool, now);
        unlock(pool);
    }
}

void pool_configure(struct pool *pool, const struct pool_settings *settings)
{
    const nanos now = lock(pool);
    pool->settings = *settings;
    pool->settings.name = pool->name;
    gate_apply_settings(&pool->gate, now);
    crew_apply_settings(&pool->crew);
    unlock(pool);
    start_threads(pool);
}

struct pool *pool_create(const struct pool_settings *settings)
{
    static const struct gate_ops ops = {.has_worker = has_worker, .start = give_to_worker};
    struct pool *pool = xcalloc(1, sizeof *pool);
    pthread_mutex_init(&pool->lock, NULL);
    pool->name = xstrdup(settings->name);
    list_init(&pool->awaiting_streams);
    gate_init(&pool->gate, &ops, &pool->settings, clock_now());
    crew_init(&pool->crew, &pool->lock, &pool->settings, GATE_TICK, tick);
    pool_configure(pool, settings);
    return pool;
}

void pool_destroy(struct pool *pool)
{
    crew_destroy(&pool->crew);
    gate_destroy(&pool->gate);
    pthread_mutex_destroy(&pool->lock);
    free(pool->name);
    free(pool);
}

static void report_leaks(struct pool *pool, struct list *holders, nanos now)
{
    LIST_FOR_EACH (link, holders) {
        struct job *job = CONTAINER_OF(link, struct job, link);
        const bool ignores_cancel =
            job->cancelled_at && now - job->cancelled_at > LEAK_AFTER_CANCEL;
        const bool is_overdue = !job->reported_at && now - job->deadline > LEAK_AFTER_DEADLINE;
        if (job->is_leaked || !(ignores_cancel || is_overdue))
            continue;
        job->is_leaked = true;
        pool->leaked++;
        log_warning("pool %s: leak: request %.*s still holds a slot on %s, long after %s",
                    pool->name, SLICE_ARG(job->label), loop_name(job->worker->loop),
                    ignores_cancel ? "it was cancelled" : "its deadline");
    }
}

void pool_maintain(struct pool *pool, nanos now)
{
    crew_join_departed(&pool->crew);
    start_threads(pool);
    pthread_mutex_lock(&pool->lock);
    pool->gate.limiter.wall_offset = clock_wall() - clock_now();
    report_leaks(pool, &pool->gate.running, now);
    report_leaks(pool, &pool->gate.stragglers, now);
    pthread_mutex_unlock(&pool->lock);
}

void pool_stats(struct pool *pool, struct pool_stats *stats)
{
    pthread_mutex_lock(&pool->lock);
    gate_stats(&pool->gate, stats);
    stats->threads = pool->crew.count;
    stats->streams = pool->streams;
    stats->expired = pool->expired;
    stats->leaked = pool->leaked;
    pthread_mutex_unlock(&pool->lock);
}
