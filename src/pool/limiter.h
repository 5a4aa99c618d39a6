/* Finds how many jobs the upstream can work on at once. docs/overload.md has the reasoning.
 *
 * It watches answers in rounds. Until it is engaged, that only teaches it the unloaded latency.
 * Then each round moves the limit to where latency is a little above that. */
#pragma once

#include "linkd/pool/pool.h"
#include "refusals.h"

struct round {
    nanos counts_from; /* a job that started earlier ran under another limit */
    unsigned to_skip;  /* the first answers after a change are the fast ones */
    nanos began;
    unsigned answered, timed_out;
    double sum, sum_of_squares, sum_of_logs; /* of latency */
    double in_flight;                        /* summed over the answers */
};

/* A number of jobs in flight, and their mean latency. */
struct point {
    double in_flight, latency;
};

/* Times are in nanoseconds, and throughputs in jobs per nanosecond. */
struct limiter {
    /* Its owner keeps these up to date. */
    unsigned ceiling;
    nanos budget;      /* how long a request has */
    nanos wall_offset; /* added to an instant, gives the time that other machines have too */
    bool is_needed;    /* jobs are waiting on the limit */

    bool is_engaged;
    double limit;
    const char *reason;

    double unloaded;  /* the mean latency when nothing waits at the upstream; 0 if not known */
    double samples;   /* on which it rests */
    bool is_guessing; /* it rests on the very first answers, which are the fastest */
    double spread;    /* its coefficient of variation */

    struct round round;
    struct point last;       /* what the last round showed */
    struct point before_cut; /* zero unless the limit is on its way down */
    double throughput;       /* the best since the limit began to go down */
    double most_in_flight;   /* likewise */
    double step;             /* the most that the next round may add, as a share of the limit */
    struct refusals refusals;
    double before_refusals; /* the limit that they began to cut */
    nanos holds_until;      /* after such a cut */
    bool has_ghosts;        /* the upstream may still be working on jobs that were given up */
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
void limiter_observe(struct limiter *limiter, enum job_result result, nanos started_at,
                     nanos latency, size_t in_flight, nanos now);
