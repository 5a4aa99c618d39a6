/* The filters that send a request to its upstream, and all that the others need of a fetch. */
#include "proxy.h"

#include "filter.h"
#include "sticky.h"

#include "linkd/base/random.h"
#include "linkd/filters/client.h"
#include "linkd/router/target.h"

static void submit(struct exchange *exchange, struct stage *stage, const struct live_pool *pool,
                   void (*then)(struct stage *))
{
    const struct request_context *context = context_of(exchange);
    const struct route *route = context->route;
    struct job *job = stage->job;
    job->deadline_shortened = context->budget < route->settings->deadline;
    job->priority = route->settings->priority;
    stage->then = then;
    exchange_submit(exchange, stage, pool->pool);
}

void proxy_submit_job(struct exchange *exchange, struct job_stage *stage,
                      const struct live_pool *pool, void (*then)(struct stage *))
{
    struct request_context *context = context_of(exchange);
    stage->stage.job = &stage->job;
    stage->job.label = context->request_id;
    stage->job.tenant = context->tenant = client_tenant(exchange);
    stage->job.method = exchange->request.method;
    stage->job.path = exchange->request.path;
    submit(exchange, &stage->stage, pool, then);
}

static struct subscription *make_fetch(struct exchange *exchange,
                                       const struct live_upstream *upstream,
                                       struct fetch_order *order,
                                       const struct subscription_rules *rules)
{
    struct request_context *context = context_of(exchange);
    const struct limit_settings *limits = &context->generation->config->limits;
    order->upstream = upstream->upstream;
    if (upstream->settings->sticky)
        order->stickiness = sticky_session(exchange, upstream->settings);
    order->response_limits = (struct head_limits){limits->response_head, limits->header_fields};
    order->label = context->request_id;
    order->tenant = context->tenant = client_tenant(exchange);
    return exchange_fetch(exchange, order, rules);
}

/* Empty for the server's own. */
static struct slice host_for(const struct live_upstream *upstream, struct slice clients)
{
    return upstream->settings->host_header == HOST_HEADER_CLIENT ? clients : SLICE("");
}

static enum delivery hold(const struct exchange *exchange, struct response *response,
                          struct arena *arena)
{
    (void)exchange, (void)response, (void)arena;
    return DELIVER_TO_HANDLER;
}

static void subrequest_is_back(struct stage *stage)
{
    struct exchange *exchange = stage->exchange;
    const struct request_context *context = context_of(exchange);
    struct answer *response = &context->auth_fetch->answer;
    if (stage->failure) {
        exchange_fail(exchange, stage->failure);
        return;
    }
    context->subrequest->done(exchange, context->subrequest->state, &response->head,
                              &response->bytes);
    chain_clear(&response->bytes);
}

void proxy_ask(struct exchange *exchange, const struct subrequest *subrequest)
{
    struct request_context *context = context_of(exchange);
    const struct destination *to = &subrequest->destination;
    struct fetch_order order = {
        .request.method = SLICE("GET"),
        .request.target = subrequest->target,
        .request.host = host_for(to->upstream, subrequest->host),
        .request.headers = subrequest->headers,
        .idle_timeout = NEVER,
    };
    const struct subscription_rules rules = {
        .filter_head = hold,
        .hold_limit = subrequest->max_body,
        .is_subrequest = true,
    };
    context->subrequest = ARENA_NEW(&exchange->arena, struct subrequest);
    *context->subrequest = *subrequest;
    context->auth_fetch = make_fetch(exchange, to->upstream, &order, &rules);
    submit(exchange, &context->auth_fetch->stage, to->pool, subrequest_is_back);
}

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

static bool route_gathers(const struct generation *generation, const struct route_settings *route)
{
    return route_has_upstream(generation, route) && route->gathers_body;
}

/* Many applications, such as those behind WSGI, take a request with no length for an empty one. */
static enum filter_result gather_body(struct exchange *exchange, struct filter_state state)
{
    (void)state;
    if (exchange->has_whole_body || exchange->request.is_grpc ||
        context_of(exchange)->destination.upstream->settings->protocol == UPSTREAM_HTTP2)
        return FILTER_PASS;
    exchange_gather_body(exchange, &context_of(exchange)->generation->config->spool,
                         pipeline_resume);
    return FILTER_STOP;
}

const struct filter gather_body_filter = {.applies = route_gathers, .on_request = gather_body};

/* On the fetch's thread. */
static enum delivery filter_head(const struct exchange *exchange, struct response *response,
                                 struct arena *arena)
{
    const filter_set wanting = pipeline_filter_head(exchange, FROM_UPSTREAM, response, arena);
    context_of(exchange)->body_filters = wanting;
    return wanting ? DELIVER_TO_HANDLER : DELIVER_TO_CLIENT;
}

/* The client has no response yet, so there is none or it was held. */
static void fetch_is_back(struct stage *stage)
{
    struct exchange *exchange = stage->exchange;
    const struct request_context *context = context_of(exchange);
    struct answer *held = &context->fetch->answer;
    if (stage->failure)
        exchange_fail(exchange, stage->failure);
    else
        pipeline_filter_body(exchange, context->body_filters, &held->head, &held->bytes);
}

struct slice proxy_take_host(struct exchange *exchange)
{
    struct request_context *context = context_of(exchange);
    const struct header *header = header_edits_are_empty(&context->route->settings->request_headers)
                                      ? NULL
                                      : headers_find(&context->upstream_headers, HEADER_HOST);
    if (!header)
        return host_for(context->destination.upstream, exchange->request.host);
    const struct slice host = header->value;
    headers_remove(&context->upstream_headers, HEADER_HOST);
    return host;
}

static enum filter_result forward(struct exchange *exchange, struct filter_state state)
{
    (void)state;
    struct request_context *context = context_of(exchange);
    const struct route_settings *route = context->route->settings;
    const struct slice host = proxy_take_host(exchange);
    const struct arrival arrival = context_arrival(exchange);
    struct fetch_order order = {
        .request.method = exchange->request.method,
        .request.target = route_target(route, &exchange->request, &arrival, &exchange->arena),
        .request.host = host,
        .request.headers = context->upstream_headers,
        .request.takes_trailers = exchange->request.takes_trailers,
        .request.is_grpc = exchange->request.is_grpc,
        .request.grpc_deadline = context->grpc_deadline,
        .idle_timeout = route->idle_timeout,
        .long_poll = route->long_poll,
    };
    const struct subscription_rules rules = {
        .filter_head = filter_head,
        .hold_limit = HELD_BODY_LIMIT,
    };
    context->fetch = make_fetch(exchange, context->destination.upstream, &order, &rules);
    submit(exchange, &context->fetch->stage, context->destination.pool, fetch_is_back);
    return FILTER_STOP;
}

const struct filter proxy_filter = {.applies = route_has_upstream, .on_request = forward};
