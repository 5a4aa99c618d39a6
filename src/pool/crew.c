/* A worker is serving, then retiring, then departed; until it departs, it can be revived.
 * crew.h says what the lock guards. */
#include "crew.h"

#include "linkd/base/log.h"
#include "linkd/config/demand.h"

#include <stdio.h>
#include <stdlib.h>

/* Workers whose loads differ by less than this count as equal, and the lowest number wins. So a
 * light load stays with one thread, which is awake and has warm connections. */
#define LOAD_STEP 16

#define RETRY_AFTER_FAILURE (SECOND / 2)
#define SHORTEST_IDLE_CHECK (20 * MILLISECOND)

enum { ORDER_CHECK_IDLE = 2, ORDER_TICK = 4, ORDER_STOP = 8 };

static atomic_uint workers_in_process; /* of every pool, until they are joined */

static void update_availability(struct worker *worker)
{
    struct crew *crew = worker->crew;
    if (worker->is_retiring || worker->slots >= crew->settings->requests_per_thread)
        heap_remove(&crew->available, &worker->in_available);
    else
        heap_put(&crew->available, &worker->in_available,
                 (int64_t)(worker->jobs / LOAD_STEP) * MAX_WORKERS + worker->number);
}

static void depart_if_finished(struct worker *worker)
{
    if (!worker->is_retiring || worker->jobs > 0)
        return;
    worker->crew->numbered[worker->number] = NULL;
    if (worker->crew->timekeeper == worker)
        worker->crew->timekeeper = NULL;
    link_remove(&worker->link);
    list_append(&worker->crew->departed, &worker->link);
    mail_post(worker->loop, &worker->orders, ORDER_STOP);
}

static void retire(struct worker *worker)
{
    worker->is_retiring = true;
    worker->crew->count--;
    list_append(&worker->crew->retiring, &worker->link);
    update_availability(worker);
    depart_if_finished(worker);
}

static void retire_down_to(struct crew *crew, unsigned count)
{
    for (unsigned number = MAX_WORKERS; crew->count > count; number--) {
        struct worker *worker = crew->numbered[number];
        if (worker && !worker->is_retiring)
            retire(worker);
    }
}

/* On the worker. It looks now and then, so that a job has no timer to move. */
static void check_idle(struct timer *timer)
{
    struct worker *worker = CONTAINER_OF(timer, struct worker, idle_timer);
    struct crew *crew = worker->crew;
    const nanos now = clock_now();

    pthread_mutex_lock(crew->lock);
    const nanos allowed = crew->settings->thread_idle;
    nanos due = (worker->slots > 0 ? now : worker->idle_since) + allowed;
    if (due <= now) {
        if (worker->slots == 0 && !worker->is_retiring && crew->count > crew->settings->threads)
            retire(worker);
        due = now + allowed;
    }
    pthread_mutex_unlock(crew->lock);
    timer_set(timer, MAX(due, now + SHORTEST_IDLE_CHECK));
}

/* On the worker. */
static void on_tick(struct timer *timer)
{
    struct crew *crew = CONTAINER_OF(timer, struct worker, tick_timer)->crew;
    pthread_mutex_lock(crew->lock);
    crew->timekeeper = NULL;
    pthread_mutex_unlock(crew->lock);
    crew->tick(crew);
}

void crew_keep_ticking(struct crew *crew)
{
    if (crew->timekeeper || crew->count == 0)
        return;
    for (unsigned number = 1; !crew->timekeeper; number++)
        crew->timekeeper = crew->numbered[number];
    mail_post(crew->timekeeper->loop, &crew->timekeeper->orders, ORDER_TICK);
}

/* On the worker. */
static void obey(struct mail *mail, unsigned orders)
{
    struct worker *worker = CONTAINER_OF(mail, struct worker, orders);
    if (orders & ORDER_CHECK_IDLE)
        check_idle(&worker->idle_timer);
    if (orders & ORDER_TICK)
        timer_set(&worker->tick_timer, clock_now() + worker->crew->tick_interval);
    if (orders & ORDER_STOP) {
        timer_cancel(&worker->tick_timer);
        timer_cancel(&worker->idle_timer);
        loop_stop(worker->loop);
    }
}

static struct loop *start_thread(const struct crew *crew, unsigned number)
{
    char name[64];
    snprintf(name, sizeof name, "%.50s-%u", crew->settings->name, number);
    const bool fits = crew->count == 0 || workers_in_process < demand_most_workers();
    struct loop *loop = fits ? loop_create(name) : NULL;
    if (loop && loop_spawn(loop))
        return loop;

    log_limited(LEVEL_WARNING, "cannot start thread %s: out of %s; requests wait for the others",
                name, loop ? "threads or memory" : "descriptors");
    if (loop)
        loop_destroy(loop);
    return NULL;
}

static struct worker *hire(struct crew *crew, nanos now)
{
    if (now < crew->failed_until)
        return NULL;
    unsigned number = 1;
    while (crew->numbered[number])
        number++;
    struct loop *loop = start_thread(crew, number);
    if (!loop) {
        crew->failed_until = now + RETRY_AFTER_FAILURE;
        return NULL;
    }

    struct worker *worker = xcalloc(1, sizeof *worker);
    worker->crew = crew;
    worker->loop = loop;
    worker->number = number;
    worker->orders = (struct mail){.name = "starting or stopping a worker", .deliver = obey};
    timer_init(&worker->idle_timer, loop, "checking for idleness", check_idle);
    timer_init(&worker->tick_timer, loop, "shedding", on_tick);
    crew->numbered[number] = worker;
    workers_in_process++;
    mail_post(loop, &worker->orders, ORDER_CHECK_IDLE);
    return worker;
}

bool crew_grow(struct crew *crew, nanos now)
{
    if (crew->count >= MIN(crew->settings->max_threads, MAX_WORKERS))
        return false;
    struct link *retiring = list_last(&crew->retiring);
    struct worker *worker =
        retiring ? CONTAINER_OF(retiring, struct worker, link) : hire(crew, now);
    if (!worker)
        return false;

    link_remove(&worker->link);
    worker->is_retiring = false;
    worker->idle_since = now;
    crew->count++;
    update_availability(worker);
    return true;
}

struct worker *crew_choose(const struct crew *crew)
{
    struct heap_node *best = heap_first(&crew->available);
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

void crew_apply_settings(struct crew *crew)
{
    retire_down_to(crew, crew->settings->max_threads);
    for (unsigned number = 1; number <= MAX_WORKERS; number++) {
        struct worker *worker = crew->numbered[number];
        if (worker) {
            update_availability(worker);
            mail_post(worker->loop, &worker->orders, ORDER_CHECK_IDLE);
        }
    }
}

void crew_join_departed(struct crew *crew)
{
    for (;;) {
        pthread_mutex_lock(crew->lock);
        struct link *link = list_first(&crew->departed);
        if (link)
            link_remove(link);
        pthread_mutex_unlock(crew->lock);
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

void crew_init(struct crew *crew, pthread_mutex_t *lock, const struct pool_settings *settings,
               nanos tick_interval, void (*tick)(struct crew *))
{
    *crew = (struct crew){
        .lock = lock,
        .settings = settings,
        .tick_interval = tick_interval,
        .tick = tick,
    };
    list_init(&crew->retiring);
    list_init(&crew->departed);
}

void crew_destroy(struct crew *crew)
{
    pthread_mutex_lock(crew->lock);
    retire_down_to(crew, 0);
    ASSERT(list_is_empty(&crew->retiring));
    pthread_mutex_unlock(crew->lock);
    crew_join_departed(crew);
    heap_free(&crew->available);
}
