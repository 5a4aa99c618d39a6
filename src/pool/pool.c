/* Jobs, from submission to `done`.
 *
 * `lock` guards the whole pool, and the pool's own part of each job in it. A mailbox's lock may be
 * taken inside it, and no callback runs under it. */
#include "crew.h"

#include "linkd/base/log.h"

#include <stdlib.h>

#define LEAK_AFTER_CANCEL (5 * SECOND)
#define LEAK_AFTER_DEADLINE (30 * SECOND)

enum { MAIL_START = 1, MAIL_CANCELLED = 2, POOL_BITS = JOB_SIGNAL(0) - 1 };

struct pool {
    pthread_mutex_t lock;
    struct pool_settings settings;
    char *name;
    struct crew crew;
    struct list queue, in_slots, awaiting_streams;
    struct pool_stats stats;
    struct list ended;
};

static struct job *job_of(struct link *link)
{
    return link ? CONTAINER_OF(link, struct job, link) : NULL;
}

static void unlock(struct pool *pool)
{
    struct list ended;
    list_init(&ended);
    LIST_FOR_EACH (link, &pool->ended) {
        link_remove(link);
        list_append(&ended, link);
    }
    pthread_mutex_unlock(&pool->lock);
    LIST_FOR_EACH (link, &ended) {
        link_remove(link);
        job_of(link)->ops->done(job_of(link), job_of(link)->end);
    }
}

static void end(struct pool *pool, struct job *job, enum job_end how)
{
    job->state = STATE_OUTSIDE;
    job->end = how;
    list_append(&pool->ended, &job->link);
}

static void dequeue(struct pool *pool, struct job *job)
{
    link_remove(&job->link);
    pool->stats.queue--;
}

static void end_queued(struct pool *pool, struct job *job, enum job_end how)
{
    dequeue(pool, job);
    *(how == JOB_DROPPED ? &pool->stats.rejected : &pool->stats.completed) += 1;
    end(pool, job, how);
}

static struct worker *find_worker(struct pool *pool, nanos now)
{
    const bool may_grow =
        pool->settings.growth == GROWTH_EAGER || pool->stats.queue > pool->settings.queue;
    struct worker *worker;
    while (!(worker = crew_choose(&pool->crew)))
        if ((!may_grow && pool->crew.count > 0) || !crew_grow(&pool->crew, now))
            break;
    return worker;
}

static void dispatch(struct pool *pool, nanos now)
{
    struct job *job;
    struct worker *worker;
    while (pool->stats.active < pool->stats.limit && (job = job_of(list_first(&pool->queue))) &&
           (worker = find_worker(pool, now))) {
        if (job->deadline <= now) {
            end_queued(pool, job, JOB_EXPIRED);
            continue;
        }
        dequeue(pool, job);
        pool->stats.active++;
        histogram_record(&pool->stats.queue_wait, MAX(now - job->submitted_at, 0));
        job->state = STATE_IN_SLOT;
        job->started_at = now;
        job->worker = worker;
        list_append(&pool->in_slots, &job->link);
        worker_take_job(worker);
        mail_post(worker->loop, &job->mail, MAIL_START);
    }
}

static void free_slot(struct pool *pool, struct job *job, nanos now)
{
    link_remove(&job->link);
    pool->stats.active--;
    pool->stats.completed++;
    worker_free_slot(job->worker, now);
}

static void admit_streams(struct pool *pool, nanos now)
{
    struct job *job;
    while (pool->stats.streams < pool->settings.max_streams &&
           (job = job_of(list_first(&pool->awaiting_streams)))) {
        free_slot(pool, job, now);
        job->state = STATE_STREAM;
        pool->stats.streams++;
    }
}

/* On the job's worker. */
static void leave_worker(struct job *job, enum job_end how)
{
    struct pool *pool = job->pool;
    const nanos now = clock_now();
    pthread_mutex_lock(&pool->lock);
    if (job->state == STATE_STREAM)
        pool->stats.streams--;
    else
        free_slot(pool, job, now);
    if (job->was_signalled)
        mail_withdraw(job->worker->loop, &job->mail);
    worker_end_job(job->worker);
    end(pool, job, how);
    admit_streams(pool, now);
    dispatch(pool, now);
    unlock(pool);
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
        job->ops->start(job, job->worker->loop, job->worker->state);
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
    const nanos now = clock_now();
    job->pool = pool;
    job->started_at = job->cancelled_at = 0;
    atomic_store_explicit(&job->reported_at, 0, memory_order_relaxed);
    job->was_signalled = job->is_leaked = false;
    job->mail = (struct mail){.name = "starting or signalling a job", .deliver = deliver};

    enum admission admission = ADMIT_ACCEPTED;
    pthread_mutex_lock(&pool->lock);
    const uint64_t room = MAX(pool->settings.queue, pool->stats.queue);
    pool->stats.submitted++;
    pool->stats.queue++;
    job->state = STATE_QUEUED;
    list_append(&pool->queue, &job->link);
    if (job->deadline <= now)
        end_queued(pool, job, JOB_EXPIRED);
    dispatch(pool, now);
    if (pool->stats.queue > room) {
        if (pool->settings.when_full == WHEN_FULL_DROP_OLDEST && room > 0) {
            end_queued(pool, job_of(list_first(&pool->queue)), JOB_DROPPED);
        } else {
            dequeue(pool, job);
            job->state = STATE_OUTSIDE;
            pool->stats.rejected++;
            admission = ADMIT_FULL;
        }
    }
    unlock(pool);
    return admission;
}

bool pool_cancel(struct job *job, enum job_result why, unsigned bits)
{
    struct pool *pool = job->pool;
    const nanos now = clock_now();
    pthread_mutex_lock(&pool->lock);
    const bool is_queued = job->state == STATE_QUEUED;
    if (is_queued) {
        end_queued(pool, job, JOB_WITHDRAWN);
    } else if (!job->cancelled_at) {
        job->cancelled_at = now;
        job->cancelled_for = why;
    }
    signal_locked(job, bits | MAIL_CANCELLED);
    unlock(pool);
    return is_queued;
}

bool pool_client_left(struct job *job)
{
    struct pool *pool = job->pool;
    pthread_mutex_lock(&pool->lock);
    const bool is_queued = job->state == STATE_QUEUED;
    if (is_queued)
        end_queued(pool, job, JOB_WITHDRAWN);
    unlock(pool);
    return is_queued;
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
    pool->stats.expired++;
    pthread_mutex_unlock(&pool->lock);
}

void job_report(struct job *job, enum job_result result)
{
    if (atomic_load_explicit(&job->reported_at, memory_order_relaxed))
        return;
    job->result = result;
    atomic_store_explicit(&job->reported_at, clock_now(), memory_order_release);
}

void job_become_stream(struct job *job)
{
    struct pool *pool = job->pool;
    const nanos now = clock_now();
    pthread_mutex_lock(&pool->lock);
    if (job->state == STATE_IN_SLOT) {
        job->state = STATE_AWAITING_STREAM;
        link_remove(&job->link);
        list_append(&pool->awaiting_streams, &job->link);
        admit_streams(pool, now);
        dispatch(pool, now);
    }
    unlock(pool);
}

void job_finish(struct job *job, enum job_result result)
{
    job_report(job, result);
    leave_worker(job, JOB_FINISHED);
}

/* Threads are started one at a time, so that requests get the lock in between. */
static void start_threads(struct pool *pool)
{
    for (bool grew = true; grew;) {
        const nanos now = clock_now();
        pthread_mutex_lock(&pool->lock);
        grew = pool->crew.count < pool->settings.threads && crew_grow(&pool->crew, now);
        if (!grew)
            dispatch(pool, now);
        unlock(pool);
    }
}

void pool_configure(struct pool *pool, const struct pool_settings *settings)
{
    pthread_mutex_lock(&pool->lock);
    pool->settings = *settings;
    pool->settings.name = pool->name;
    pool->stats.max_queue = settings->queue;
    pool->stats.limit = pool->stats.max_limit = MIN(
        settings->max_in_flight, (uint64_t)settings->max_threads * settings->requests_per_thread);
    crew_apply_settings(&pool->crew);
    admit_streams(pool, clock_now());
    unlock(pool);
    start_threads(pool);
}

struct pool *pool_create(const struct pool_settings *settings, struct pool_hooks hooks)
{
    struct pool *pool = xcalloc(1, sizeof *pool);
    pthread_mutex_init(&pool->lock, NULL);
    pool->name = xstrdup(settings->name);
    pool->stats.limit_reason = "configured";
    list_init(&pool->queue);
    list_init(&pool->in_slots);
    list_init(&pool->awaiting_streams);
    list_init(&pool->ended);
    crew_init(&pool->crew, &pool->lock, &pool->settings, hooks);
    pool_configure(pool, settings);
    return pool;
}

void pool_destroy(struct pool *pool)
{
    crew_destroy(&pool->crew);
    pthread_mutex_destroy(&pool->lock);
    free(pool->name);
    free(pool);
}

static void report_leaks(struct pool *pool, struct list *holders, nanos now)
{
    LIST_FOR_EACH (link, holders) {
        struct job *job = job_of(link);
        const bool ignores_cancel =
            job->cancelled_at && now - job->cancelled_at > LEAK_AFTER_CANCEL;
        const bool is_overdue = !job->reported_at && now - job->deadline > LEAK_AFTER_DEADLINE;
        if (job->is_leaked || !(ignores_cancel || is_overdue))
            continue;
        job->is_leaked = true;
        pool->stats.leaked++;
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
    report_leaks(pool, &pool->in_slots, now);
    report_leaks(pool, &pool->awaiting_streams, now);
    unlock(pool);
}

void pool_stats(struct pool *pool, struct pool_stats *stats)
{
    pthread_mutex_lock(&pool->lock);
    *stats = pool->stats;
    stats->threads = pool->crew.count;
    pthread_mutex_unlock(&pool->lock);
}
