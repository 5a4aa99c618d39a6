/* A pool's threads: which of them takes the next job, and when one is added or leaves.
 *
 * The pool's lock guards a crew and its workers, and callers hold it unless a function says
 * otherwise. A worker's `state` and timers belong to its own thread. */
#pragma once

#include "linkd/base/heap.h"

#include "linkd/pool/pool.h"

#include <pthread.h>

#define MAX_WORKERS POOL_MAX_THREADS

struct worker {
    struct crew *crew;
    struct loop *loop;
    unsigned number;      /* from 1; part of the thread's name */
    unsigned slots, jobs; /* `jobs` counts its streams too */
    nanos idle_since;     /* when it last gave up a slot */
    bool is_retiring;     /* it takes no more jobs, and departs with the last that it has */
    struct heap_node in_available;
    struct link link; /* among the retiring, or the departed */
    struct mail orders;

    struct timer idle_timer, tick_timer;
};

struct crew {
    pthread_mutex_t *lock;
    const struct pool_settings *settings;

    struct worker *numbered[MAX_WORKERS + 1]; /* all but the departed */
    unsigned count;                           /* without the retiring */
    struct heap available;                    /* those below their share, the best choice first */
    struct list retiring, departed;
    nanos failed_until; /* after a thread could not be made, none is tried for a while */

    nanos tick_interval;
    void (*tick)(struct crew *crew); /* on a worker, without the lock */
    struct worker *timekeeper;       /* the one that owes the next tick, if any does */
};

void crew_init(struct crew *crew, pthread_mutex_t *lock, const struct pool_settings *settings,
               nanos tick_interval, void (*tick)(struct crew *));

/* Without the lock, once every job is done. It waits for the threads to end. */
void crew_destroy(struct crew *crew);

/* The settings have changed. This retires threads, but adds none. */
void crew_apply_settings(struct crew *crew);

/* Revives a retiring thread, or else starts one. False at `max_threads`, or if that fails. */
bool crew_grow(struct crew *crew, nanos now);

/* The worker for the next job, or NULL if each has its share. */
struct worker *crew_choose(const struct crew *crew);

/* Has `tick` called once, within `tick_interval`. */
void crew_keep_ticking(struct crew *crew);

/* Without the lock. */
void crew_join_departed(struct crew *crew);

void worker_take_job(struct worker *worker);
void worker_free_slot(struct worker *worker, nanos now);

/* After its slot was freed. The worker may depart, but lasts until its thread's turn ends. */
void worker_end_job(struct worker *worker);
