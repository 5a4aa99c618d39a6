#include "linkd/filters/replies.h"

#include "edits.h"

#include "linkd/filters/api_keys.h"
#include "linkd/filters/context.h"
#include "linkd/http/problem.h"
#include "linkd/router/router.h"

static void describe_fixed(struct exchange *exchange, const struct fixed_response *fixed,
                           struct response *response, struct chain *body)
{
    response->status = (uint16_t)fixed->status;
    const struct slice text = slice_of(fixed->body);
    if (text.len == 0)
        return;
    chain_append(body, text);
    if (fixed->type)
        headers_add(&response->headers, &exchange->arena, HEADER_CONTENT_TYPE,
                    slice_of(fixed->type));
}

static void edit_and_respond(struct exchange *exchange, struct response *response,
                             struct chain *body)
{
    const struct request_context *context = context_of(exchange);
    context_stamp(context, response, &exchange->arena);
    edit_response(&response->headers, &context->route->settings->response_headers,
                  &exchange->arena);
    exchange_respond(exchange, response, body);
}

void reply_fixed(struct exchange *exchange)
{
    struct response response = {.body_length = BODY_ABSENT};
    struct chain body = {.store = exchange->home->store};
    describe_fixed(exchange, context_of(exchange)->route->settings->respond, &response, &body);
    edit_and_respond(exchange, &response, &body);
}

void reply_redirect(struct exchange *exchange)
{
    const struct route *route = context_of(exchange)->route;
    const struct slice location = route_location(route, &exchange->request, &exchange->arena);
    if (location.len == 0) {
        exchange_fail(exchange, REASON_BAD_REQUEST);
        return;
    }
    struct response response = {.status = (uint16_t)route->settings->redirect->status,
                                .body_length = BODY_ABSENT};
    headers_add(&response.headers, &exchange->arena, HEADER_LOCATION, location);
    edit_and_respond(exchange, &response, NULL);
}

/* A failure has the route's headers too, since a browser hides an answer without those of CORS.
 * It has none that describe the route's content, or would let a cache keep it. */
static void add_route_headers(struct exchange *exchange, const struct route *route,
                              struct headers *headers)
{
    edit_response(headers, &route->settings->response_headers, &exchange->arena);
    headers_remove(headers, HEADER_CONTENT_TYPE);
    headers_remove(headers, HEADER_CONTENT_ENCODING);
    headers_remove(headers, HEADER_CACHE_CONTROL);
    headers_remove(headers, HEADER_ETAG);
    headers_remove_named(headers, SLICE("Expires"));
}

void reply_refusal(struct exchange *exchange, const struct response *refusal, struct chain *body)
{
    struct response response = *refusal;
    response.headers = (struct headers){0};
    add_route_headers(exchange, context_of(exchange)->route, &response.headers);
    HEADERS_FOR_EACH (header, &refusal->headers)
        headers_remove_named(&response.headers, header->name);
    HEADERS_FOR_EACH (header, &refusal->headers)
        headers_append(&response.headers, &exchange->arena, *header);
    context_respond(exchange, &response, body);
}

/* During a drain the 503 stays, so that a load balancer tries another linkd. */
static bool has_fallback(const struct request_context *context, enum reason reason)
{
    return context->route && context->is_admitted && context->route->settings->fallback &&
           reason_info(reason)->status >= 502 && reason != REASON_DRAINING;
}

static void describe_fallback(struct exchange *exchange, enum reason reason,
                              struct response *response, struct chain *body)
{
    struct arena *arena = &exchange->arena;
    describe_fixed(exchange, context_of(exchange)->route->settings->fallback, response, body);
    problem_mark(response, arena, reason);
    if (response->status < 400)
        headers_remove(&response->headers, HEADER_RETRY_AFTER);
    headers_add(&response->headers, arena, HEADER_CACHE_CONTROL, SLICE("no-store"));
    headers_add_named(&response->headers, arena, SLICE("X-Fallback"),
                      slice_of(reason_info(reason)->name));
}

void reply_failure(struct exchange *exchange, enum reason reason)
{
    struct request_context *context = context_open(exchange);
    struct arena *arena = &exchange->arena;
    struct response response = {.body_length = BODY_ABSENT};
    struct chain body = {.store = exchange->home->store};
    if (context->route)
        add_route_headers(exchange, context->route, &response.headers);

    if (has_fallback(context, reason))
        describe_fallback(exchange, reason, &response, &body);
    else
        problem_describe(&response, &body, arena, reason, context->request_id);
    context->served_fallback = has_fallback(context, reason);

    if (reason == REASON_METHOD_NOT_ALLOWED && context->pattern)
        headers_add(&response.headers, arena, HEADER_ALLOW,
                    pattern_allowed(context->pattern, arena));
    if (reason == REASON_UNAUTHORIZED && context->route)
        headers_add(&response.headers, arena, HEADER_WWW_AUTHENTICATE,
                    api_key_challenge(context->route->settings->auth->api_keys, arena));
    context_respond(exchange, &response, &body);
}
