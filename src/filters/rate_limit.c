/* A route's `rate_limit`, and those of its groups. Most are charged before authentication, but one
 * that goes by the tenant must wait for it. A request that any of them refuses costs nothing. */
#include "filter.h"
#include "limiter.h"

#include "linkd/filters/client.h"

enum turn { BEFORE_AUTH, AFTER_AUTH };

struct limit {
    const struct rate_limit_settings *settings;
    const char *name;
    enum turn turn;
    struct limiter *limiter;
};

struct limits {
    struct limit *items;
    size_t count;
};

struct request_state {
    nanos wait; /* 0 unless this filter refused it */
};

/* A debt means nothing at another rate, or under another kind of key, so those are in the name. */
static const char *name_limit(const char *owner, const struct rate_limit_settings *settings,
                              struct arena *arena)
{
    static const char *const kinds[] = {
        [LIMIT_BY_CLIENT] = "client", [LIMIT_BY_TENANT] = "tenant", [LIMIT_BY_ROUTE] = "route"};
    const char *by = settings->by.header ? settings->by.header : kinds[settings->by.kind];
    return arena_printf(arena, "%s:%s:%s", owner, settings->rate, by).at;
}

static enum turn turn_of(const struct route_settings *route,
                         const struct rate_limit_settings *limit)
{
    return route->auth && limit->by.kind == LIMIT_BY_TENANT ? AFTER_AUTH : BEFORE_AUTH;
}

static size_t count_limits(const struct route_settings *route, enum turn turn)
{
    size_t count = 0;
    for (const struct access_rules *rules = &route->access; rules; rules = rules->outer)
        count += rules->rate_limit && turn_of(route, rules->rate_limit) == turn;
    return count;
}

/* Each filter has the limits of both turns, since the later refunds the earlier. */
static void *compile(struct generation *generation, const struct route_settings *route,
                     struct error *error)
{
    if (!limiters_prepare(generation, error))
        return NULL;
    struct arena *arena = &generation->arena;
    struct limits *limits = ARENA_NEW(arena, struct limits);
    const size_t count = count_limits(route, BEFORE_AUTH) + count_limits(route, AFTER_AUTH);
    limits->items = ARENA_ARRAY(arena, struct limit, count);
    for (const struct access_rules *rules = &route->access; rules; rules = rules->outer) {
        const struct rate_limit_settings *settings = rules->rate_limit;
        if (settings)
            limits->items[limits->count++] = (struct limit){
                .settings = settings,
                .name = name_limit(rules->owner, settings, arena),
                .turn = turn_of(route, settings),
            };
    }
    return limits;
}

static void hold_limiters(struct generation *generation, void *state)
{
    const struct limits *limits = state;
    for (size_t i = 0; i < limits->count; i++)
        limits->items[i].limiter = limiter_hold(generation, limits->items[i].name);
}

/* The mark keeps a client from spending another's budget by naming its address. */
static struct slice header_key(struct exchange *exchange, const char *name)
{
    const struct header *header = headers_find_named(&exchange->request.headers, slice_of(name));
    return header && header->value.len ? ARENA_JOIN(&exchange->arena, SLICE("="), header->value)
                                       : client_network(exchange);
}

/* A refund must find the tenant that was charged, though a guard has named another since. */
static struct slice tenant_key(struct exchange *exchange, enum turn turn)
{
    struct request_context *context = context_of(exchange);
    if (turn == AFTER_AUTH)
        return client_tenant(exchange);
    if (!context->early_tenant.len)
        context->early_tenant = client_tenant(exchange);
    return context->early_tenant;
}

static struct slice key_of(struct exchange *exchange, const struct limit *limit)
{
    const struct limit_key_settings *by = &limit->settings->by;
    if (by->header)
        return header_key(exchange, by->header);
    if (by->kind == LIMIT_BY_ROUTE)
        return SLICE("");
    return by->kind == LIMIT_BY_TENANT ? tenant_key(exchange, limit->turn)
                                       : client_network(exchange);
}

static struct charge charge_for(struct exchange *exchange, const struct limit *limit)
{
    const struct rate_limit_settings *settings = limit->settings;
    return (struct charge){
        .key = key_of(exchange, limit),
        .cost = settings->interval,
        .depth = settings->interval * settings->burst,
        .is_shared = context_of(exchange)->generation->config->rate_limit_store != NULL,
    };
}

static struct limits limits_of(const struct route *route)
{
    const struct limits *limits = pipeline_state(route->pipeline, &rate_limit_filter);
    limits = limits ? limits : pipeline_state(route->pipeline, &tenant_rate_limit_filter);
    return limits ? *limits : (struct limits){0};
}

static void add_limits(struct limits *all, struct limits more)
{
    for (size_t i = 0; i < more.count; i++) {
        bool is_new = true;
        for (size_t j = 0; j < all->count; j++)
            is_new &= all->items[j].limiter != more.items[i].limiter;
        if (is_new)
            all->items[all->count++] = more.items[i];
    }
}

/* A guard's own, and those of the routes that gave way to it. A group around several counts once.
 */
static struct limits gather_limits(struct exchange *exchange)
{
    const struct request_context *context = context_of(exchange);
    size_t most = limits_of(context->route).count;
    for (size_t i = 0; i < context->displaced.count; i++)
        most += limits_of(context->displaced.items[i]).count;
    struct limits all = {.items = ARENA_ARRAY(&exchange->arena, struct limit, most)};
    add_limits(&all, limits_of(context->route));
    for (size_t i = 0; i < context->displaced.count; i++)
        add_limits(&all, limits_of(context->displaced.items[i]));
    return all;
}

/* Gives back what the request paid before `refuser` had its turn. */
static void refund(struct exchange *exchange, struct limits limits, const struct limit *refuser)
{
    for (const struct limit *limit = limits.items; limit < limits.items + limits.count; limit++) {
        if (limit->turn > refuser->turn || (limit->turn == refuser->turn && limit >= refuser))
            continue;
        const struct charge charge = charge_for(exchange, limit);
        buckets_refund(limit->limiter->buckets, &charge, loop_now());
        if (charge.is_shared)
            limiter_announce(limit->limiter);
    }
}

static enum filter_result charge_limits(struct exchange *exchange, struct filter_state state,
                                        enum turn turn)
{
    const struct limits limits = context_of(exchange)->displaced.count
                                     ? gather_limits(exchange)
                                     : *(const struct limits *)state.route;
    for (const struct limit *limit = limits.items; limit < limits.items + limits.count; limit++) {
        if (limit->turn != turn)
            continue;
        const struct charge charge = charge_for(exchange, limit);
        const nanos wait = buckets_charge(limit->limiter->buckets, &charge, loop_now());
        if (wait) {
            refund(exchange, limits, limit);
            ((struct request_state *)state.request)->wait = wait;
            exchange_fail(exchange, REASON_RATE_LIMITED);
            return FILTER_STOP;
        }
        if (charge.is_shared)
            limiter_announce(limit->limiter);
    }
    return FILTER_PASS;
}

static void add_retry_after(const struct exchange *exchange, struct filter_state state,
                            struct outgoing *head)
{
    (void)exchange;
    const nanos wait = ((const struct request_state *)state.request)->wait;
    if (!wait)
        return;
    struct digits digits;
    const struct slice seconds = slice_from_u64(&digits, (uint64_t)howmany(wait, SECOND), 10);
    headers_add(&head->response->headers, head->arena, HEADER_RETRY_AFTER,
                arena_copy(head->arena, seconds));
}

static bool limits_early(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return count_limits(route, BEFORE_AUTH) > 0;
}

static enum filter_result charge_early(struct exchange *exchange, struct filter_state state)
{
    return charge_limits(exchange, state, BEFORE_AUTH);
}

const struct filter rate_limit_filter = {
    .applies = limits_early,
    .compile = compile,
    .start = hold_limiters,
    .on_request = charge_early,
    .on_head = add_retry_after,
    .request_size = sizeof(struct request_state),
    .is_guard = true,
    .adds_up = true,
};

static bool limits_late(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return count_limits(route, AFTER_AUTH) > 0;
}

static enum filter_result charge_late(struct exchange *exchange, struct filter_state state)
{
    return charge_limits(exchange, state, AFTER_AUTH);
}

const struct filter tenant_rate_limit_filter = {
    .applies = limits_late,
    .compile = compile,
    .start = hold_limiters,
    .on_request = charge_late,
    .on_head = add_retry_after,
    .request_size = sizeof(struct request_state),
    .is_guard = true,
    .adds_up = true,
};
