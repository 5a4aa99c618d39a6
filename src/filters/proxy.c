#include "linkd/filters/proxy.h"

#include "compression.h"
#include "edits.h"

#include "linkd/base/random.h"
#include "linkd/router/router.h"

struct call *proxy_make_call(struct exchange *exchange, const struct live_upstream *upstream,
                             struct call_request request, const struct relay_rules *rules)
{
    const struct limit_settings *limits = &context_of(exchange)->generation->config->limits;
    request.upstream = upstream->upstream;
    request.plan = upstream->plan;
    request.response_limits = (struct head_limits){limits->response_head, limits->header_fields};
    if (request.host.len == 0 && upstream->settings->host_header == HOST_HEADER_CLIENT)
        request.host = exchange->request.host;
    return call_create(exchange, &request, rules);
}

static struct slice find_tenant(const struct exchange *exchange,
                                const struct request_context *context)
{
    if (context->identity.len)
        return context->identity;
    const char *name = context->generation->config->tenant_header;
    const struct header *given =
        name && context->is_trusted ? headers_find_named(&exchange->request.headers, slice_of(name))
                                    : NULL;
    return given && given->value.len ? given->value : context->client;
}

void proxy_submit(struct exchange *exchange, struct stage *stage, const struct live_pool *pool,
                  void (*then)(struct stage *))
{
    struct request_context *context = context_of(exchange);
    const struct route *route = context->route;
    context->tenant = find_tenant(exchange, context);

    struct job *job = &stage->job;
    job->label = context->request_id;
    job->deadline_shortened = context->budget < route->settings->deadline;
    job->priority = route->settings->priority;
    job->tenant = context->tenant;
    job->tenant_hash = slice_hash(job->tenant);
    job->method = exchange->request.method;
    job->path = exchange->request.path;
    job->route = context->is_admitted ? route->hash : random_mix(route->hash);
    job->resource = job->route ^ slice_hash(exchange->request.path);
    stage->then = then;
    exchange_submit(exchange, stage, pool->pool);
}

/* On the worker. */
static enum delivery review(const struct exchange *exchange, struct response *response,
                            struct arena *arena)
{
    const struct request_context *context = context_of(exchange);
    const struct route_settings *route = context->route->settings;
    context_stamp(context, response, arena);
    edit_response(&response->headers, &route->response_headers, arena);
    return route->compress && compression_wants(exchange, response, arena) ? DELIVER_TO_HANDLER
                                                                           : DELIVER_TO_CLIENT;
}

static void call_is_back(struct stage *stage)
{
    if (stage->failure)
        exchange_fail(stage->exchange, stage->failure);
    else /* the client has no answer yet, so the response was held */
        compression_respond(stage->exchange, &context_of(stage->exchange)->call->relay.answer);
}

/* A Host that the route sets is not among the fields of a call. */
static struct slice take_host(struct headers *headers)
{
    const struct header *header = headers_find(headers, HEADER_HOST);
    if (!header)
        return SLICE("");
    const struct slice host = header->value;
    headers_remove(headers, HEADER_HOST);
    return host;
}

void proxy_forward(struct exchange *exchange)
{
    struct request_context *context = context_of(exchange);
    const struct route *route = context->route;
    const struct route_settings *settings = route->settings;
    struct arena *arena = &exchange->arena;

    if (context->identity.len) {
        const struct slice name = slice_of(context->generation->config->identity_header);
        headers_remove_named(&context->upstream_headers, name); /* it may be among `copy_headers` */
        headers_add_named(&context->upstream_headers, arena, name, context->identity);
    }
    edit_request(&context->upstream_headers, &settings->request_headers, arena);
    const struct slice host =
        settings->request_headers.set.count ? take_host(&context->upstream_headers) : SLICE("");

    const struct call_request request = {
        .method = exchange->request.method,
        .target = route_rewrite(route, exchange->request.target, arena),
        .host = host,
        .headers = context->upstream_headers,
    };
    const struct relay_rules rules = {
        .review = review,
        .hold_limit = COMPRESSION_MAX_BYTES,
        .idle_timeout = settings->idle_timeout,
        .long_poll = settings->long_poll,
    };
    context->call = proxy_make_call(exchange, route->upstream, request, &rules);
    proxy_submit(exchange, &context->call->relay.stage, route->pool, call_is_back);
}
