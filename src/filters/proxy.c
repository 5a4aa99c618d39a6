/* The filter that sends a request to its upstream, and all that the others need of a fetch. */
#include "proxy.h"

#include "filter.h"
#include "request_body.h"
#include "sticky.h"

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

static void complete_params(struct exchange *exchange, const struct live_upstream *upstream,
                            struct fetch_params *params)
{
    struct request_context *context = context_of(exchange);
    const struct limit_settings *limits = &context->generation->config->limits;
    params->upstream = upstream->upstream;
    if (upstream->settings->sticky)
        params->stickiness = sticky_session(exchange, upstream->settings);
    params->response_limits = (struct head_limits){limits->response_head, limits->header_fields};
    params->label = context->request_id;
    params->tenant = context->tenant = client_tenant(exchange);
}

/* Empty for the server's own. */
static struct slice host_for(const struct live_upstream *upstream, struct slice clients)
{
    return upstream->settings->host_header == HOST_HEADER_CLIENT ? clients : SLICE("");
}

static enum delivery hold(const struct exchange *exchange, struct response *response,
                          struct arena *arena)
{
    (void)exchange, (void)arena;
    return response->status / 100 == 2 ? DELIVER_NOWHERE : DELIVER_TO_HANDLER;
}

static void subrequest_is_back(struct stage *stage)
{
    struct exchange *exchange = stage->exchange;
    const struct request_context *context = context_of(exchange);
    struct client_response *response = &context->auth_fetch->response;
    if (stage->failure) {
        exchange_fail(exchange, stage->failure);
        return;
    }
    context->subrequest->done(exchange, context->subrequest->state, &response->head,
                              &response->bytes);
    chain_clear(&response->bytes);
}

void proxy_subrequest(struct exchange *exchange, const struct subrequest *subrequest)
{
    struct request_context *context = context_of(exchange);
    const struct destination *to = &subrequest->destination;
    struct fetch_params params = {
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
    complete_params(exchange, to->upstream, &params);
    context->auth_fetch = exchange_fetch(exchange, &params, &rules);
    submit(exchange, &context->auth_fetch->stage, to->pool, subrequest_is_back);
}

enum delivery proxy_filter_head(const struct exchange *exchange, struct response *response,
                                struct arena *arena)
{
    const struct fetch *fetch = context_of(exchange)->fetch->fetch;
    const filter_set wanting =
        pipeline_filter_head(exchange, (struct outgoing){.response = response,
                                                         .origin = FROM_UPSTREAM,
                                                         .arena = arena,
                                                         .server = fetch->server,
                                                         .stickiness = fetch->stickiness});
    context_of(exchange)->body_filters = wanting;
    if (!wanting)
        return DELIVER_TO_CLIENT;
    return response->body_length >= 0 && (size_t)response->body_length <= HELD_BODY_LIMIT
               ? DELIVER_TO_HANDLER
               : DELIVER_FILTERED;
}

/* The client has no response yet, so there is none or it was held. */
void proxy_fetch_is_back(struct stage *stage)
{
    struct exchange *exchange = stage->exchange;
    const struct request_context *context = context_of(exchange);
    if (stage->failure) {
        exchange_fail(exchange, stage->failure);
        return;
    }
    struct held_response held = {
        .head = context->fetch->response.head,
        .body.store = exchange->loop_context->store,
        .wanting = context->body_filters,
    };
    chain_move(&held.body, &context->fetch->response.bytes);
    pipeline_filter_body(exchange, &held);
}

struct slice proxy_take_host(struct exchange *exchange)
{
    struct request_context *context = context_of(exchange);
    const struct header *header = headers_find(&context->upstream_headers, HEADER_HOST);
    if (!header)
        return host_for(context->destination.upstream, exchange->request.host);
    const struct slice host = header->value;
    headers_remove(&context->upstream_headers, HEADER_HOST);
    return host;
}

struct fetch_params proxy_params(struct exchange *exchange)
{
    struct request_context *context = context_of(exchange);
    const struct route_settings *route = context->route->settings;
    const struct slice host = proxy_take_host(exchange);
    const struct arrival arrival = context_arrival(exchange);
    return (struct fetch_params){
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
}

struct subscription *proxy_subscribe(struct exchange *exchange, struct fetch_params *params,
                                     head_filter *filter_head)
{
    struct request_context *context = context_of(exchange);
    const struct subscription_rules rules = {
        .filter_head = filter_head,
        .filter_stream = pipeline_filter_stream,
        .hold_limit = HELD_BODY_LIMIT,
        .keeps_length = request_keeps_length(exchange),
    };
    complete_params(exchange, context->destination.upstream, params);
    return context->fetch = exchange_fetch(exchange, params, &rules);
}

void proxy_submit(struct exchange *exchange, void (*then)(struct stage *))
{
    const struct request_context *context = context_of(exchange);
    submit(exchange, &context->fetch->stage, context->destination.pool, then);
}

struct fetch *proxy_make_background(struct exchange *exchange, const struct fetch_params *params)
{
    const struct request_context *context = context_of(exchange);
    struct affinity *affinity = NULL;
    struct chain no_body = {0};
    struct fetch_params own = *params;
    own.affinity = &affinity;
    own.body = &no_body;
    own.request.body_length = BODY_ABSENT;
    complete_params(exchange, context->destination.upstream, &own);
    struct fetch *fetch = fetch_create(&own, exchange->loop_context->store);
    affinity_end(affinity);
    fetch->job.client_loop = exchange->loop_context->loop;
    fetch->job.submitted_at = loop_now();
    fetch->job.deadline = loop_now() + context->route->settings->deadline;
    fetch->job.priority = PRIORITY_LOW;
    return fetch;
}

static enum filter_result forward(struct exchange *exchange, struct filter_state state)
{
    (void)state;
    struct fetch_params params = proxy_params(exchange);
    proxy_subscribe(exchange, &params, proxy_filter_head);
    proxy_submit(exchange, proxy_fetch_is_back);
    return FILTER_STOP;
}

const struct filter proxy_filter = {.applies = route_has_upstream, .on_request = forward};
