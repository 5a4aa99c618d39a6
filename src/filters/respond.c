/* The two ways in which a route answers by itself: `respond` and `redirect`. */
#include "respond.h"

#include "filter.h"

#include "linkd/router/target.h"

void fixed_response_describe(const struct fixed_response *fixed, struct response *response,
                             struct chain *body, struct arena *arena)
{
    response->status = (uint16_t)fixed->status;
    if (fixed->content.len == 0)
        return;
    chain_append(body, fixed->content);
    if (fixed->type)
        headers_add(&response->headers, arena, HEADER_CONTENT_TYPE,
                    arena_copy(arena, slice_of(fixed->type)));
}

static bool responds(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return route->respond != NULL;
}

static enum filter_result respond(struct exchange *exchange, struct filter_state state)
{
    (void)state;
    struct response response = {.body_length = BODY_ABSENT};
    struct chain body = {.store = exchange->loop_context->store};
    fixed_response_describe(context_of(exchange)->route->settings->respond, &response, &body,
                            &exchange->arena);
    pipeline_respond(exchange, FROM_LINKD, &response, &body);
    return FILTER_STOP;
}

const struct filter respond_filter = {.applies = responds, .on_request = respond};

static bool redirects(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return route->redirect != NULL;
}

static enum filter_result redirect(struct exchange *exchange, struct filter_state state)
{
    (void)state;
    const struct route *route = context_of(exchange)->route;
    const struct arrival arrival = context_arrival(exchange);
    const struct slice location =
        route_location(route->settings, &exchange->request, &arrival, &exchange->arena);
    if (location.len == 0) {
        exchange_fail(exchange, REASON_BAD_REQUEST);
        return FILTER_STOP;
    }
    struct response response = {.status = (uint16_t)route->settings->redirect->status,
                                .body_length = BODY_ABSENT};
    headers_add(&response.headers, &exchange->arena, HEADER_LOCATION, location);
    pipeline_respond(exchange, FROM_LINKD, &response, NULL);
    return FILTER_STOP;
}

const struct filter redirect_filter = {.applies = redirects, .on_request = redirect};
