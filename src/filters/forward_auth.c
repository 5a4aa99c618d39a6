#include "linkd/filters/forward_auth.h"

#include "edits.h"

#include "linkd/base/table.h"
#include "linkd/filters/proxy.h"
#include "linkd/filters/replies.h"

/* The longest body of a refusal, such as a login page. */
#define MAX_REFUSAL (256 * KIB)

static const struct forward_auth_settings *settings_of(const struct request_context *context)
{
    return context->route->settings->auth->forward;
}

/* These prove themselves, so they stay the client's to send. */
static bool is_credential(struct slice name)
{
    return slice_equal_nocase(name, SLICE("Cookie")) ||
           slice_equal_nocase(name, SLICE("Authorization"));
}

static void add_vouched(struct live_upstream *upstream, struct slice name, struct table *listed,
                        struct arena *arena)
{
    if (name.len == 0 || is_credential(name))
        return;
    const struct slice key =
        ARENA_JOIN(arena, slice_of(upstream->settings->name), SLICE(":"), name);
    if (table_get(listed, key))
        return;
    struct field_name *field = ARENA_NEW(arena, struct field_name);
    *field = (struct field_name){name, upstream->vouched};
    upstream->vouched = field;
    table_put(listed, key, field);
}

void forward_auth_list_vouched(struct generation *generation)
{
    struct arena *arena = &generation->arena;
    struct table listed = {0};
    for (size_t i = 0; i < generation->routes.count; i++) {
        const struct route_settings *route = generation->routes.items[i].settings;
        if (!route->upstream || !route->auth || !route->auth->forward)
            continue;
        const struct forward_auth_settings *forward = route->auth->forward;
        struct live_upstream *upstream = &generation->upstreams.items[route->upstream_index];
        add_vouched(upstream, slice_of(forward->identity_from), &listed, arena);
        for (size_t j = 0; j < forward->copy_headers.count; j++)
            add_vouched(upstream, slice_of(forward->copy_headers.items[j]), &listed, arena);
    }
    table_free(&listed);
}

/* Whether only the service may give this field. */
static bool is_vouched(const struct forward_auth_settings *settings, struct slice name)
{
    for (size_t i = 0; i < settings->copy_headers.count; i++)
        if (name_resembles(name, slice_of(settings->copy_headers.items[i])))
            return true;
    return name_resembles(name, slice_of(settings->identity_from));
}

/* The service needs the client's credentials even where it is to replace them. It is not shown a
 * client's own account of the request, nor conditions that it might take for its own resource's. */
static bool is_for_service(const struct forward_auth_settings *settings,
                           const struct header *header)
{
    const struct slice name = header->name;
    if (is_credential(name))
        return true;
    return !is_vouched(settings, name) && !name_starts_like(name, SLICE("X-Original-")) &&
           !name_resembles(name, SLICE("X-Forwarded-Method")) &&
           !name_resembles(name, SLICE("X-Forwarded-Uri")) &&
           !name_starts_like(name, SLICE("If-")) && !name_resembles(name, SLICE("Range"));
}

static struct slice upstream_value(const struct request_context *context, enum header_id id)
{
    const struct header *header = headers_find(&context->upstream_headers, id);
    return header ? header->value : SLICE("");
}

static struct headers question_headers(struct exchange *exchange)
{
    const struct request_context *context = context_of(exchange);
    const struct request *request = &exchange->request;
    struct arena *arena = &exchange->arena;
    struct headers headers = {0};
    HEADERS_FOR_EACH (header, &context->upstream_headers)
        if (is_for_service(settings_of(context), header))
            headers_append(&headers, arena, *header);

    const struct slice url =
        ARENA_JOIN(arena, upstream_value(context, HEADER_X_FORWARDED_PROTO), SLICE("://"),
                   upstream_value(context, HEADER_X_FORWARDED_HOST),
                   request->target.at[0] == '/' ? request->target : SLICE(""));
    headers_add_named(&headers, arena, SLICE("X-Forwarded-Method"), request->method);
    headers_add_named(&headers, arena, SLICE("X-Forwarded-Uri"), request->target);
    headers_add_named(&headers, arena, SLICE("X-Original-Method"), request->method);
    headers_add_named(&headers, arena, SLICE("X-Original-URI"), request->target);
    headers_add_named(&headers, arena, SLICE("X-Original-URL"), url);
    return headers;
}

static void take_verdict(struct exchange *exchange, const struct headers *verdict)
{
    struct request_context *context = context_of(exchange);
    const struct forward_auth_settings *settings = settings_of(context);
    const struct slice identity_from = slice_of(settings->identity_from);
    const struct header *identity = headers_find_named(verdict, identity_from);
    context->identity = identity ? identity->value : SLICE("");

    headers_remove_resembling(&context->upstream_headers, identity_from);
    for (size_t i = 0; i < settings->copy_headers.count; i++) {
        const struct slice name = slice_of(settings->copy_headers.items[i]);
        headers_remove_resembling(&context->upstream_headers, name);
        HEADERS_FOR_EACH (header, verdict)
            if (slice_equal_nocase(header->name, name))
                headers_append(&context->upstream_headers, &exchange->arena, *header);
    }
}

static void verdict_is_back(struct stage *stage)
{
    struct exchange *exchange = stage->exchange;
    const struct request_context *context = context_of(exchange);
    struct answer *answer = &context->auth_call->relay.answer;
    if (stage->failure) {
        exchange_fail(exchange, stage->failure);
    } else if (answer->head.status / 100 != 2) {
        reply_refusal(exchange, &answer->head, &answer->bytes);
    } else {
        chain_clear(&answer->bytes);
        take_verdict(exchange, &answer->head.headers);
        context->admit(exchange);
    }
}

static enum delivery hold(const struct exchange *exchange, struct response *response,
                          struct arena *arena)
{
    (void)exchange, (void)response, (void)arena;
    return DELIVER_TO_HANDLER;
}

void forward_auth_ask(struct exchange *exchange, void (*admit)(struct exchange *))
{
    struct request_context *context = context_of(exchange);
    const struct generation *generation = context->generation;
    const struct forward_auth_settings *settings = settings_of(context);
    const struct call_request request = {
        .method = SLICE("GET"),
        .target = slice_of(settings->path),
        .headers = question_headers(exchange),
    };
    const struct relay_rules rules = {
        .review = hold,
        .hold_limit = MAX_REFUSAL,
        .idle_timeout = NEVER,
        .is_side_call = true,
    };
    context->admit = admit;
    context->auth_call = proxy_make_call(
        exchange, &generation->upstreams.items[settings->upstream_index], request, &rules);
    proxy_submit(exchange, &context->auth_call->relay.stage,
                 &generation->pools.items[settings->pool_index], verdict_is_back);
}
