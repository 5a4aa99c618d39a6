/* An upstream that refuses what it has no room for gives no warning by latency, but its refusals
 * show how much it holds. They are believed only if they come at the longest lines, and not at the
 * shorter ones: any others have nothing to do with load. */
#pragma once

#include "scale.h"

/* A zeroed one is ready. */
struct pushback {
    double edge;           /* the length at which it refuses; with a limit, the last that held */
    double since;          /* when the evidence began */
    int refusals, answers; /* the evidence that those come at the edge, and these below it */
    unsigned limit;        /* 0 if there is none */
    unsigned step, clean;  /* how far to raise it next, and the answers since the last refusal */
};

static inline double pushback_limit(const struct pushback *pushback)
{
    return pushback->limit ? pushback->limit : INFINITY;
}

/* For a request that joined a line of `beside`. */
void pushback_refused(struct pushback *pushback, unsigned beside, double baseline, double now);
void pushback_answered(struct pushback *pushback, unsigned beside, double sent);

/* After a round of `answers`: more room can only be found by trying it. */
void pushback_relax(struct pushback *pushback, unsigned answers);
