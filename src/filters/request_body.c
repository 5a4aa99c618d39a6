/* The two filters that take in a request's body. The first buffers its start, and the second spools
 * the rest of one that has no length. */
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

static bool route_spools(const struct generation *generation, const struct route_settings *route)
{
    return route_has_upstream(generation, route) && route->spools_body;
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
    return may_need_length(exchange) && (route->spools_body || is_buffered);
}

static enum filter_result spool_body(struct exchange *exchange, struct filter_state state)
{
    (void)state;
    if (exchange->has_whole_body || !may_need_length(exchange))
        return FILTER_PASS;
    exchange_spool_body(exchange, &context_of(exchange)->generation->config->spool,
                        pipeline_resume);
    return FILTER_STOP;
}

const struct filter spool_body_filter = {.applies = route_spools, .on_request = spool_body};
