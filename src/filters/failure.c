#include "linkd/filters/failure.h"

#include "filter.h"
#include "respond.h"

#include "linkd/http/grpc.h"
#include "linkd/http/problem.h"

/* During a drain the 503 stays, so that a load balancer tries another linkd. */
static bool has_fallback(const struct exchange *exchange, enum reason reason)
{
    const struct route *route = context_of(exchange)->route;
    return route && route->settings->fallback && pipeline_has_admitted(exchange) &&
           reason_info(reason)->status >= 502 && reason != REASON_DRAINING;
}

static void describe_fallback(struct exchange *exchange, enum reason reason,
                              struct response *response, struct chain *body)
{
    struct arena *arena = &exchange->arena;
    fixed_response_describe(context_of(exchange)->route->settings->fallback, response, body, arena);
    problem_mark(response, arena, reason);
    if (response->status < 400)
        headers_remove(&response->headers, HEADER_RETRY_AFTER);
    headers_add(&response->headers, arena, HEADER_CACHE_CONTROL, SLICE("no-store"));
    headers_add_named(&response->headers, arena, SLICE("X-Fallback"),
                      slice_of(reason_info(reason)->name));
}

/* A head that is all of its response, which is how a gRPC server refuses a call. */
static void describe_for_grpc(struct response *response, struct arena *arena, enum reason reason)
{
    response->status = 200;
    headers_add(&response->headers, arena, HEADER_CONTENT_TYPE, SLICE(GRPC_MEDIA_TYPE));
    grpc_describe_failure(&response->headers, arena, reason);
    problem_mark(response, arena, reason);
}

void failure_respond(struct exchange *exchange, enum reason reason)
{
    if (pipeline_filter_failure(exchange, reason))
        return;
    struct request_context *context = context_of(exchange);
    struct arena *arena = &exchange->arena;
    struct response response = {.body_length = BODY_ABSENT};
    struct chain body = {.store = exchange->loop_context->store};
    context->served_fallback = !exchange->request.is_grpc && has_fallback(exchange, reason);
    if (exchange->request.is_grpc)
        describe_for_grpc(&response, arena, reason);
    else if (context->served_fallback)
        describe_fallback(exchange, reason, &response, &body);
    else
        problem_describe(&response, &body, arena, reason, context->request_id);

    if (reason == REASON_METHOD_NOT_ALLOWED && context->pattern)
        headers_add(&response.headers, arena, HEADER_ALLOW,
                    pattern_allowed(context->pattern, arena));
    pipeline_respond(exchange, FROM_FAILURE, &response, &body);
}
