/* The stall detector: it measures the lag of every loop, and warns of any that is
 * stuck. For the control thread. */
#pragma once

#include "frontend.h"

#include "linkd/metrics/snapshot.h"

struct stalls {
    bool is_stuck; /* some thread has been in one turn for so long that it may never leave it */

    /* The rest is its own. */
    const struct frontend *frontend;
    const struct loop *control;
    struct list groups;
    nanos now, period_began;
};

void stalls_init(struct stalls *stalls, const struct frontend *frontend,
                 const struct loop *control);
void stalls_free(struct stalls *stalls);

/* Several times a second. A stall that ends between two checks is not missed. */
void stalls_check(struct stalls *stalls, nanos now);

/* Fills in the snapshot's `loops`. */
void stalls_describe(const struct stalls *stalls, struct snapshot *snapshot);
