/* A request's way through the gateway, on its loop: from the router to an operational endpoint or a
 * route's filters, and at last to the counters and the log. */
#include "challenge.h"
#include "lease.h"

#include "linkd/accesslog/access_log.h"
#include "linkd/admin/counters.h"
#include "linkd/base/log.h"
#include "linkd/filters/cors.h"
#include "linkd/filters/failure.h"
#include "linkd/filters/pipeline.h"

static struct admin *admin_of(const struct exchange *exchange)
{
    const struct gateway_loop *loop = exchange->loop_context->context;
    return &loop->gateway->admin;
}

/* `OPTIONS *` asks about the server as a whole, which is linkd unless a route takes everything. */
static bool is_about_linkd(const struct request *request, const struct routing *routing)
{
    return !routing->route && slice_equal(request->target, SLICE("*"));
}

static void enter_route(struct exchange *exchange, const struct routing *routing)
{
    struct request_context *context = context_of(exchange);
    const struct route *route = routing->route;
    context->route = route;
    context->displaced = routing->displaced;
    context->has_route = true;
    context->route_counters = route->counters;
    context_choose(context, route->destination);
    pipeline_run(exchange);
}

/* The client is told no more than 400, which would leave the operator guessing too. */
static void refuse(struct exchange *exchange, const struct routing *routing)
{
    if (routing->barred_by)
        log_limited(LEVEL_INFO,
                    "refused a request that an upstream might read as one for the guard %s: %.*s",
                    routing->barred_by->settings->name, SLICE_ARG(exchange->request.path));
    exchange_fail(exchange, routing->refusal);
}

static struct routing find_route(struct exchange *exchange, const struct generation *generation)
{
    struct routing routing;
    if (generation->has_cors && cors_route_preflight(exchange, &routing))
        return routing;
    const struct arrival arrival = context_arrival(exchange);
    return route_request(generation->router, &exchange->request, &arrival, &exchange->arena);
}

static void start(struct exchange *exchange)
{
    struct request_context *context = lease_join(exchange);
    if (context->generation->uses_acme && challenge_respond(exchange))
        return;
    const struct routing routing = find_route(exchange, context->generation);
    if (admin_respond(admin_of(exchange), exchange, routing.pattern))
        return;
    context->pattern = routing.pattern;

    if (is_about_linkd(&exchange->request, &routing))
        pipeline_respond(exchange, FROM_LINKD,
                         &(struct response){.status = 204, .body_length = BODY_ABSENT}, NULL);
    else if (routing.refusal)
        refuse(exchange, &routing);
    else
        enter_route(exchange, &routing);
}

static void respond_with_error(struct exchange *exchange, enum reason reason)
{
    lease_join(exchange);
    failure_respond(exchange, reason);
}

static void finish(struct exchange *exchange)
{
    const struct gateway_loop *loop = exchange->loop_context->context;
    if (!lease_join(exchange)->is_operational) {
        counters_record(exchange, loop->index);
        access_log_record(admin_of(exchange)->access_log, exchange);
    }
    lease_leave(exchange);
}

const struct exchange_handler gateway_handler = {
    .start = start,
    .respond_with_error = respond_with_error,
    .finish = finish,
};
