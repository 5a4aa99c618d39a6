/* An event loop, with its timers, descriptor watches and mailbox. Every thread that does I/O runs
 * one: client loops, workers and the control thread.
 *
 * Only a loop's own thread touches its timers and watches. Other threads reach it by mail.
 * Each callback has a name, which the stall detector quotes. */
#pragma once

#include "linkd/base/clock.h"
#include "linkd/base/heap.h"
#include "linkd/base/list.h"

#include <event2/event.h>
#include <event2/event_struct.h>
#include <stdatomic.h>

struct loop;

/* Any thread. NULL if the process is out of descriptors. */
struct loop *loop_create(const char *name);

/* Once it has stopped, and its timers and watches are cancelled, but for those of its locals. */
void loop_destroy(struct loop *loop);

/* Runs it on the calling thread, until loop_stop(). */
void loop_run(struct loop *loop);

/* Runs it on a new thread that has its name and blocks all signals. False if there is none. */
bool loop_spawn(struct loop *loop);
void loop_join(struct loop *loop);

/* Any thread, even before it runs. Mail that was posted earlier is still delivered. */
void loop_stop(struct loop *loop);

/* Runs `function` on the loop's thread, and waits for it: so, only for the control thread. */
void loop_call(struct loop *loop, void (*function)(void *), void *argument);

/* The one that this thread is running, or NULL. */
struct loop *loop_current(void);

const char *loop_name(const struct loop *loop);

/* The time, read at most once in each callback. Off a loop it is clock_now(). */
nanos loop_now(void);

/* What a module keeps for each loop. Declare one statically, and leave `slot` zero. */
struct loop_local {
    void *(*create)(struct loop *loop); /* on the loop's thread, at first use */
    void (*destroy)(void *state);       /* by loop_destroy(), the last one made first */
    atomic_uint slot;
};

void *loop_local(struct loop *loop, struct loop_local *local);

/* How well a loop is keeping up. */
struct loop_lag {
    const char *name;
    const char *activity; /* the callback that it is in, or was last in */
    nanos busy_for;       /* since it last looked for events; 0 if it is waiting for some */
    nanos longest_turn;   /* of those that ended since the last call of loops_measure_lag() */
    const char *longest_activity; /* the callback in which that turn ended */
};

/* Visits every loop in the process. `visit` must not create or destroy one. */
void loops_measure_lag(void (*visit)(const struct loop_lag *, void *), void *context);

/* Mail: a set of event bits on its way to a loop. It is embedded in what it is about, so posting
 * cannot fail, and posting it again before it is delivered only adds bits. */
struct mail {
    const char *name;
    void (*deliver)(struct mail *mail, unsigned bits); /* may free the mail */

    /* The mailbox's own: one place for posts from other threads, and one for the receiver's. */
    struct link link, own_link;
    atomic_uint bits;
    unsigned own_bits, delivered_in_turn;
};

/* Any thread. A mail goes to one loop at a time. When the sender is itself a loop, the receiver is
 * woken at the end of the sender's turn, so that a batch of mail costs one wake-up. Mail to the
 * sender's own loop takes no lock, and is delivered within the turn, at most once in each.
 */
void mail_post(struct loop *loop, struct mail *mail, unsigned bits);

/* On the receiver's thread: takes the mail back, if it is still waiting there. */
void mail_withdraw(struct loop *loop, struct mail *mail);

/* A timer that never fires early. Moving it later costs nothing. */
struct timer {
    struct heap_node node;
    struct loop *loop;
    nanos due;
    const char *name;
    void (*fire)(struct timer *timer); /* may free the timer */
};

void timer_init(struct timer *timer, struct loop *loop, const char *name,
                void (*fire)(struct timer *));

/* NEVER keeps it from firing, but only timer_cancel() lets its memory go. */
void timer_set(struct timer *timer, nanos when);
void timer_cancel(struct timer *timer);

/* A descriptor's readiness, in libevent's EV_READ, EV_WRITE, EV_CLOSED and EV_ET. */
struct watch {
    struct event event;
    struct loop *loop;
    int fd;
    short events;
    const char *name;
    void (*ready)(struct watch *watch, short events); /* may free the watch */
};

void watch_init(struct watch *watch, struct loop *loop, int fd, const char *name,
                void (*ready)(struct watch *, short));

/* Whether the kernel said, a moment ago, that there was nothing to read but what the watch has
 * since been told of. That spares asking again. False does not mean that there is something. */
bool watch_was_just_quiet(const struct watch *watch);

/* Costs nothing if `events` are as they were. Set 0 before closing the descriptor. */
void watch_set(struct watch *watch, short events);
