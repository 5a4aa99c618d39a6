/* A bounded pool of worker threads, each running an event loop. It knows nothing of HTTP.
 *
 * Any thread may submit. An accepted job belongs to the pool until its `done` callback, which runs
 * exactly once. A job holds one of the pool's slots from when it is given to a worker until it
 * finishes or becomes a stream. */
#pragma once

#include "linkd/config/settings.h"
#include "linkd/loop/loop.h"
#include "linkd/metrics/stats.h"

#include <stdatomic.h>

struct pool;
struct job;

enum admission { ADMIT_ACCEPTED, ADMIT_FULL, ADMIT_SHED };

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
    /* On the worker, first and exactly once. */
    void (*start)(struct job *job, struct loop *loop);

    /* On the worker, between `start` and job_finish(). NULL for a job that ends inside `start`. */
    void (*signal)(struct job *job, unsigned bits);

    /* On any thread, even inside a call to the pool, but never under its lock. The pool does not
     * touch the job again. */
    void (*done)(struct job *job, enum job_end end);
};

enum job_state { STATE_OUTSIDE, STATE_QUEUED, STATE_IN_SLOT, STATE_AWAITING_STREAM, STATE_STREAM };

struct job {
    /* The submitter sets these. */
    const struct job_ops *ops;
    struct loop *home;                 /* the submitter's */
    struct slice method, path, tenant; /* these last until `done` */
    struct slice label;                /* the request id, for reports */
    nanos submitted_at, deadline;
    bool deadline_shortened; /* by the client, so its expiry may say nothing of the upstream */
    enum priority priority;
    uint64_t tenant_hash, route,
        resource; /* hashes of who asks, of what kind of work, and of its URL */

    /* The pool sets this; read it from `start` or after `done`. It is 0 if the job never had a
     * slot. */
    nanos started_at;

    /* The rest is the pool's own. */
    struct pool *pool;
    struct worker *worker;
    struct lane *lane;
    struct mail mail;
    struct link link;    /* in order of arrival, then of starting, then among the ended */
    struct link in_line; /* in its lane, or among those that wait to become streams */
    enum job_state state;
    enum job_end end;
    bool is_probe, is_blamed, is_straggler, is_given_up, was_signalled, is_leaked;
    unsigned beside; /* the others in flight when it started */
    nanos sent_at, cancelled_at;
    enum job_result cancelled_for;
    enum job_result result;
    _Atomic nanos reported_at; /* written by the worker without the lock, after `result` */
};

/* These three are for the control thread. The settings are copied, and `threads` start at once. */
struct pool *pool_create(const struct pool_settings *settings);
void pool_configure(struct pool *pool, const struct pool_settings *settings);
/* Once every job is done. It waits for the threads to end. */
void pool_destroy(struct pool *pool);

/* The control thread calls this about once a second, to join departed threads and report leaks. */
void pool_maintain(struct pool *pool, nanos now);

void pool_stats(struct pool *pool, struct pool_stats *stats);

/* Never blocks, and never runs the job on the caller: the caller is an event loop. A job that is
 * already late is accepted, and done at once as JOB_EXPIRED. A job that is done may be submitted
 * again. */
enum admission pool_submit(struct pool *pool, struct job *job);

/* The next four are for the submitter, which may call them until it frees the job, even after
 * `done`. */

/* Withdraws a job that is queued, and returns true. One that has started gets `bits` as a signal,
 * and must then finish promptly; one that is still on its way to a worker ends there, unstarted.
 * `why` is RESULT_TIMED_OUT, RESULT_ABANDONED or RESULT_UNKNOWN, and stands in for whatever result
 * the job has yet to give. */
bool pool_cancel(struct job *job, enum job_result why, unsigned bits);

/* The client ended its input, and may be gone. Withdraws a job that is queued, and returns true.
 * One that has started runs on. */
bool pool_client_left(struct job *job);

/* Does nothing unless the job is on a worker. */
void pool_signal(struct job *job, unsigned bits);

/* Counts one more job as `expired`: one that is done, and whose request got a 504. The pool never
 * does so by itself, not even for JOB_EXPIRED. */
void pool_count_expired(struct pool *pool);

/* The rest are for the job, on its worker. */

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
