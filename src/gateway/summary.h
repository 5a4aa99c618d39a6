/* How a finished exchange went, as both the access log and the tallies tell it. */
#pragma once

#include "visit.h"

/* The duration of a step that never began. */
#define NOT_REACHED ((nanos)-1)

struct summary {
    unsigned status; /* as sent; for a client that got no answer, that of the reason */
    nanos queue_time, auth_time, upstream_time, total_time;
};

struct summary summarise(const struct exchange *exchange);
