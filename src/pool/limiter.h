/* Finds how many jobs the upstream can work on at once. docs/overload.md has the reasoning.
 *
 * Until it is engaged, answers only teach its gauge the unloaded latency. Then each round of them
 * moves the limit to where latency is a little above that. */
#pragma once

#include "gauge.h"
#include "linkd/pool/pool.h"
#include "refusals.h"
#include "trial.h"

/* Times are in nanoseconds, and throughputs in jobs per nanosecond. */
struct limiter {
    /* Its owner keeps these up to date, and the gauge's budget. */
    unsigned ceiling;
    nanos wall_offset; /* added to an instant, gives the time that other machines have too */
    bool is_needed;    /* jobs are waiting on the limit */

    bool is_engaged;
    double limit;
    const char *reason;

    struct gauge gauge;
    nanos counts_from;  /* a job that started earlier ran under another limit */
    unsigned to_skip;   /* the first answers after a change are the fast ones */
    unsigned timed_out; /* in this round */

    struct point last;       /* what the last round showed */
    struct point before_cut; /* zero unless the limit is on its way down */
    double throughput;       /* the best since the limit began to go down */
    double most_in_flight;   /* likewise */
    double step;             /* the most that the next round may add, as a share of the limit */
    bool has_ghosts;         /* the upstream may still be working on jobs that were given up */
    struct trial trial;

    struct refusals refusals;
    nanos holds_until; /* after they have cut the limit; 0 while latency is what bounds it */

    bool is_dipping;
    nanos next_dip;
};

void limiter_init(struct limiter *limiter);

/* The number of slots that may be used. */
unsigned limiter_slots(const struct limiter *limiter);

/* Takes charge of the limit, and leaves it at the ceiling for now. */
void limiter_engage(struct limiter *limiter, nanos now);

/* The upstream seems full: with `in_flight` jobs, it answers only `rate` a second. */
void limiter_cut(struct limiter *limiter, size_t in_flight, double rate, bool has_ghosts,
                 nanos now);

void limiter_release(struct limiter *limiter, const char *reason, nanos now);

/* `in_flight` includes the job. Only answers, refusals and timeouts tell it anything. */
void limiter_observe(struct limiter *limiter, const struct job *job, enum job_result result,
                     nanos latency, size_t in_flight, nanos now);
