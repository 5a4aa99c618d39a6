/* A histogram of durations, in fixed buckets. Its owner does any locking. A zeroed one is empty. */
#pragma once

#include "linkd/base/clock.h"

/* Ten to each power of ten from 10 µs to 100 s, and one for the rest. */
#define HISTOGRAM_BUCKETS 72

struct histogram {
    uint64_t buckets[HISTOGRAM_BUCKETS];
    uint64_t count;
    nanos longest;
    double sum; /* of nanoseconds; 10,000 open streams would overflow an integer in days */
};

void histogram_record(struct histogram *histogram, nanos duration);

/* An estimate of the duration that `share` of those recorded did not exceed; 0 if it is empty. */
nanos histogram_quantile(const struct histogram *histogram, double share);

/* The longest duration that a bucket holds; NEVER for the last. */
nanos histogram_bound(unsigned bucket);

/* What `now` has recorded since it was `before`. Its `longest` is only a bound. */
struct histogram histogram_since(const struct histogram *now, const struct histogram *before);
