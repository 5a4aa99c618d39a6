/* The two filters that take in a request's body. The first buffers its start, and the second spools
 * the rest of one that has no length, or both bodies on a route with `spool`. */
#include "request_body.h"

#include "filter.h"

static enum filter_result read_body(struct exchange *exchange, struct filter_state state)
{
    (void)state;
    const struct route_settings *route = context_of(exchange)->route->settings;
    exchange->cancel_on_close = route->cancel_on_close;
    exchange_read_body(exchange, (struct body_rules){route->buffer_request, route->max_body},
                       pipeline_resume);
    return FILTER_STOP;
}

const struct filter request_body_filter = {.applies = route_has_upstream, .on_request = read_body};

static bool spools_unsized(const struct route_settings *route)
{
    return route->buffer_is_auto || route->spool;
}

static bool route_spools(const struct generation *generation, const struct route_settings *route)
{
    return route_has_upstream(generation, route) && spools_unsized(route);
}

/* Many applications, such as those behind WSGI, take a request with no length for an empty one. */
static bool may_need_length(const struct exchange *exchange)
{
    return !exchange->request.is_grpc &&
           context_of(exchange)->destination.upstream->settings->protocol != UPSTREAM_HTTP2;
}

bool request_keeps_length(const struct exchange *exchange)
{
    const struct route_settings *route = context_of(exchange)->route->settings;
    const bool is_buffered = exchange->has_whole_body && route->buffer_request > 0 &&
                             exchange->bytes_in <= route->buffer_request;
    return may_need_length(exchange) && (spools_unsized(route) || is_buffered);
}

static enum filter_result spool_body(struct exchange *exchange, struct filter_state state)
{
    (void)state;
    const struct request_context *context = context_of(exchange);
    const struct spool_settings *settings = &context->generation->config->spool;
    const bool spools_both = context->route->settings->spool && !exchange->request.is_grpc;
    const bool lacks_length =
        exchange->request.body_length == BODY_UNSIZED && may_need_length(exchange);
    if (spools_both)
        exchange_spool_response(exchange, settings);
    if (exchange->has_whole_body || !(spools_both || lacks_length))
        return FILTER_PASS;
    exchange_spool_body(exchange, settings, pipeline_resume);
    return FILTER_STOP;
}

const struct filter spool_body_filter = {.applies = route_spools, .on_request = spool_body};
