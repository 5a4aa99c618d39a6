#include "choice.h"

#include "conditions.h"

enum method_rank route_rank(const struct route *route, struct slice method)
{
    const struct strings *methods = &route->settings->methods;
    enum method_rank rank = methods->count ? RANK_NONE : RANK_TAKES_ALL;
    for (size_t i = 0; i < methods->count; i++) {
        const struct slice named = slice_of(methods->items[i]);
        if (slice_equal(named, method))
            return RANK_NAMED;
        if (slice_equal(named, SLICE("GET")) && slice_equal(method, SLICE("HEAD")))
            rank = RANK_GET_FOR_HEAD;
    }
    return rank;
}

bool route_has_same_check(const struct route *own, const struct route *guard)
{
    return route_refuses(guard) ? route_refuses(own) : checks_cover(own->settings, guard->settings);
}

bool route_bypasses(const struct route *own, const struct route *guard)
{
    return own && (route_refuses(guard) || routes_share_service(own, guard)) &&
           !route_has_same_check(own, guard);
}

bool route_hides(const struct route *own, const struct route *guard, struct slice method)
{
    return route_bypasses(own, guard) &&
           !(conditions_include(own->settings->when, guard->settings->when) &&
             route_rank(own, method) >= route_rank(guard, method));
}

static bool has_address_rules_of(const struct route *own, const struct route *guard)
{
    for (const struct access_rules *rules = &guard->settings->access; rules; rules = rules->outer) {
        const struct route_settings level = {
            .access = {.allow = rules->allow, .deny = rules->deny}};
        if (!checks_cover(own->settings, &level))
            return false;
    }
    return true;
}

/* Whether `own` keeps out whomever `guard` does, at whatever rate it lets the others in. */
static bool keeps_out_as_many(const struct route *own, const struct route *guard)
{
    return has_address_rules_of(own, guard) &&
           checks_cover(own->settings, &(struct route_settings){.auth = guard->settings->auth});
}

bool route_lets_past(const struct route *own, const struct route *guard)
{
    return route_is_guard(guard) && !route_refuses(own) && !keeps_out_as_many(own, guard);
}

/* A client chooses its own headers, cookies and query, so it can fail a condition on them at will.
 * That must not take it past a login or a list of addresses, to the same service. */
static bool is_evaded(const struct route *guard, const struct route_lookup *lookup)
{
    const struct route *own = lookup->own;
    return lookup->is_lax && own && guard->settings->when && routes_share_service(own, guard) &&
           route_rank(guard, lookup->method) && !keeps_out_as_many(own, guard) &&
           route_takes_path(guard, lookup);
}

bool pattern_applies(const struct pattern *pattern, const struct route_lookup *lookup)
{
    for (size_t i = 0; i < pattern->count; i++)
        if (route_holds(pattern->routes[i], lookup) || is_evaded(pattern->routes[i], lookup))
            return true;
    return false;
}

static unsigned condition_count(const struct route *route)
{
    return route->settings->when ? route->settings->when->count : 0;
}

/* The last step is arbitrary, but leaves nothing to the order of the file. */
static bool outranks(const struct route *a, const struct route *b, struct slice method)
{
    if (condition_count(a) != condition_count(b))
        return condition_count(a) > condition_count(b);
    if (route_rank(a, method) != route_rank(b, method))
        return route_rank(a, method) > route_rank(b, method);
    return a->settings->when && strcmp(a->settings->when->text, b->settings->when->text) < 0;
}

/* With a `hider`, only among the guards that it would hide. */
static const struct route *find_best(const struct pattern *pattern,
                                     const struct route_lookup *lookup, const struct route *hider)
{
    const struct route *best = NULL;
    for (size_t i = 0; i < pattern->count; i++) {
        const struct route *route = pattern->routes[i];
        if (route_rank(route, lookup->method) && (!best || outranks(route, best, lookup->method)) &&
            (!hider || route_hides(hider, route, lookup->method)) &&
            (!pattern->has_conditions || route_holds(route, lookup)))
            best = route;
    }
    return best;
}

const struct route *pattern_choose(const struct pattern *pattern, const struct route_lookup *lookup)
{
    const struct route *best = find_best(pattern, lookup, NULL);
    const struct route *hidden = best && pattern->has_conditions && pattern->has_guard
                                     ? find_best(pattern, lookup, best)
                                     : NULL;
    return hidden ? hidden : best;
}

struct guard_context guard_context_of(const struct pattern *pattern,
                                      const struct route_lookup *lookup)
{
    struct guard_context context = {.lookup = lookup};
    for (size_t i = 0; i < pattern->count; i++) {
        const struct route *route = pattern->routes[i];
        const bool is_own = lookup->own && route == lookup->own;
        context.has_own |= is_own;
        if (route->settings->when) {
            context.own_is_exception |= is_own && route_holds(route, lookup);
        } else if (route_holds(route, lookup)) {
            const enum method_rank rank = route_rank(route, lookup->method);
            context.best = MAX(context.best, rank);
            context.serves_own |= rank && lookup->own && routes_share_service(route, lookup->own);
        }
    }
    return context;
}

/* A route with `when` is an exception for itself alone: it opens no guard to any other. If no route
 * takes the method then all the guards count, since the pattern itself would say no. */
bool guard_is_in_force(const struct route *route, const struct guard_context *context)
{
    const struct route_lookup *lookup = context->lookup;
    if (!route_is_guard(route))
        return false;
    if (!route_holds(route, lookup))
        return !context->has_own && !context->serves_own && is_evaded(route, lookup);

    const enum method_rank rank = route_rank(route, lookup->method);
    if (context->own_is_exception)
        return rank && route_hides(lookup->own, route, lookup->method);
    return route->settings->when ? rank || !context->best : rank == context->best;
}

static bool is_named_among(const struct pattern *pattern, size_t count, struct slice method)
{
    for (size_t i = 0; i < count; i++)
        if (route_rank(pattern->routes[i], method) == RANK_NAMED)
            return true;
    return false;
}

struct slice pattern_allowed(const struct pattern *pattern, struct arena *arena)
{
    struct slice list = SLICE("");
    for (size_t i = 0; i < pattern->count; i++) {
        const struct strings *methods = &pattern->routes[i]->settings->methods;
        for (size_t m = 0; m < methods->count; m++)
            if (!is_named_among(pattern, i, slice_of(methods->items[m])))
                list = ARENA_JOIN(arena, list, SLICE(", "), slice_of(methods->items[m]));
    }
    if (is_named_among(pattern, pattern->count, SLICE("GET")) &&
        !is_named_among(pattern, pattern->count, SLICE("HEAD")))
        list = ARENA_JOIN(arena, list, SLICE(", HEAD"));
    return slice_from(list, 2);
}
