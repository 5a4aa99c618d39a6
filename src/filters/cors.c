/* Cross-origin requests, by the CORS protocol of the Fetch standard. linkd answers preflights, and
 * has the last word on which origin may read a response, its own errors included. */
#include "linkd/filters/cors.h"

#include "filter.h"

#define ALLOW_ORIGIN SLICE("Access-Control-Allow-Origin")
#define ALLOW_CREDENTIALS SLICE("Access-Control-Allow-Credentials")
#define EXPOSE_HEADERS SLICE("Access-Control-Expose-Headers")

/* A page needs these to act on an error of linkd's. */
#define FAILURE_HEADERS SLICE("Retry-After, WWW-Authenticate, Proxy-Status, X-Request-Id")

static const struct cors_settings *settings_of(const struct exchange *exchange)
{
    return context_of(exchange)->route->settings->cors;
}

/* Empty unless the request is a preflight. */
static struct slice asked_method(const struct request *request)
{
    if (!slice_equal(request->method, SLICE("OPTIONS")) ||
        !headers_value_named(&request->headers, SLICE("Origin")).len)
        return SLICE("");
    const struct slice method =
        headers_value_named(&request->headers, SLICE("Access-Control-Request-Method"));
    return is_token(method) ? method : SLICE("");
}

bool cors_route_preflight(struct exchange *exchange, struct routing *routing)
{
    const struct slice method = asked_method(&exchange->request);
    if (method.len == 0)
        return false;
    struct request intended = exchange->request;
    intended.method = method;
    const struct arrival arrival = context_arrival(exchange);
    *routing = route_request(context_of(exchange)->generation->router, &intended, &arrival,
                             &exchange->arena);
    return routing->route && routing->route->settings->cors;
}

static bool is_host_char(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '_' || c == '.';
}

/* The `*` of a pattern stands for one or more labels of a host. */
static bool origin_matches(struct slice origin, struct slice pattern)
{
    const size_t star = slice_find(pattern, '*');
    if (star == pattern.len)
        return slice_equal(origin, pattern);
    const struct slice suffix = slice_from(pattern, star + 1);
    if (origin.len < pattern.len || !slice_starts_with(origin, slice_upto(pattern, star)) ||
        !slice_equal(slice_from(origin, origin.len - suffix.len), suffix))
        return false;
    for (size_t i = star; i < origin.len - suffix.len; i++)
        if (!is_host_char(origin.at[i]))
            return false;
    return true;
}

static bool is_public(const struct cors_settings *cors)
{
    return cors->origins.items[0][0] == '*';
}

/* What to say in Access-Control-Allow-Origin. Empty if the origin is not allowed. */
static struct slice allowed_origin(const struct cors_settings *cors, const struct request *request)
{
    if (is_public(cors))
        return SLICE("*");
    const struct slice origin = headers_value_named(&request->headers, SLICE("Origin"));
    for (size_t i = 0; origin.len && i < cors->origins.count; i++)
        if (origin_matches(origin, slice_of(cors->origins.items[i])))
            return origin;
    return SLICE("");
}

/* An empty list has every name. */
static bool lists(const struct strings *names, struct slice name)
{
    for (size_t i = 0; i < names->count; i++)
        if (slice_equal_nocase(name, slice_of(names->items[i])))
            return true;
    return names->count == 0;
}

static bool lists_all(const struct strings *names, struct slice asked)
{
    for (struct slice name; slice_next(&asked, ',', &name);)
        if (slice_trim(name).len && !lists(names, slice_trim(name)))
            return false;
    return true;
}

static struct slice asked_headers(const struct request *request)
{
    return headers_value_named(&request->headers, SLICE("Access-Control-Request-Headers"));
}

/* One that came here as an OPTIONS asks about another route, for which this one can't speak. */
enum preflight cors_judge_preflight(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    const struct slice method = asked_method(request);
    if (method.len == 0)
        return NOT_A_PREFLIGHT;
    const struct cors_settings *cors = settings_of(exchange);
    struct routing routing;
    const bool is_granted = cors_route_preflight(exchange, &routing) &&
                            allowed_origin(cors, request).len && lists(&cors->methods, method) &&
                            lists_all(&cors->headers, asked_headers(request));
    return is_granted ? PREFLIGHT_GRANTED : PREFLIGHT_DENIED;
}

static void grant(struct exchange *exchange, struct slice method, struct slice names)
{
    struct arena *arena = &exchange->arena;
    struct response response = {.status = 204, .body_length = BODY_ABSENT};
    struct digits digits;
    const struct slice max_age =
        slice_from_u64(&digits, (uint64_t)(settings_of(exchange)->max_age / SECOND), 10);
    headers_add_named(&response.headers, arena, SLICE("Access-Control-Allow-Methods"), method);
    if (names.len)
        headers_add_named(&response.headers, arena, SLICE("Access-Control-Allow-Headers"), names);
    headers_add_named(&response.headers, arena, SLICE("Access-Control-Max-Age"),
                      arena_copy(arena, max_age));
    headers_add(&response.headers, arena, HEADER_VARY,
                SLICE("Access-Control-Request-Method, Access-Control-Request-Headers"));

    /* Like a refusal, it is none of the route's content, and no guard has seen it. */
    pipeline_respond(exchange, FROM_FAILURE, &response, NULL);
}

static enum filter_result answer_preflight(struct exchange *exchange, struct filter_state state)
{
    (void)state;
    const enum preflight verdict = cors_judge_preflight(exchange);
    if (verdict == NOT_A_PREFLIGHT)
        return FILTER_PASS;
    if (verdict == PREFLIGHT_GRANTED)
        grant(exchange, asked_method(&exchange->request), asked_headers(&exchange->request));
    else
        exchange_fail(exchange, REASON_CORS_DENIED);
    return FILTER_STOP;
}

static void expose(const struct strings *names, struct outgoing *head)
{
    struct slice list = head->origin == FROM_FAILURE ? FAILURE_HEADERS : SLICE("");
    for (size_t i = 0; i < names->count; i++)
        list = ARENA_JOIN(head->arena, list, list.len ? SLICE(", ") : SLICE(""),
                          slice_of(names->items[i]));
    if (list.len)
        headers_add_named(&head->response->headers, head->arena, EXPOSE_HEADERS, list);
}

static void share_response(const struct exchange *exchange, struct filter_state state,
                           struct outgoing *head)
{
    (void)state;
    const struct cors_settings *cors = settings_of(exchange);
    struct headers *headers = &head->response->headers;
    headers_remove_named(headers, ALLOW_ORIGIN);
    headers_remove_named(headers, ALLOW_CREDENTIALS);

    /* Even without an Origin, or a cache would give this response to a request that has one. */
    if (!is_public(cors))
        headers_vary_by(headers, head->arena, SLICE("Origin"));

    const struct slice origin = allowed_origin(cors, &exchange->request);
    if (origin.len == 0 || (head->origin == FROM_FAILURE && exchange->reason == REASON_CORS_DENIED))
        return;
    headers_add_named(headers, head->arena, ALLOW_ORIGIN, origin);
    if (cors->credentials)
        headers_add_named(headers, head->arena, ALLOW_CREDENTIALS, SLICE("true"));
    if (asked_method(&exchange->request).len == 0)
        expose(&cors->expose, head);
}

static bool has_cors(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return route->cors != NULL;
}

const struct filter cors_filter = {
    .applies = has_cors,
    .on_request = answer_preflight,
    .on_head = share_response,
};
