/* How a finished exchange went, as both the access log and the counters tell it. */
#pragma once

#include "linkd/filters/context.h"
#include "linkd/http/grpc.h"

/* The duration of a step that never began. */
#define NOT_REACHED ((nanos)-1)

struct summary {
    /* As sent. It is the reason's for a client that got no response, and for a gRPC call that linkd
     * refused, whose 200 would hide that. */
    unsigned status;
    enum grpc_status grpc_status; /* the upstream's, or linkd's own */
    nanos queue_time, auth_time, upstream_time, total_time;

    /* The same two as measures of speed. A stream lasts as long as it likes, so for one they stop
     * at its response head. */
    nanos upstream_latency, total_latency;
};

struct summary summarise(const struct exchange *exchange);
