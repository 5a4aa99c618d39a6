#include "linkd/metrics/histogram.h"

#include "linkd/base/core.h"

/* Round numbers, each about a quarter more than the last. */
#define DECADE(from)                                                                          \
    (from), (from)*5 / 4, (from)*3 / 2, (from)*2, (from)*5 / 2, (from)*3, (from)*4, (from)*5, \
        (from)*6, (from)*8

static const nanos bounds[] = {
    DECADE(10 * MICROSECOND),
    DECADE(100 * MICROSECOND),
    DECADE(MILLISECOND),
    DECADE(10 * MILLISECOND),
    DECADE(100 * MILLISECOND),
    DECADE(SECOND),
    DECADE(10 * SECOND),
    100 * SECOND,
    NEVER,
};
_Static_assert(COUNT_OF(bounds) == HISTOGRAM_BUCKETS, "each bucket has a bound");

nanos histogram_bound(unsigned bucket)
{
    return bounds[bucket];
}

static unsigned bucket_of(nanos duration)
{
    unsigned low = 0, high = HISTOGRAM_BUCKETS - 1;
    while (low < high) {
        const unsigned middle = (low + high) / 2;
        if (duration <= bounds[middle])
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

void histogram_record(struct histogram *histogram, nanos duration)
{
    histogram->buckets[bucket_of(duration)]++;
    histogram->count++;
    histogram->longest = MAX(histogram->longest, duration);
    histogram->sum += (double)MAX(duration, 0);
}

nanos histogram_quantile(const struct histogram *histogram, double share)
{
    const double rank = share * (double)histogram->count;
    double below = 0;
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        const double held = (double)histogram->buckets[i];
        if (held > 0 && below + held >= rank) {
            const nanos from = i > 0 ? bounds[i - 1] : 0;
            /* Durations gather just past a round deadline, far short of the next bound. */
            const nanos width = MIN(bounds[i], histogram->longest) - from;
            return from + (nanos)((double)width * (rank - below) / held);
        }
        below += held;
    }
    return 0;
}

struct histogram histogram_since(const struct histogram *now, const struct histogram *before)
{
    struct histogram since = {.count = now->count - before->count,
                              .sum = now->sum - before->sum,
                              .longest = now->longest};
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        since.buckets[i] = now->buckets[i] - before->buckets[i];
    return since;
}

void live_histogram_record(struct live_histogram *histogram, nanos duration)
{
    _Atomic uint64_t *bucket = &histogram->buckets[bucket_of(duration)];
    if (duration > histogram->longest)
        histogram->longest = duration;
    OWNER_ADD(&histogram->sum, (double)MAX(duration, 0));
    OWNER_ADD(bucket, 1);
}

void histogram_add_live(struct histogram *total, const struct live_histogram *added)
{
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        const uint64_t count = added->buckets[i];
        total->buckets[i] += count;
        total->count += count;
    }
    const nanos longest = added->longest;
    total->longest = MAX(total->longest, longest);
    total->sum += added->sum;
}
