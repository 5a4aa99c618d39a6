/* A worker is serving, then retiring, then departed; until it departs, it can be revived.
 * workers.h says what the lock guards. */
#include "workers.h"

#include "linkd/base/log.h"
#include "linkd/config/demand.h"

#include <stdio.h>
#include <stdlib.h>

/* Workers whose loads differ by less than this count as equal, and the lowest number wins. So a
 * light load stays with one thread, which is awake and has warm connections. */
#define LOAD_STEP 16

#define RETRY_AFTER_FAILURE (SECOND / 2)
#define SHORTEST_IDLE_CHECK (20 * MILLISECOND)

enum { COMMAND_CHECK_IDLE = 1, COMMAND_STOP = 2 };

static atomic_uint workers_in_process; /* of every pool, until they are joined */

static unsigned most_workers(const struct workers *workers)
{
    return workers->settings->threads ? MIN(workers->settings->max_threads, MAX_WORKERS) : 0;
}

static void update_availability(struct worker *worker)
{
    struct workers *workers = worker->workers;
    if (worker->is_retiring || worker->slots >= workers->settings->requests_per_thread)
        heap_remove(&workers->available, &worker->in_available);
    else
        heap_put(&workers->available, &worker->in_available,
                 (int64_t)(worker->jobs / LOAD_STEP) * MAX_WORKERS + worker->number);
}

static void depart_if_finished(struct worker *worker)
{
    if (!worker->is_retiring || worker->jobs > 0)
        return;
    worker->workers->numbered[worker->number] = NULL;
    link_remove(&worker->link);
    list_append(&worker->workers->departed, &worker->link);
    mail_post(worker->loop, &worker->commands, COMMAND_STOP);
}

static void retire(struct worker *worker)
{
    worker->is_retiring = true;
    worker->workers->count--;
    list_append(&worker->workers->retiring, &worker->link);
    update_availability(worker);
    depart_if_finished(worker);
}

static void retire_down_to(struct workers *workers, unsigned count)
{
    for (unsigned number = MAX_WORKERS; workers->count > count; number--) {
        struct worker *worker = workers->numbered[number];
        if (worker && !worker->is_retiring)
            retire(worker);
    }
}

/* On the worker. It looks now and then, so that a job has no timer to move. */
static void check_idle(struct timer *timer)
{
    struct worker *worker = CONTAINER_OF(timer, struct worker, idle_timer);
    struct workers *workers = worker->workers;
    const nanos now = clock_now();

    pthread_mutex_lock(workers->lock);
    const nanos allowed = workers->settings->thread_idle;
    nanos due = (worker->slots > 0 ? now : worker->idle_since) + allowed;
    if (due <= now) {
        if (worker->slots == 0 && !worker->is_retiring &&
            workers->count > workers->settings->threads)
            retire(worker);
        due = now + allowed;
    }
    pthread_mutex_unlock(workers->lock);
    timer_set(timer, MAX(due, now + SHORTEST_IDLE_CHECK));
}

/* On the worker. */
static void handle_command(struct mail *mail, unsigned commands)
{
    struct worker *worker = CONTAINER_OF(mail, struct worker, commands);
    if (commands & COMMAND_CHECK_IDLE)
        check_idle(&worker->idle_timer);
    if (commands & COMMAND_STOP) {
        timer_cancel(&worker->idle_timer);
        loop_stop(worker->loop);
    }
}

static struct loop *start_thread(const char *pool, unsigned number, struct error *error)
{
    char name[64];
    snprintf(name, sizeof name, "%.50s-%u", pool, number);
    struct loop *loop = workers_in_process < demand_most_workers() ? loop_create(name) : NULL;
    if (loop && loop_spawn(loop))
        return loop;

    error_set(error, "cannot start thread %s: out of %s", name,
              loop ? "threads or memory" : "descriptors");
    if (loop)
        loop_destroy(loop);
    return NULL;
}

/* The new worker is among the retiring. */
static bool spawn(struct workers *workers, const char *pool, struct error *error)
{
    if (!workers->numbered)
        workers->numbered = xcalloc(MAX_WORKERS + 1, sizeof(struct worker *));
    unsigned number = 1;
    while (workers->numbered[number])
        number++;
    struct loop *loop = start_thread(pool, number, error);
    if (!loop)
        return false;

    struct worker *worker = xcalloc(1, sizeof *worker);
    worker->workers = workers;
    worker->loop = loop;
    worker->number = number;
    worker->commands =
        (struct mail){.name = "starting or stopping a worker", .deliver = handle_command};
    timer_init(&worker->idle_timer, loop, "checking for idleness", check_idle);
    workers->numbered[number] = worker;
    workers_in_process++;
    mail_post(loop, &worker->commands, COMMAND_CHECK_IDLE);
    worker->is_retiring = true;
    list_append(&workers->retiring, &worker->link);
    return true;
}

bool workers_reserve(struct workers *workers, const char *pool, unsigned count, struct error *error)
{
    for (;;) { /* one at a time, so that requests get the lock in between */
        pthread_mutex_lock(workers->lock);
        unsigned running = workers->count;
        LIST_FOR_EACH (link, &workers->retiring)
            running++;
        const bool has_spawned = running < count && spawn(workers, pool, error);
        pthread_mutex_unlock(workers->lock);
        if (!has_spawned)
            return running >= count;
    }
}

static bool has_spare(struct workers *workers, nanos now)
{
    struct error error;
    if (list_is_empty(&workers->retiring) && now >= workers->failed_until &&
        !spawn(workers, workers->settings->name, &error)) {
        log_limited(LEVEL_WARNING, "%s; requests wait for the others", error.text);
        workers->failed_until = now + RETRY_AFTER_FAILURE;
    }
    return !list_is_empty(&workers->retiring);
}

bool workers_grow(struct workers *workers, nanos now)
{
    if (workers->count >= most_workers(workers) || !has_spare(workers, now))
        return false;
    struct worker *worker = CONTAINER_OF(list_first(&workers->retiring), struct worker, link);
    link_remove(&worker->link);
    worker->is_retiring = false;
    worker->idle_since = now;
    workers->count++;
    update_availability(worker);
    return true;
}

struct worker *workers_choose(const struct workers *workers)
{
    struct heap_node *best = heap_first(&workers->available);
    return best ? CONTAINER_OF(best, struct worker, in_available) : NULL;
}

void worker_take_job(struct worker *worker)
{
    worker->slots++;
    worker->jobs++;
    update_availability(worker);
}

void worker_free_slot(struct worker *worker, nanos now)
{
    worker->slots--;
    worker->idle_since = now;
    update_availability(worker);
}

void worker_end_job(struct worker *worker)
{
    worker->jobs--;
    update_availability(worker);
    depart_if_finished(worker);
}

void workers_apply_settings(struct workers *workers)
{
    retire_down_to(workers, most_workers(workers));
    for (unsigned number = 1; workers->numbered && number <= MAX_WORKERS; number++) {
        struct worker *worker = workers->numbered[number];
        if (worker) {
            update_availability(worker);
            mail_post(worker->loop, &worker->commands, COMMAND_CHECK_IDLE);
        }
    }
}

void workers_join_departed(struct workers *workers)
{
    pthread_mutex_lock(workers->lock);
    LIST_FOR_EACH (link, &workers->retiring)
        depart_if_finished(CONTAINER_OF(link, struct worker, link));
    pthread_mutex_unlock(workers->lock);

    for (;;) {
        pthread_mutex_lock(workers->lock);
        struct link *link = list_first(&workers->departed);
        if (link)
            link_remove(link);
        pthread_mutex_unlock(workers->lock);
        if (!link)
            return;

        struct worker *worker = CONTAINER_OF(link, struct worker, link);
        loop_stop(worker->loop); /* it stops itself, but our own loop may owe it a wake-up */
        loop_join(worker->loop);
        loop_destroy(worker->loop);
        free(worker);
        workers_in_process--;
    }
}

void workers_init(struct workers *workers, pthread_mutex_t *lock,
                  const struct pool_settings *settings)
{
    *workers = (struct workers){
        .lock = lock,
        .settings = settings,
    };
    list_init(&workers->retiring);
    list_init(&workers->departed);
}

void workers_destroy(struct workers *workers)
{
    pthread_mutex_lock(workers->lock);
    retire_down_to(workers, 0);
    pthread_mutex_unlock(workers->lock);
    workers_join_departed(workers);
    ASSERT(list_is_empty(&workers->retiring));
    free(workers->numbered);
    heap_free(&workers->available);
}
