/* What a gRPC call asks of its route beyond any other request. */
#include "filter.h"

#include "linkd/http/grpc.h"

/* The route's deadline ends with the response's head, and the caller's covers all of a stream. So
 * the server is told the caller's alone. */
static void take_timeout(struct exchange *exchange)
{
    struct request_context *context = context_of(exchange);
    const struct header *field = headers_find(&context->upstream_headers, HEADER_GRPC_TIMEOUT);
    const nanos timeout = field ? grpc_timeout_parse(field->value) : NEVER;
    if (timeout == NEVER)
        return;
    headers_remove(&context->upstream_headers, HEADER_GRPC_TIMEOUT);
    context->grpc_deadline = exchange->began_at + timeout;
    context->budget = MIN(context->budget, MAX(context->grpc_deadline - loop_now(), 0));
    exchange_set_deadline(exchange, context->budget);
}

static enum filter_result prepare_call(struct exchange *exchange, struct filter_state state)
{
    (void)state;
    if (!exchange->request.is_grpc)
        return FILTER_PASS;
    take_timeout(exchange);
    /* A gRPC client that has closed its connection is gone, and HTTP/2 has no gentler hint. */
    if (exchange->cancel_on_close == CANCEL_AUTO)
        exchange->cancel_on_close = CANCEL_ALWAYS;
    return FILTER_PASS;
}

const struct filter grpc_filter = {.applies = route_has_upstream, .on_request = prepare_call};
