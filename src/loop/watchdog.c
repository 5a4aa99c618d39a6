/* Times each turn of each loop, from its first callback to its next wait for events.
 * `registry_lock` guards the list of loops. Their figures are atomic, and need no lock. */
#include "internal.h"

#define LOAD(figure) atomic_load_explicit(&(figure), memory_order_relaxed)
#define STORE(figure, value) atomic_store_explicit(&(figure), value, memory_order_relaxed)

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list registry = {{&registry.ends, &registry.ends}};

static _Thread_local nanos callback_time; /* 0 until this callback asks */

void watchdog_register(struct loop *loop)
{
    loop->activity = loop->longest_activity = "starting";
    pthread_mutex_lock(&registry_lock);
    list_append(&registry, &loop->in_registry);
    pthread_mutex_unlock(&registry_lock);
}

void watchdog_unregister(struct loop *loop)
{
    pthread_mutex_lock(&registry_lock);
    link_remove(&loop->in_registry);
    pthread_mutex_unlock(&registry_lock);
}

nanos loop_now(void)
{
    if (!callback_time || !running_loop)
        callback_time = clock_now();
    return callback_time;
}

void loop_enter(struct loop *loop, const char *activity)
{
    callback_time = 0;
    STORE(loop->activity, activity);
    if (LOAD(loop->turn_began) == 0)
        STORE(loop->turn_began, loop_now());
}

void loop_end_turn(struct loop *loop)
{
    const nanos began = LOAD(loop->turn_began);
    if (began == 0)
        return;
    STORE(loop->turn_began, 0);
    const nanos took = clock_now() - began;
    if (took > LOAD(loop->longest_turn)) {
        STORE(loop->longest_activity, LOAD(loop->activity));
        STORE(loop->longest_turn, took);
    }
}

void loops_measure_lag(void (*visit)(const struct loop_lag *, void *), void *context)
{
    pthread_mutex_lock(&registry_lock);
    const nanos now = clock_now();
    LIST_FOR_EACH (link, &registry) {
        struct loop *loop = CONTAINER_OF(link, struct loop, in_registry);
        const nanos began = LOAD(loop->turn_began);
        const struct loop_lag lag = {
            .name = loop->name,
            .activity = LOAD(loop->activity),
            .busy_for = began ? MAX(now - began, 0) : 0,
            .longest_turn = atomic_exchange(&loop->longest_turn, 0),
            .longest_activity = LOAD(loop->longest_activity),
        };
        visit(&lag, context);
    }
    pthread_mutex_unlock(&registry_lock);
}
