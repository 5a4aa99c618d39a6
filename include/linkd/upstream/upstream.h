/* An upstream: its servers, their health, and the connections to them. It outlives reloads. */
#pragma once

#include "linkd/exchange/relay.h"

struct upstream;

/* What one generation of settings needs from files, such as the CAs to trust. */
struct upstream_plan;

/* Around all other use, on the main thread. */
void upstream_library_start(void);
void upstream_library_stop(void);

/* The versions of libcurl and what it is built with, for `linkd -V`. */
const char *upstream_library_version(void);

/* Reads files and starts nothing, so `linkd -t` can call it. `settings` outlive the plan. */
struct upstream_plan *upstream_plan_create(const struct upstream_settings *settings,
                                           struct error *error);
void upstream_plan_destroy(struct upstream_plan *plan);

/* These three are for the control thread, whose loop also runs health checks and schedules name
 * lookups. None of them waits for the network. What is needed of a plan is copied. */
struct upstream *upstream_create(struct loop *control, const struct upstream_plan *plan);
void upstream_configure(struct upstream *upstream, const struct upstream_plan *plan);
/* Once no call uses it. Workers may still hold idle connections, which they close in time. */
void upstream_destroy(struct upstream *upstream);

/* Any thread. The endpoints go in `arena`. */
void upstream_stats(struct upstream *upstream, struct upstream_stats *stats, struct arena *arena);

/* What to ask. All that it points to lasts as long as the exchange. */
struct call_request {
    struct upstream *upstream;
    const struct upstream_plan *plan;
    struct slice method, target;
    struct slice host; /* empty for the server's own */

    /* Valid and end-to-end. The call adds Host, framing, X-Request-Timeout-Ms, and for a WebSocket
     * Upgrade and Connection. */
    struct headers headers;
    struct head_limits response_limits;
};

/* A stage that asks an upstream. Unless it is a side call, the exchange's body goes with it, and
 * so does its wish for a WebSocket. */
struct call {
    struct relay relay;
    struct call_request request;

    /* For the log, once the stage is back. */
    struct slice server; /* the last one tried */
    unsigned retries;

    struct transfer *transfer; /* the worker's own */
};

/* On the exchange's loop, from its arena. The caller then treats it as relay_init() says. */
struct call *call_create(struct exchange *exchange, const struct call_request *request,
                         const struct relay_rules *rules);
