/* Tells the upstream who was authenticated, by whichever filter. */
#include "filter.h"

static bool authenticates(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return route->upstream && route->auth;
}

static enum filter_result add_identity(struct exchange *exchange, struct filter_state state)
{
    (void)state;
    struct request_context *context = context_of(exchange);
    if (context->identity.len == 0)
        return FILTER_PASS;
    const struct slice name = arena_copy(&exchange->arena, context->generation->identity_header);
    headers_remove_named(&context->upstream_headers, name); /* it may be among `copy_headers` */
    headers_add_named(&context->upstream_headers, &exchange->arena, name, context->identity);
    return FILTER_PASS;
}

const struct filter identity_filter = {.applies = authenticates, .on_request = add_identity};
