/* What the gateway knows of one exchange. It is the exchange's `context`, and lives in its arena.
 *
 * Only the exchange's loop writes it. While a stage is out, that stage's worker may read what was
 * set before. */
#pragma once

#include "linkd/exchange/exchange.h"
#include "linkd/filters/generation.h"

/* Empty for CACHE_UNUSED. */
struct slice cache_result_name(enum cache_result result);

struct request_context {
    /* Once a response has begun, a reload may take these away and leave NULL. */
    const struct generation *generation;
    const struct pattern *pattern; /* NULL if none matched */
    const struct route *route;     /* NULL if none matched */
    struct displaced displaced;
    struct destination destination; /* the route's, unless a filter chooses another */
    const struct pipeline *pipeline;

    /* The pipeline's own. */
    size_t step; /* the request filter that it has reached */
    char *filter_memory;
    struct held_response *held; /* NULL unless the body filters have it */
    uint32_t body_filters;      /* those that want the upstream's; the fetch's thread sets it */

    struct slice request_id;
    struct slice peer;       /* the peer's address; empty on a Unix socket */
    struct slice client;     /* the peer's address, or the one a trusted proxy gave; or "unix" */
    struct ip client_ip;     /* the same, if `has_client_ip` */
    struct slice identity;   /* who it authenticated as; may be empty */
    struct slice credential; /* the name of a field that proved it, which goes no further */
    const struct headers *claims; /* what else the upstream is to be told of it; may be NULL */

    /* These are set once an upstream is to be asked. */
    struct headers upstream_headers;
    struct slice public_host; /* the host and port that the client used, as far as linkd knows */
    struct slice trace_id;    /* 32 hexadecimal digits, or empty */
    struct slice tenant;      /* whose share it is shed from */
    nanos budget;             /* the route's deadline, or the client's if that is shorter */
    nanos grpc_deadline;      /* a gRPC caller's own, however long; 0 if it gave none */

    struct slice early_tenant; /* who a rate limit took it for before authentication, if any did */

    uint64_t new_sticky_key; /* made up for a client that had no sticky cookie, or 0 */

    struct subrequest *subrequest;
    struct subscription *auth_fetch, *fetch; /* NULL if they were not made */

    /* Under whose names it is logged and counted. The second may be NULL. */
    struct resource *route_counters, *pool_counters;

    struct cache_context *cache_context;
    enum cache_result cache_result;
    bool has_route, has_client_ip;
    bool is_https;         /* the scheme that the client used, as far as linkd knows */
    bool is_trusted;       /* the peer is among `trusted_proxies` */
    bool is_named_by_auth; /* `identity` is from the route's `auth`, and not from a certificate */
    bool is_operational;   /* an operational endpoint answered it */
    bool served_fallback;
};

static inline struct request_context *context_of(const struct exchange *exchange)
{
    return exchange->context;
}

/* Makes a zeroed `context` the exchange's. The request need not be valid. */
void context_init(struct request_context *context, struct exchange *exchange,
                  const struct generation *generation);

/* Once the exchange is finished. */
void context_clear(struct request_context *context);

/* The routes whose rate limits and header edits apply: those that gave way, and last its own. NULL
 * for an `index` beyond them. */
static inline const struct route *context_ruling_route(const struct request_context *context,
                                                       size_t index)
{
    if (index < context->displaced.count)
        return context->displaced.items[index];
    return index == context->displaced.count ? context->route : NULL;
}

/* Chooses where the request goes. A filter may choose again, until the upstream has headers. */
static inline void context_choose(struct request_context *context, struct destination destination)
{
    context->destination = destination;
    context->pool_counters = destination.pool ? destination.pool->counters : NULL;
}

static inline struct arrival context_arrival(const struct exchange *exchange)
{
    const struct request_context *context = context_of(exchange);
    return (struct arrival){exchange->peer.listener, context->client, context->request_id,
                            context->is_https, context->is_trusted};
}

static inline struct slice context_scheme(const struct request_context *context)
{
    return context->is_https ? SLICE("https") : SLICE("http");
}
