/* What the files of a pool share.
 *
 * `lock` guards the pool, its admission and workers, and the pool's own part of each job. A
 * mailbox's lock may be taken inside it, and no job's callback runs under it. Once a job is
 * granted, only the loop that runs it touches its ticket.
 *
 * While `is_open`, loops take no lock: each grants by itself, counts in a stripe of its own, and
 * tells admission later, through its journal. Such a job is STATE_UNLOCKED. Whoever needs more of
 * it than that moves it to STATE_IN_SLOT, under the lock. */
#pragma once

#include "workers.h"

#include "linkd/admission/admission.h"

#include <stdalign.h>

#define CACHE_LINE 64

/* Loops that are more than this many apart share a stripe, which is slower but still right. */
#define STRIPES 32

/* A job's permit. It is apart from the job, since a journal may hold it for longer. */
struct ticket {
    struct permit permit;
    union {
        struct job *job;     /* while it waits */
        struct ticket *next; /* while it is spare */
    };
    bool is_journaled;
};

struct stripe {
    alignas(CACHE_LINE) _Atomic uint64_t begun, ended;
};

/* What the log has said of the present trouble. */
struct episode {
    nanos began, troubled_at, shedding_since; /* `began` is 0 if there is none */
    uint64_t rejected_before, rejected_before_shedding, rejected; /* the pool's count, then */
    unsigned told; /* a bit for each `enum trouble` */
};

enum trouble { TROUBLE_UPSTREAM, TROUBLE_SLOTS, TROUBLE_QUEUE, TROUBLE_STREAMS, TROUBLE_DEADLINE };

struct pool {
    alignas(CACHE_LINE) atomic_bool is_open;
    atomic_bool is_limiting;
    struct stripe *_Atomic stripes; /* NULL until it is first open */

    alignas(CACHE_LINE) pthread_mutex_t lock;
    nanos now; /* while it is held */
    char *name;
    struct pool_settings settings;
    struct admission_settings admission_settings;
    struct admission *admission; /* NULL until its first job */
    struct workers workers;
    unsigned threads_added; /* since the lock was taken */

    struct list in_slots, awaiting_streams;
    struct list ended; /* to be told so once the lock is released */
    uint64_t submitted, completed, rejected, shed, expired, leaked, active, streams;
    uint64_t adopted;  /* jobs that began in a stripe, and are now counted above */
    uint64_t redeemed; /* tickets that journals are done with */
    struct histogram queue_wait;

    struct episode episode;
    nanos queued_since; /* NEVER while no job waits */
    bool awaits_tick, is_destroyed;
};

/* pool.c */

void pool_lock(struct pool *pool);

/* Acts on what admission has decided. The pool may be gone afterwards. */
void pool_unlock(struct pool *pool);

/* Lets streams out of their slots, and other jobs in. */
void pool_advance(struct pool *pool);

uint64_t pool_slots(const struct pool *pool);
uint64_t pool_active(const struct pool *pool);

/* job.c */

extern const struct admission_ops job_admission_ops;
void job_free_slot(struct job *job);

/* journal.c: each is for the journal of the loop that it is called on. */

struct journal *journal_of(struct loop *loop);
struct stripe *journal_stripe(const struct journal *journal, const struct pool *pool);

/* Returns a ticket that admission will be told was granted now. */
struct ticket *journal_grant(struct journal *journal, const struct job *job);
void journal_conclude(struct journal *journal, struct pool *pool, struct ticket *ticket,
                      enum outcome outcome);

/* Has the pool advanced within ADMISSION_TICK. */
void journal_tick(struct journal *journal, struct pool *pool);

/* Tells admission everything now. No pool's lock may be held. */
void journal_flush(struct journal *journal);

/* episode.c, under the lock. */

/* Logs the trouble, unless that was already done in this episode. */
void episode_note(struct pool *pool, enum trouble trouble);

/* Logs when shedding starts and ends, and when the episode does. */
void episode_follow(struct pool *pool);

/* Fills in the limit and what explains it. */
void episode_explain(const struct pool *pool, struct pool_stats *stats);
