/* A histogram of durations, in fixed buckets. Its owner does any locking. A zeroed one is empty. */
#pragma once

#include "linkd/base/clock.h"

#include <stdatomic.h>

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

/* Adds to an atomic that only the calling thread writes, at the cost of a plain addition. */
#define OWNER_ADD(atomic, amount)                                                                \
    atomic_store_explicit(atomic, atomic_load_explicit(atomic, memory_order_relaxed) + (amount), \
                          memory_order_relaxed)

/* A histogram that one thread writes, and that any may read meanwhile. A zeroed one is empty. */
struct live_histogram {
    _Atomic nanos longest;
    _Atomic double sum;
    _Atomic uint64_t buckets[HISTOGRAM_BUCKETS];
};

void live_histogram_record(struct live_histogram *histogram, nanos duration);
void histogram_add_live(struct histogram *total, const struct live_histogram *added);
