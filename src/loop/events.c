/* Timers and watches: libevent's events, with the calls that would change nothing left out. */
#include "internal.h"

static void arm(struct timer *timer, nanos now)
{
    const struct timeval delay = nanos_to_timeval(MAX(timer->due - now, 0) + MICROSECOND);
    timer->armed_for = timer->due;
    event_add(&timer->event, &delay);
}

/* The event may be early: the timer was moved later, or libevent's coarse clock ran ahead. */
static void on_timer(evutil_socket_t fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct timer *timer = argument;
    timer->armed_for = NEVER;
    if (timer->due == NEVER)
        return;

    const nanos now = clock_now();
    if (now < timer->due) {
        arm(timer, now);
        return;
    }
    timer->due = NEVER;
    pulse_enter(timer->loop, timer->name);
    timer->fire(timer);
}

void timer_init(struct timer *timer, struct loop *loop, const char *name,
                void (*fire)(struct timer *))
{
    event_assign(&timer->event, loop->base, -1, 0, on_timer, timer);
    timer->loop = loop;
    timer->due = timer->armed_for = NEVER;
    timer->name = name;
    timer->fire = fire;
}

void timer_set(struct timer *timer, nanos when)
{
    timer->due = MIN(when, NEVER);
    if (timer->due < timer->armed_for)
        arm(timer, clock_now());
}

void timer_cancel(struct timer *timer)
{
    if (timer->armed_for != NEVER)
        event_del(&timer->event);
    timer->due = timer->armed_for = NEVER;
}

static void on_ready(evutil_socket_t fd, short events, void *argument)
{
    (void)fd;
    struct watch *watch = argument;
    pulse_enter(watch->loop, watch->name);
    watch->ready(watch, events);
}

void watch_init(struct watch *watch, struct loop *loop, int fd, const char *name,
                void (*ready)(struct watch *, short))
{
    *watch = (struct watch){.loop = loop, .fd = fd, .name = name, .ready = ready};
}

void watch_set(struct watch *watch, short events)
{
    if (events == watch->events)
        return;
    if (watch->events)
        event_del(&watch->event);
    watch->events = events;
    if (events) {
        event_assign(&watch->event, watch->loop->base, watch->fd, (short)(events | EV_PERSIST),
                     on_ready, watch);
        event_add(&watch->event, NULL);
    }
}
