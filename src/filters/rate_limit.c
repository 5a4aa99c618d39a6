/* A route's `rate_limit`, and those of its groups. Most are charged before authentication, but one
 * that goes by the tenant must wait for it. A request that any of them refuses costs nothing. */
#include "filter.h"
#include "limiter.h"

#include "linkd/filters/client.h"

struct limit {
    const struct rate_limit_settings *settings;
    const char *name;
    struct limiter *limiter;
};

/* One filter charges the limits from `first` on. A request has already paid those before it. */
struct limits {
    struct limit *items;
    size_t first, count;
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

/* Counts the limits of one turn, and adds them to `limits` unless that is NULL. */
static size_t list_limits(const struct route_settings *route, bool after_auth,
                          struct limits *limits, struct arena *arena)
{
    size_t count = 0;
    for (const struct access_rules *rules = &route->access; rules; rules = rules->outer) {
        const struct rate_limit_settings *settings = rules->rate_limit;
        if (!settings || (route->auth && settings->by.kind == LIMIT_BY_TENANT) != after_auth)
            continue;
        count++;
        if (limits)
            limits->items[limits->count++] =
                (struct limit){settings, .name = name_limit(rules->name ? rules->name : route->name,
                                                            settings, arena)};
    }
    return count;
}

static struct limits *compile(const struct route_settings *route, bool after_auth,
                              struct arena *arena)
{
    struct limits *limits = ARENA_NEW(arena, struct limits);
    const size_t most =
        list_limits(route, false, NULL, NULL) + list_limits(route, true, NULL, NULL);
    limits->items = ARENA_ARRAY(arena, struct limit, most);
    list_limits(route, false, limits, arena);
    if (after_auth) {
        limits->first = limits->count;
        list_limits(route, true, limits, arena);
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

static struct slice key_of(struct exchange *exchange, const struct limit_key_settings *by)
{
    if (by->header)
        return header_key(exchange, by->header);
    if (by->kind == LIMIT_BY_ROUTE)
        return SLICE("");
    return by->kind == LIMIT_BY_TENANT ? client_tenant(exchange) : client_network(exchange);
}

static struct charge charge_for(struct exchange *exchange, const struct limit *limit)
{
    const struct rate_limit_settings *settings = limit->settings;
    return (struct charge){
        .key = key_of(exchange, &settings->by),
        .cost = settings->interval,
        .depth = settings->interval * settings->burst,
        .is_shared = context_of(exchange)->generation->config->rate_limit_store != NULL,
    };
}

static void refund(struct exchange *exchange, const struct limit *limits, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct charge charge = charge_for(exchange, &limits[i]);
        buckets_refund(limits[i].limiter->buckets, &charge, loop_now());
        if (charge.is_shared)
            limiter_announce(limits[i].limiter);
    }
}

static enum filter_result charge_limits(struct exchange *exchange, struct filter_state state)
{
    const struct limits *limits = state.route;
    for (size_t i = limits->first; i < limits->count; i++) {
        const struct charge charge = charge_for(exchange, &limits->items[i]);
        const nanos wait = buckets_charge(limits->items[i].limiter->buckets, &charge, loop_now());
        if (wait) {
            refund(exchange, limits->items, i);
            ((struct request_state *)state.request)->wait = wait;
            exchange_fail(exchange, REASON_RATE_LIMITED);
            return FILTER_STOP;
        }
        if (charge.is_shared)
            limiter_announce(limits->items[i].limiter);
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
    return list_limits(route, false, NULL, NULL) > 0;
}

static void *compile_early(struct generation *generation, const struct route_settings *route,
                           struct error *error)
{
    return limiters_prepare(generation, error) ? compile(route, false, &generation->arena) : NULL;
}

const struct filter rate_limit_filter = {
    .applies = limits_early,
    .compile = compile_early,
    .start = hold_limiters,
    .on_request = charge_limits,
    .on_head = add_retry_after,
    .request_size = sizeof(struct request_state),
    .is_guard = true,
};

static bool limits_late(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return list_limits(route, true, NULL, NULL) > 0;
}

static void *compile_late(struct generation *generation, const struct route_settings *route,
                          struct error *error)
{
    return limiters_prepare(generation, error) ? compile(route, true, &generation->arena) : NULL;
}

const struct filter tenant_rate_limit_filter = {
    .applies = limits_late,
    .compile = compile_late,
    .start = hold_limiters,
    .on_request = charge_limits,
    .on_head = add_retry_after,
    .request_size = sizeof(struct request_state),
    .is_guard = true,
};
