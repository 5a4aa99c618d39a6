#include "linkd/filters/context.h"

#include "filter.h"
#include "ids.h"

#include "linkd/filters/client.h"

void context_init(struct request_context *context, struct exchange *exchange,
                  const struct generation *generation)
{
    exchange->context = context;
    context->generation = generation;
    context->pipeline = generation->unrouted;
    context->route_counters = generation->unrouted_counters;
    client_identify(exchange);

    const struct header *given =
        context->is_trusted ? headers_find(&exchange->request.headers, HEADER_X_REQUEST_ID) : NULL;
    context->request_id = given && request_id_is_safe(given->value)
                              ? given->value
                              : request_id_make(&exchange->arena);
}

void context_clear(struct request_context *context)
{
    if (context->held)
        chain_clear(&context->held->body);
}

struct slice cache_result_name(enum cache_result result)
{
    static const char *const names[CACHE_RESULTS] = {
        [CACHE_HIT] = "hit",   [CACHE_STALE] = "stale",   [CACHE_COLLAPSED] = "collapsed",
        [CACHE_MISS] = "miss", [CACHE_BYPASS] = "bypass", [CACHE_REVALIDATED] = "revalidated",
    };
    return slice_of(names[result]);
}
