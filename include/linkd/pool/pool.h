/* A pool runs the jobs that admission grants: each on one of its workers, or, if it has none, on
 * the loop that submitted it. It knows nothing of HTTP.
 *
 * An accepted job belongs to the pool until its `done` callback, which runs exactly once. A job
 * holds one of the pool's slots from when it is granted until it finishes or becomes a stream. */
#pragma once

#include "linkd/config/settings.h"
#include "linkd/loop/loop.h"
#include "linkd/metrics/stats.h"

#include <stdatomic.h>

struct pool;
struct job;

enum submission { ADMIT_ACCEPTED, ADMIT_FULL, ADMIT_SHED };

enum job_end {
    JOB_FINISHED,  /* it ran; the others never started */
    JOB_WITHDRAWN, /* by pool_cancel() or pool_client_left() */
    JOB_EXPIRED,   /* its deadline passed in the queue */
    JOB_DROPPED,   /* a full queue gave its place to another */
    JOB_SHED,      /* the adaptive limit gave up on it */
};

/* What a job learned of whatever it waits on. This is the adaptive limit's evidence. */
enum job_result {
    RESULT_SERVED,
    RESULT_OVERLOADED, /* it was told so, as by a 503 */
    RESULT_FAILED,     /* any other error, however fast */
    RESULT_TIMED_OUT,
    RESULT_ABANDONED, /* its client left */
    RESULT_UNKNOWN,   /* it ended for a cause that says nothing */
};

/* The pool keeps the lower bits of a signal for itself. */
#define JOB_SIGNAL(n) (1u << (8 + (n)))

struct job_ops {
    /* On the loop that runs it, first and exactly once. */
    void (*start)(struct job *job, struct loop *loop);

    /* On that loop, between `start` and job_finish(). NULL for a job that ends inside `start`. */
    void (*signal)(struct job *job, unsigned bits);

    /* On any thread, even inside a call to the pool, but never under its lock. The pool does not
     * touch the job again. */
    void (*done)(struct job *job, enum job_end end);
};

enum job_state {
    STATE_OUTSIDE,
    STATE_QUEUED,
    STATE_UNLOCKED, /* its own loop granted it, and the pool's lock knows nothing of it */
    STATE_IN_SLOT,
    STATE_AWAITING_STREAM,
    STATE_STREAM,
};

struct job {
    /* The submitter sets these. */
    const struct job_ops *ops;
    struct loop *client_loop;          /* the submitter's */
    struct slice method, path, tenant; /* these last until `done` */
    struct slice label;                /* the request id, for reports */
    nanos submitted_at, deadline;
    bool deadline_shortened; /* by the client, so its expiry may say nothing of the upstream */
    enum priority priority;

    /* The pool sets this; read it from `start` or after `done`. It is 0 if the job never had a
     * slot. */
    nanos started_at;

    /* The rest is the pool's own. */
    struct pool *pool;
    struct worker *worker; /* NULL if it runs on `client_loop` */
    struct ticket *ticket; /* until admission is done with it */
    struct mail mail;
    struct link link;       /* among those in slots, and then among the ended */
    struct link for_stream; /* among those that wait to become streams */
    _Atomic enum job_state state;
    enum job_end end;
    atomic_bool has_reported;
    bool is_uploading, is_leaked;
    nanos cancelled_at;
    enum job_result cancelled_for;
};

/* These four are for the control thread. A new pool takes no jobs until it is configured. */
struct pool *pool_create(const char *name);
/* Starts the workers that these settings ask for, and changes nothing else. */
bool pool_prepare(struct pool *pool, const struct pool_settings *settings, struct error *error);
/* The settings are copied. */
void pool_configure(struct pool *pool, const struct pool_settings *settings);
/* Once every job is done. It waits for the threads to end. */
void pool_destroy(struct pool *pool);

/* The control thread calls this about once a second, to join departed threads and report leaks. */
void pool_maintain(struct pool *pool, nanos now);

void pool_stats(struct pool *pool, struct pool_stats *stats);

/* Whether jobs are being shed, or kept waiting for more than a moment or by a stated bound. Any
 * thread may ask, and it takes no lock. */
bool pool_is_limiting(const struct pool *pool);

/* On its `client_loop`. It never blocks, and never starts the job before it returns. A job that is
 * already late is accepted, and done at once as JOB_EXPIRED. A job that is done may be submitted
 * again. */
enum submission pool_submit(struct pool *pool, struct job *job);

/* The next four may be called on any thread until the job is freed, even after `done`. */

/* Withdraws a job that is queued, and returns true. One that has started gets `bits` as a signal,
 * and must then finish promptly; one that is still on its way to its loop ends there, unstarted.
 * `why` is RESULT_TIMED_OUT, RESULT_ABANDONED or RESULT_UNKNOWN, and stands in for whatever result
 * the job has yet to give. */
bool pool_cancel(struct job *job, enum job_result why, unsigned bits);

/* The client ended its input, and may be gone. Withdraws a job that is queued, and returns true.
 * One that has started runs on. */
bool pool_client_left(struct job *job);

/* Does nothing unless the job has been granted. */
void pool_signal(struct job *job, unsigned bits);

/* Counts one more job as `expired`: one that is done, and whose request got a 504. The pool never
 * does so by itself, not even for JOB_EXPIRED. */
void pool_count_expired(struct pool *pool);

/* The rest are for the job, on the loop that runs it. */

/* Its request is going out at a client's pace, so the time until job_sent() is not the upstream's.
 */
void job_await_client(struct job *job);

/* The upstream has its whole request. It is called again for each retry. */
void job_sent(struct job *job);

/* It has its answer, though it may run on for long. The first result that a job gives counts. */
void job_report(struct job *job, enum job_result result);

/* Gives up its slot, now or once the pool has room for another stream. May be repeated. */
void job_become_stream(struct job *job);

/* Ends it: `done` is called, and no signal follows. */
void job_finish(struct job *job, enum job_result result);
