/* Watches: libevent's events, with the calls that would change nothing left out. */
#include "internal.h"

static void on_ready(evutil_socket_t fd, short events, void *argument)
{
    (void)fd;
    struct watch *watch = argument;
    loop_enter(watch->loop, watch->name);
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
