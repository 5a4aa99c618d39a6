/* What the gateway knows of one exchange. It is the exchange's `context`, and lives in its arena.
 *
 * Only the exchange's loop writes it, and never while a stage is out, so that stage's worker may
 * read it. */
#pragma once

#include "linkd/filters/generation.h"

/* The gateway as one client loop sees it. It is that loop's own. */
struct loop_context {
    struct gateway *gateway;
    struct loop *loop;
    size_t index;                  /* among the gateway's loops */
    struct generation *generation; /* the one that new requests get */
};

struct request_context {
    struct loop_context *loop;
    struct generation *generation; /* pinned until the exchange is finished */
    const struct pattern *pattern; /* NULL if none matched */
    const struct route *route;     /* NULL if none matched */

    struct slice request_id;
    struct slice peer;     /* the peer's address; empty on a Unix socket */
    struct slice client;   /* the peer's address, or the one a trusted proxy gave; or "unix" */
    struct slice identity; /* who it authenticated as; may be empty */

    /* These are set once an upstream is to be asked. */
    struct headers upstream_headers; /* what goes there */
    struct slice trace_id;           /* 32 hexadecimal digits */
    struct slice tenant;             /* whose share it is shed from */
    nanos budget;                    /* the route's deadline, or the client's if that is shorter */

    struct call *auth_call, *call;            /* NULL if they were not made */
    void (*admit)(struct exchange *exchange); /* what follows `auth_call`, if it says yes */

    bool is_trusted;     /* the peer is among `trusted_proxies` */
    bool is_admitted;    /* it has passed its route's authentication, if there is any */
    bool is_operational; /* an operational endpoint answered it */
    bool served_fallback;
};

static inline struct request_context *context_of(const struct exchange *exchange)
{
    return exchange->context;
}

/* Makes the exchange's context, unless it has one. The request need not be valid. */
struct request_context *context_open(struct exchange *exchange);

/* On any thread: gives a response its X-Request-Id, and a Date if it has none. */
void context_stamp(const struct request_context *context, struct response *response,
                   struct arena *arena);

/* Stamps a response and answers with it. `body` may be NULL. */
void context_respond(struct exchange *exchange, struct response *response, struct chain *body);
