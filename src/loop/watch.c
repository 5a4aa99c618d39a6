/* Watches: libevent's events, with the calls that would change nothing left out. */
#include "internal.h"

/* How long a poll's result counts as current. A peer's bytes take about this long to arrive, so a
 * fresh system call would miss as much. */
#define MOMENT (500 * MICROSECOND)

/* A long turn does what its callbacks have asked for as it goes, so that the memory of one batch of
 * requests is still in the cache, and is used again for the next. */
#define WATCHES_PER_BATCH 64

static void on_ready(evutil_socket_t fd, short events, void *argument)
{
    (void)fd;
    struct watch *watch = argument;
    struct loop *loop = watch->loop;
    loop_enter(loop, watch->name);
    watch->ready(watch, events);
    if (++loop->watches_served % WATCHES_PER_BATCH == 0)
        mailbox_deliver_own(loop);
}

void watch_init(struct watch *watch, struct loop *loop, int fd, const char *name,
                void (*ready)(struct watch *, short))
{
    *watch = (struct watch){.loop = loop, .fd = fd, .name = name, .ready = ready};
}

/* Once every ready watch of the turn has been served, the others are known to have been quiet. */
bool watch_was_just_quiet(const struct watch *watch)
{
    const struct loop *loop = watch->loop;
    return (watch->events & EV_READ) && loop->has_served_all &&
           loop_now() - loop->turn_began < MOMENT;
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
