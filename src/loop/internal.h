/* What the files of this module share. */
#pragma once

#include "linkd/loop/loop.h"

#include <pthread.h>
#include <stdatomic.h>

/* More than this many receivers in one turn are woken without delay. */
#define MAX_OWED_RINGS 16

struct mailbox {
    /* Guards the next two, and the `link` and `bits` of each mail in `waiting`. */
    pthread_mutex_t lock;
    struct list waiting;
    size_t count;

    atomic_bool is_rung; /* cleared under the lock, when the receiver begins to look */
    struct event doorbell;

    /* For this loop's own thread: the loops that it has posted to, and will wake after its turn. */
    struct loop *owed[MAX_OWED_RINGS];
    size_t owed_count;

    /* For that thread too: what it has posted to itself. */
    struct list own, own_next_turn;
    unsigned turn;
};

struct timers {
    struct heap heap;
    struct event alarm;
    nanos armed_for;
};

enum { MAX_LOCALS = 16 };

struct locals {
    void *states[MAX_LOCALS + 1]; /* by slot */
    const struct loop_local *made[MAX_LOCALS];
    size_t count;
};

struct loop {
    char name[64];
    struct event_base *base;
    atomic_uint references; /* its owner's, and one for each ring that it is owed */
    struct mailbox mailbox;
    struct timers timers;
    struct locals locals;
    struct mail stop;
    bool is_stopped;
    bool has_served_all; /* of this turn's events */
    unsigned watches_served;
    pthread_t thread;

    /* Written by its thread, and read by the watchdog. */
    struct link in_registry;
    const char *_Atomic activity, *_Atomic longest_activity;
    _Atomic nanos turn_began, longest_turn;
};

/* The loop that the calling thread runs, if any. */
extern _Thread_local struct loop *running_loop;

void loop_release(struct loop *loop);

void mailbox_init(struct loop *loop);
void mailbox_destroy(struct loop *loop);
void mailbox_ring_owed(struct loop *loop);

void mailbox_deliver_own(struct loop *loop);

/* Returns whether some of its own mail is left for the next turn. */
bool mailbox_end_turn(struct loop *loop);

void timers_init(struct loop *loop);
void timers_destroy(struct loop *loop);

void watchdog_register(struct loop *loop);
void watchdog_unregister(struct loop *loop);

/* Before each callback, and after the last of a turn. */
void loop_enter(struct loop *loop, const char *activity);
void loop_end_turn(struct loop *loop);
