#include "replies.h"

#include "api_keys.h"
#include "edits.h"
#include "routing.h"
#include "visit.h"

#include "linkd/http/problem.h"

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
    const struct visit *visit = visit_of(exchange);
    visit_stamp(visit, response, &exchange->arena);
    edit_response(&response->headers, &visit->route->settings->response_headers, &exchange->arena);
    exchange_respond(exchange, response, body);
}

void reply_fixed(struct exchange *exchange)
{
    struct response response = {.body_length = BODY_ABSENT};
    struct chain body = {.store = exchange->home->store};
    describe_fixed(exchange, visit_of(exchange)->route->settings->respond, &response, &body);
    edit_and_respond(exchange, &response, &body);
}

void reply_redirect(struct exchange *exchange)
{
    const struct route *route = visit_of(exchange)->route;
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
    add_route_headers(exchange, visit_of(exchange)->route, &response.headers);
    HEADERS_FOR_EACH (header, &refusal->headers)
        headers_remove_named(&response.headers, header->name);
    HEADERS_FOR_EACH (header, &refusal->headers)
        headers_append(&response.headers, &exchange->arena, *header);
    visit_respond(exchange, &response, body);
}

/* During a drain the 503 stays, so that a load balancer tries another linkd. */
static bool has_fallback(const struct visit *visit, enum reason reason)
{
    return visit->route && visit->is_admitted && visit->route->settings->fallback &&
           reason_info(reason)->status >= 502 && reason != REASON_DRAINING;
}

static void describe_fallback(struct exchange *exchange, enum reason reason,
                              struct response *response, struct chain *body)
{
    struct arena *arena = &exchange->arena;
    describe_fixed(exchange, visit_of(exchange)->route->settings->fallback, response, body);
    problem_mark(response, arena, reason);
    if (response->status < 400)
        headers_remove(&response->headers, HEADER_RETRY_AFTER);
    headers_add(&response->headers, arena, HEADER_CACHE_CONTROL, SLICE("no-store"));
    headers_add_named(&response->headers, arena, SLICE("X-Fallback"),
                      slice_of(reason_info(reason)->name));
}

void reply_failure(struct exchange *exchange, enum reason reason)
{
    struct visit *visit = visit_open(exchange);
    struct arena *arena = &exchange->arena;
    struct response response = {.body_length = BODY_ABSENT};
    struct chain body = {.store = exchange->home->store};
    if (visit->route)
        add_route_headers(exchange, visit->route, &response.headers);

    if (has_fallback(visit, reason))
        describe_fallback(exchange, reason, &response, &body);
    else
        problem_describe(&response, &body, arena, reason, visit->request_id);
    visit->served_fallback = has_fallback(visit, reason);

    if (reason == REASON_METHOD_NOT_ALLOWED && visit->pattern)
        headers_add(&response.headers, arena, HEADER_ALLOW, pattern_allowed(visit->pattern, arena));
    if (reason == REASON_UNAUTHORIZED && visit->route)
        headers_add(&response.headers, arena, HEADER_WWW_AUTHENTICATE,
                    api_key_challenge(visit->route->settings->auth->api_keys, arena));
    visit_respond(exchange, &response, &body);
}
