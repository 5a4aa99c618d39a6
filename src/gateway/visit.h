/* What the gateway knows of one exchange. It is the exchange's `context`, and lives in its arena.
 *
 * Only the exchange's loop writes it, and never while a stage is out, so that stage's worker may
 * read it. */
#pragma once

#include "generation.h"

struct visit {
    struct gateway_port *port;
    struct generation *generation; /* pinned until the exchange is finished */
    const struct route *route;     /* NULL if none matched */

    struct slice request_id;
    struct slice trace_id; /* 32 hexadecimal digits; empty until an upstream is asked */
    struct slice client;   /* the peer's address, or the one a trusted proxy gave; or "unix" */
    struct slice identity; /* who it authenticated as; may be empty */
    struct slice tenant;   /* whose share it is shed from; empty until an upstream is asked */

    struct call *auth_call, *call; /* NULL if they were not made */

    bool is_trusted;     /* the peer is among `trusted_proxies` */
    bool is_forwarded;   /* the request came with a forwarding header, believed or not */
    bool is_operational; /* an operational endpoint answered it */
    bool served_fallback;
};

static inline struct visit *visit_of(const struct exchange *exchange)
{
    return exchange->context;
}

/* Answers with a response of linkd's own, adding Date and X-Request-Id. `body` may be NULL. */
void visit_respond(struct exchange *exchange, struct response *response, struct chain *body);
