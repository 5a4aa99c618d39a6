/* Measures an upstream's latency in rounds of answers, and remembers what it is when unloaded.
 * Times are in nanoseconds. */
#pragma once

#include "linkd/base/clock.h"
#include "linkd/base/core.h"

#define CLEARLY 1.25               /* a change by more than this factor is taken as real */
#define DEEPLY (CLEARLY * CLEARLY) /* a cut by this factor shows in a full upstream's latency */
#define FEWEST_SAMPLES 4           /* from which to conclude anything */

/* What a round is to decide. It ends as soon as that is plain. */
enum question {
    WHAT_IS_USUAL,     /* in calm */
    IS_IT_OVER_TARGET, /* while steering */
    HAS_IT_FALLEN,     /* during a dip */
};

/* A number of jobs in flight, and their mean latency. */
struct point {
    double in_flight, latency;
};

struct reading {
    struct point point;
    double spread; /* the coefficient of variation of its latencies */
    double error;  /* the standard error of their mean, as a share of it */
};

struct round {
    nanos began;
    unsigned answered;
    double sum, sum_of_squares, sum_of_logs; /* of latency */
    double in_flight;                        /* summed over the answers */
};

struct gauge {
    nanos budget; /* how long a request has; the owner keeps this up to date */

    double unloaded;  /* the mean latency when nothing waits at the upstream; 0 if not known */
    double samples;   /* on which it rests */
    bool is_guessing; /* it rests on the very first answers, which are the fastest */
    double spread;    /* its coefficient of variation */

    struct round round;
};

void gauge_init(struct gauge *gauge);

/* The latency to aim at. */
double gauge_target(const struct gauge *gauge);

/* The most latency that still leaves a request time to wait in the queue. */
double gauge_bearable(const struct gauge *gauge);

/* About how long a round takes with so many in flight. */
double gauge_round_time(const struct gauge *gauge, double in_flight);

/* What the true mean may be, given that the round's was `latency`. */
double gauge_at_most(const struct gauge *gauge, double latency);

/* Counts an answer. If that completes the round, it learns from it, fills in `reading` and returns
 * true. The caller then clears `round`. */
bool gauge_add(struct gauge *gauge, struct point answer, enum question question,
               struct reading *reading, nanos now);
