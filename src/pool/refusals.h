/* Reads an upstream's 503s. One that refuses what it has no room for shows its capacity: it is
 * what it held then. If keeping well below that doesn't help, the 503s have some other cause. */
#pragma once

#include "linkd/pool/pool.h"

/* A zeroed one is ready. */
struct refusals {
    unsigned answered, refused; /* in this batch */
    unsigned least_beside;      /* the fewest others in flight as one of the refused was sent */
    bool was_high;              /* the last batch had too many */
    double usual;               /* the share that has nothing to do with load */

    unsigned cuts; /* in a row, for batches that had too many */
    nanos cut_at;
    unsigned held;      /* the jobs from before the last cut that have been answered since */
    unsigned clean_run; /* answers since the last refusal */
    double share;       /* refused, in the batch that led to the last cut */
    bool is_outage;     /* it refuses even one job by itself */
    double limit_before_cuts;
};

enum refusal_verdict {
    REFUSALS_SAY_NOTHING,
    REFUSALS_SHOW_CAPACITY, /* cut the limit */
    REFUSALS_SHOW_MORE,     /* it has turned out to hold more than that */
    REFUSALS_HAVE_ENDED,    /* after an outage: go back to the limit from before */
    REFUSALS_ARE_USUAL,     /* cutting has not helped */
};

/* `limit` is the present one, and is changed to what the verdict calls for. */
enum refusal_verdict refusals_observe(struct refusals *refusals, const struct job *job,
                                      bool is_refused, double *limit, nanos now);
