/* The operational endpoints: /healthz, /readyz, /stats, /metrics, /status and /cache. */
#pragma once

#include "linkd/exchange/exchange.h"

struct pattern;
struct snapshot;

/* On a client loop, for the operational endpoints: adds what only the daemon knows. */
typedef void describe_daemon(struct snapshot *snapshot, void *context);

enum gateway_phase {
    PHASE_SERVING,
    PHASE_LEAVING,  /* /readyz fails, and requests are still served */
    PHASE_DRAINING, /* only open connections are served */
};

/* What the endpoints report on. Only `phase` changes once the client loops run. */
struct admin {
    struct access_log *access_log;
    describe_daemon *describe;
    void *describe_context;
    _Atomic enum gateway_phase phase;
};

/* Whether admin_respond() would answer. */
bool admin_would_respond(const struct exchange *exchange, const struct pattern *pattern);

/* On the exchange's loop, once its context is made. If the request is for one of the endpoints and
 * its sender may have it, answers, sets `is_operational` and returns true. It answers everything
 * that came to `admin_listen`.
 *
 * `pattern` is what the router matched, or NULL. */
bool admin_respond(struct admin *admin, struct exchange *exchange, const struct pattern *pattern);
