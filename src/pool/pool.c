/* A pool's lock, settings and figures. internal.h says what the lock guards. */
#include "internal.h"

#include "linkd/base/log.h"

#include <stdlib.h>

/* Admission holds requests back for moments as it tries a limit, and that is not yet overload. */
#define BRIEF_HOLD (100 * MILLISECOND)

#define LEAK_AFTER_CANCEL (5 * SECOND)
#define LEAK_AFTER_DEADLINE (30 * SECOND)

/* The jobs that loops have granted by themselves. */
struct unlocked {
    uint64_t begun, ended;
};

static struct unlocked count_unlocked(const struct pool *pool)
{
    struct unlocked sum = {0};
    for (size_t i = 0; pool->stripes && i < STRIPES; i++) {
        sum.ended += pool->stripes[i].ended; /* first, so that no more have ended than begun */
        sum.begun += pool->stripes[i].begun;
    }
    return sum;
}

uint64_t pool_active(const struct pool *pool)
{
    const struct unlocked unlocked = count_unlocked(pool);
    return pool->active + unlocked.begun - unlocked.ended - pool->adopted;
}

uint64_t pool_slots(const struct pool *pool)
{
    const struct pool_settings *settings = &pool->settings;
    const uint64_t shares = (uint64_t)settings->max_threads * settings->requests_per_thread;
    return MIN(MIN(settings->max_in_flight, shares), POOL_MAX_SLOTS);
}

void pool_advance(struct pool *pool)
{
    while (pool->streams < pool->settings.max_streams && !list_is_empty(&pool->awaiting_streams)) {
        struct job *job = CONTAINER_OF(list_first(&pool->awaiting_streams), struct job, for_stream);
        job_free_slot(job);
        job->state = STATE_STREAM;
        pool->streams++;
    }
    if (pool->admission)
        admission_advance(pool->admission, pool->now);
}

/* The lock */

void pool_lock(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->threads_added = 0;
    pool->now = MAX(pool->now, loop_now());
}

static void set_open(struct pool *pool, bool is_open)
{
    if (is_open && !pool->stripes) {
        struct stripe *stripes = xaligned_alloc(alignof(struct stripe), STRIPES * sizeof *stripes);
        pool->stripes = memset(stripes, 0, STRIPES * sizeof *stripes);
    }
    if (pool->is_open != is_open) /* loops read its cache line all the time */
        pool->is_open = is_open;
}

static void follow_limiting(struct pool *pool)
{
    const struct admission *admission = pool->admission;
    const bool has_queue = admission && admission_waiting(admission) > 0;
    pool->queued_since = !has_queue ? NEVER : MIN(pool->queued_since, pool->now);
    const bool is_limiting = (admission && admission_is_shedding(admission)) ||
                             (has_queue && (!admission_is_holding(admission) ||
                                            pool->now - pool->queued_since > BRIEF_HOLD));
    if (pool->is_limiting != is_limiting)
        pool->is_limiting = is_limiting;
}

static void release(struct pool *pool)
{
    if (pool->admission)
        admission_destroy(pool->admission);
    pthread_mutex_destroy(&pool->lock);
    free(pool->stripes);
    free(pool->name);
    free(pool);
}

void pool_unlock(struct pool *pool)
{
    const struct pool_settings *settings = &pool->settings;
    const bool is_calm = !pool->admission || admission_is_calm(pool->admission);
    set_open(pool, is_calm && pool->admission && settings->threads == 0 &&
                       settings->max_in_flight == COUNT_AUTO);
    follow_limiting(pool);
    episode_follow(pool);

    struct loop *ticker =
        is_calm || pool->awaits_tick || pool->is_destroyed ? NULL : loop_current();
    pool->awaits_tick |= ticker != NULL;
    const bool is_forgotten =
        pool->is_destroyed && !pool->awaits_tick && pool->redeemed == count_unlocked(pool).begun;
    struct list ended;
    list_take_all(&ended, &pool->ended);
    pthread_mutex_unlock(&pool->lock);

    if (ticker)
        journal_tick(journal_of(ticker), pool);
    if (is_forgotten)
        release(pool);
    LIST_FOR_EACH (link, &ended) {
        struct job *job = CONTAINER_OF(link, struct job, link);
        link_remove(link);
        free(job->ticket);
        job->ops->done(job, job->end);
    }
}

/* For the control thread */

struct pool *pool_create(const char *name)
{
    struct pool *pool = xaligned_alloc(alignof(struct pool), sizeof *pool);
    *pool = (struct pool){.queued_since = NEVER, .name = xstrdup(name)};
    pthread_mutex_init(&pool->lock, NULL);
    list_init(&pool->in_slots);
    list_init(&pool->awaiting_streams);
    list_init(&pool->ended);
    workers_init(&pool->workers, &pool->lock, &pool->settings);
    return pool;
}

bool pool_prepare(struct pool *pool, const struct pool_settings *settings, struct error *error)
{
    struct error cause;
    return workers_reserve(&pool->workers, pool->name, settings->threads, &cause) ||
           error_set(error, "pool %s: %s; lower its threads, or raise the limit", pool->name,
                     cause.text);
}

void pool_configure(struct pool *pool, const struct pool_settings *settings)
{
    pool_lock(pool);
    pool->settings = *settings;
    pool->settings.name = pool->name;
    pool->admission_settings = (struct admission_settings){
        .is_adaptive = settings->adaptive,
        .most_waiting = settings->queue,
        .when_full = settings->when_full,
        .wall_offset = clock_wall() - clock_now(),
    };
    workers_apply_settings(&pool->workers);
    while (pool->workers.count < settings->threads && workers_grow(&pool->workers, pool->now))
        continue;
    pool_advance(pool);
    pool_unlock(pool);
}

void pool_destroy(struct pool *pool)
{
    workers_destroy(&pool->workers);
    pool_lock(pool);
    pool->is_destroyed = true;
    pool_unlock(pool);
}

static void report_leaks(struct pool *pool, nanos now)
{
    LIST_FOR_EACH (link, &pool->in_slots) {
        struct job *job = CONTAINER_OF(link, struct job, link);
        const bool ignores_cancel =
            job->cancelled_at && now - job->cancelled_at > LEAK_AFTER_CANCEL;
        const bool is_overdue = !job->has_reported && now - job->deadline > LEAK_AFTER_DEADLINE;
        if (job->is_leaked || !(ignores_cancel || is_overdue))
            continue;
        job->is_leaked = true;
        pool->leaked++;
        log_warning("pool %s: leak: request %.*s still holds a slot on %s, long after %s",
                    pool->name, SLICE_ARG(job->label),
                    loop_name(job->worker ? job->worker->loop : job->client_loop),
                    ignores_cancel ? "it was cancelled" : "its deadline");
    }
}

void pool_maintain(struct pool *pool, nanos now)
{
    workers_join_departed(&pool->workers);
    pool_lock(pool);
    pool->admission_settings.wall_offset = clock_wall() - clock_now();
    report_leaks(pool, now);
    pool_advance(pool);
    pool_unlock(pool);
}

/* Figures */

bool pool_is_limiting(const struct pool *pool)
{
    return pool->is_limiting;
}

void pool_count_expired(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->expired++;
    pthread_mutex_unlock(&pool->lock);
}

void pool_stats(struct pool *pool, struct pool_stats *stats)
{
    pthread_mutex_lock(&pool->lock);
    const struct unlocked unlocked = count_unlocked(pool);
    *stats = (struct pool_stats){
        .submitted = pool->submitted + unlocked.begun,
        .completed = pool->completed + unlocked.ended,
        .active = pool->active + unlocked.begun - unlocked.ended - pool->adopted,
        .rejected = pool->rejected,
        .expired = pool->expired,
        .shed = pool->shed,
        .queue = pool->admission ? admission_waiting(pool->admission) : 0,
        .streams = pool->streams,
        .threads = pool->workers.count,
        .max_limit = pool_slots(pool),
        .max_queue = MIN(pool->settings.queue, POOL_MAX_SLOTS),
        .leaked = pool->leaked,
        .queue_wait = pool->queue_wait,
    };
    stats->queue_wait.buckets[0] += unlocked.begun;
    stats->queue_wait.count += unlocked.begun;
    episode_explain(pool, stats);
    pthread_mutex_unlock(&pool->lock);
}
