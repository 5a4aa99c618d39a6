/* A pool's threads: which of them takes the next job, and when one is added or leaves.
 *
 * The pool's lock guards them, and callers hold it unless a function says otherwise. A
 * worker's timer belongs to its own thread. */
#pragma once

#include "linkd/base/heap.h"

#include "linkd/pool/pool.h"

#include <pthread.h>

#define MAX_WORKERS POOL_MAX_THREADS

struct worker {
    struct workers *workers;
    struct loop *loop;
    unsigned number;      /* from 1; part of the thread's name */
    unsigned slots, jobs; /* `jobs` counts its streams too */
    nanos idle_since;     /* when it last gave up a slot */
    bool is_retiring;     /* it takes no more jobs, and departs with the last that it has */
    struct heap_node in_available;
    struct link link; /* among the retiring, or the departed */
    struct mail commands;

    struct timer idle_timer;
};

struct workers {
    pthread_mutex_t *lock;
    const struct pool_settings *settings;

    struct worker **numbered; /* all but the departed; NULL until there is one */
    unsigned count;           /* without the retiring */
    struct heap available;    /* those below their share, the best choice first */
    struct list retiring, departed;
    nanos failed_until; /* after a thread could not be made, none is tried for a while */
};

void workers_init(struct workers *workers, pthread_mutex_t *lock,
                  const struct pool_settings *settings);

/* Without the lock, once every job is done. It waits for the threads to end. */
void workers_destroy(struct workers *workers);

/* The settings have changed. This retires threads, but adds none. */
void workers_apply_settings(struct workers *workers);

/* Revives a retiring thread, or else starts one. False at `max_threads`, or if that fails. */
bool workers_grow(struct workers *workers, nanos now);

/* Without the lock. Starts threads until there are `count`, and keeps the new ones as if retiring,
 * so that workers_grow() can't fail for them. */
bool workers_reserve(struct workers *workers, const char *pool, unsigned count,
                     struct error *error);

/* The worker for the next job, or NULL if each has its share. */
struct worker *workers_choose(const struct workers *workers);

/* Without the lock. It also ends any that were reserved and not used. */
void workers_join_departed(struct workers *workers);

void worker_take_job(struct worker *worker);
void worker_free_slot(struct worker *worker, nanos now);

/* After its slot was freed. The worker may depart, but lasts until its thread's turn ends. */
void worker_end_job(struct worker *worker);
