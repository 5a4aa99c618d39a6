/* Reads an upstream's 503s. One that refuses what it has no room for shows its capacity: it is
 * what was in flight. If holding well below that doesn't help, the 503s have some other cause. */
#pragma once

#include "linkd/base/core.h"

/* A zeroed one is ready. */
struct refusals {
    unsigned answered, refused; /* in this batch */
    double beside_refused;      /* the others in flight, summed over the refused */

    bool was_high; /* the last batch had too many */
    unsigned clean_run;
    unsigned cuts;   /* batches in a row that had too many */
    double share;    /* refused, over those */
    double usual;    /* the share that has nothing to do with load */
    double capacity; /* as the last such batch showed it */
    bool is_outage;  /* that batch was all refused, with nothing else in flight */
};

enum refusal_verdict {
    REFUSALS_SAY_NOTHING,
    REFUSALS_SHOW_CAPACITY, /* hold to `capacity` */
    REFUSALS_ARE_USUAL,     /* holding to it has not helped */
    REFUSALS_HAVE_ENDED,    /* they were an outage, which says nothing of capacity */
};

/* `in_flight` includes the job that was answered or refused. */
enum refusal_verdict refusals_observe(struct refusals *refusals, bool is_refused, size_t in_flight);
