/* How a finished exchange went, as both the access log and the counters tell it. */
#pragma once

#include "linkd/filters/context.h"

/* The duration of a step that never began. */
#define NOT_REACHED ((nanos)-1)

struct summary {
    unsigned status; /* as sent; for a client that got no answer, that of the reason */
    nanos queue_time, auth_time, upstream_time, total_time;

    /* The same two as measures of speed. A stream lasts as long as it likes, so for one they stop
     * at its response head. */
    nanos upstream_latency, total_latency;
};

struct summary summarise(const struct exchange *exchange);
