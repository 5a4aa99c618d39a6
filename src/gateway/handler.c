/* A request's way through the gateway, on its loop: routing, authentication, and then an upstream
 * or an answer of the route's own. */
#include "internal.h"

#include "linkd/accesslog/access_log.h"
#include "linkd/admin/admin.h"
#include "linkd/admin/counters.h"
#include "linkd/filters/api_keys.h"
#include "linkd/filters/forward_auth.h"
#include "linkd/filters/forwarding.h"
#include "linkd/filters/proxy.h"
#include "linkd/filters/replies.h"
#include "linkd/router/router.h"

static void serve(struct exchange *exchange)
{
    struct request_context *context = context_of(exchange);
    context->is_admitted = true;
    if (context->route->upstream)
        proxy_forward(exchange);
    else if (context->route->settings->redirect)
        reply_redirect(exchange);
    else
        reply_fixed(exchange);
}

/* The one deadline starts here, and covers forward authentication too. */
static void begin_stages(struct exchange *exchange)
{
    const struct request_context *context = context_of(exchange);
    const struct auth_settings *auth = context->route->settings->auth;
    const bool asks_first = auth && auth->forward;
    if (asks_first || context->route->upstream) {
        forwarding_prepare(exchange);
        exchange_set_deadline(exchange, context->budget);
    }
    if (asks_first)
        forward_auth_ask(exchange, serve);
    else
        serve(exchange);
}

static void enter_route(struct exchange *exchange)
{
    struct request_context *context = context_of(exchange);
    const struct route *route = context->route;
    const struct route_settings *settings = route->settings;
    if (route->keys) {
        context->identity =
            api_keys_identify(route->keys, settings->auth->api_keys, &exchange->request.headers);
        if (context->identity.len == 0) {
            exchange_fail(exchange, REASON_UNAUTHORIZED);
            return;
        }
    }
    context->is_admitted = !settings->auth || route->keys;
    exchange->cancel_on_close = settings->cancel_on_close;

    const struct body_rules rules = {settings->buffer_request, settings->max_body};
    if (route->upstream)
        exchange_read_body(exchange, rules, begin_stages);
    else
        begin_stages(exchange);
}

static bool answer_as_endpoint(struct exchange *exchange, const struct pattern *pattern)
{
    const bool route_wins = pattern && pattern->kind == PATTERN_LITERAL && !exchange->peer.is_admin;
    return !route_wins && admin_respond(&context_of(exchange)->loop->gateway->admin, exchange);
}

/* `OPTIONS *` asks about the server as a whole, which is linkd unless a route takes everything. */
static bool is_about_linkd(const struct request *request, const struct routing *routing)
{
    return !routing->route && slice_equal(request->target, SLICE("*"));
}

static void start(struct exchange *exchange)
{
    struct request_context *context = context_open(exchange);
    const struct routing routing = route_request(context->generation->router, &exchange->request,
                                                 exchange->peer.listener, &exchange->arena);
    if (answer_as_endpoint(exchange, routing.pattern))
        return;
    context->pattern = routing.pattern;
    context->route = routing.route;

    if (is_about_linkd(&exchange->request, &routing))
        context_respond(exchange, &(struct response){.status = 204, .body_length = BODY_ABSENT},
                        NULL);
    else if (routing.refusal)
        exchange_fail(exchange, routing.refusal);
    else
        enter_route(exchange);
}

static void finish(struct exchange *exchange)
{
    const struct request_context *context = context_open(exchange);
    const struct gateway *gateway = context->loop->gateway;
    if (!context->is_operational) {
        counters_record(gateway->admin.counters, exchange);
        access_log_record(gateway->admin.access_log, exchange);
    }
    generation_release(context->generation);
}

const struct exchange_handler gateway_handler = {
    .start = start,
    .explain = reply_failure,
    .finish = finish,
};
