/* The scales that all of admission shares. Inside the module, times are in seconds. */
#pragma once

#include "linkd/base/core.h"

#include <math.h>

/* A change is real once it is a doubling, and under way once it is half of one. Chance alone moves
 * a healthy upstream's figures by less. */
#define HALF_DOUBLING M_SQRT2

/* The fewest answers, or departures, that count as evidence. */
#define EVIDENCE 6

/* How many answers the recent averages and the usual ones span. */
#define RECENT 8
#define USUAL 32

/* Latencies this far apart don't come from one queue. */
#define APART 4

/* A wait this short is nobody's problem. */
#define BRIEF 0.1

/* A client that leaves sooner than this may only have changed its mind, as one who types does. */
#define HASTY 0.75

/* What has not been needed for this long is lifted. */
#define REST 1.0

/* Usual lengths and rates span this long, so that load that creeps up stands out against them. */
#define HABIT 10.0

#define LONG_AGO (-1e9)

static inline double clamp(double value, double least, double most)
{
    return MIN(MAX(value, least), most);
}

/* Moves an average that spans `span` samples towards another. */
static inline void blend(double *average, double sample, double span)
{
    *average += (sample - *average) / span;
}

/* Counts events, and gives their rate in a second. */
struct meter {
    unsigned count;
    double recent, usual;
};

/* Call this with the time since it was last called, and the time for which it has counted. */
static inline void meter_update(struct meter *meter, double elapsed, double age)
{
    const double rate = meter->count / elapsed;
    const double span = clamp(2 * RECENT / MAX(meter->usual, 1), 2 * BRIEF, HABIT / 2);
    blend(&meter->recent, rate, 1 + MIN(span, age - elapsed) / elapsed);
    blend(&meter->usual, rate, 1 + MIN(HABIT, age - elapsed) / elapsed);
    meter->count = 0;
}
