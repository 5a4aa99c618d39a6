#include "linkd/filters/context.h"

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
    context->request_id = given && request_id_is_tame(given->value)
                              ? given->value
                              : request_id_make(&exchange->arena);
}

void context_clear(struct request_context *context)
{
    if (context->held)
        chain_clear(&context->held->body);
}
