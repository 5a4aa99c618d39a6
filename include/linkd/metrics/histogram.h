/* A histogram of durations, in fixed buckets. Its owner does any locking. A zeroed one is empty. */
#pragma once

#include "linkd/base/clock.h"

/* Ten to each power of ten from 10 µs to 100 s, and one for the rest. */
#define HISTOGRAM_BUCKETS 72

struct histogram {
    uint64_t buckets[HISTOGRAM_BUCKETS];
    uint64_t count;
    nanos sum;
};

void histogram_record(struct histogram *histogram, nanos duration);

/* An estimate of the duration that `share` of those recorded did not exceed; 0 if it is empty. */
nanos histogram_quantile(const struct histogram *histogram, double share);
