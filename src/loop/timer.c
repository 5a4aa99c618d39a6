/* Timers wait in the loop's own heap, behind one libevent event for the earliest. Nearly all are
 * cancelled or moved before they are due, and that takes neither a lock nor a clock. */
#include "internal.h"

static void arm(struct timers *timers, nanos when)
{
    const struct timeval delay = nanos_to_timeval(MAX(when - clock_now(), 0) + MICROSECOND);
    timers->armed_for = when;
    event_add(&timers->alarm, &delay);
}

/* A timer's place in the heap may be earlier than it is due, since moving it later leaves it. */
static void on_alarm(evutil_socket_t fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct loop *loop = argument;
    struct timers *timers = &loop->timers;
    const nanos now = clock_now();

    /* Bounded, so that one which sets itself for the past cannot keep the turn. */
    for (size_t left = timers->heap.count; left > 0; left--) {
        struct heap_node *first = heap_first(&timers->heap);
        if (!first || first->key > now)
            break;
        struct timer *timer = CONTAINER_OF(first, struct timer, node);
        if (timer->due > now && timer->due != NEVER) {
            heap_put(&timers->heap, first, timer->due);
            continue;
        }
        const bool is_due = timer->due != NEVER;
        timer_cancel(timer);
        if (is_due) {
            loop_enter(loop, timer->name);
            timer->fire(timer);
        }
    }
    timers->armed_for = NEVER;
    if (heap_first(&timers->heap))
        arm(timers, heap_first(&timers->heap)->key);
}

void timers_init(struct loop *loop)
{
    loop->timers.armed_for = NEVER;
    event_assign(&loop->timers.alarm, loop->base, -1, 0, on_alarm, loop);
}

void timers_destroy(struct loop *loop)
{
    event_del(&loop->timers.alarm);
    heap_free(&loop->timers.heap);
}

void timer_init(struct timer *timer, struct loop *loop, const char *name,
                void (*fire)(struct timer *))
{
    *timer = (struct timer){.loop = loop, .due = NEVER, .name = name, .fire = fire};
}

void timer_set(struct timer *timer, nanos when)
{
    timer->due = MIN(when, NEVER);
    if (timer->due >= (timer->node.place ? timer->node.key : NEVER))
        return;
    struct timers *timers = &timer->loop->timers;
    heap_put(&timers->heap, &timer->node, when);
    if (when < timers->armed_for)
        arm(timers, when);
}

void timer_cancel(struct timer *timer)
{
    if (timer->node.place)
        heap_remove(&timer->loop->timers.heap, &timer->node);
    timer->due = NEVER;
}
