#include "linkd/router/router.h"

#include "guard.h"
#include "overrides.h"

#include "linkd/router/path.h"
#include "linkd/router/target.h"

#include <stdlib.h>

struct router {
    struct trie *trie;
    struct guard *guard; /* NULL if no route is a guard */
};

static bool refuse_ties(const struct trie *trie, struct error *error)
{
    const struct route *tied[2];
    if (!trie_find_tie(trie, tied))
        return true;
    const struct route_settings *first = tied[0]->settings, *second = tied[1]->settings;
    struct position_text line;
    error_set(error,
              "path: the route %s ties with %s on %s, and their order decides nothing; give "
              "them different paths, hosts, listeners, methods or conditions",
              second->path, first->path,
              position_describe(first->position, second->position, &line));
    return error_locate(error, second->position);
}

static bool refuse_excess(const struct trie *trie, struct error *error)
{
    const struct route *excess = trie_find_excess(trie);
    if (!excess)
        return true;
    error_set(error, "when: too many routes of the path %s have conditions; the limit is %d",
              excess->settings->path, MAX_CONDITIONAL_ROUTES);
    return error_locate(error, excess->settings->position);
}

struct router *router_create(const struct config *config, const struct route *routes,
                             struct error *error)
{
    struct router *router = xcalloc(1, sizeof *router);
    router->trie = trie_create(0);
    for (size_t i = 0; i < config->routes.count; i++)
        trie_add(router->trie, &routes[i], slice_of(routes[i].settings->path));
    if (!refuse_excess(router->trie, error) || !refuse_ties(router->trie, error)) {
        router_destroy(router);
        return NULL;
    }
    router->guard = guard_create(config, routes);
    return router;
}

void router_destroy(struct router *router)
{
    if (!router)
        return;
    guard_destroy(router->guard);
    trie_destroy(router->trie);
    free(router);
}

static struct route_lookup look_for(const struct request *request, const struct arrival *arrival,
                                    struct matcher *matcher, struct arena *scratch)
{
    return (struct route_lookup){.request = request,
                                 .arrival = arrival,
                                 .host = host_name(request->host),
                                 .method = request->method,
                                 .path = request->path,
                                 .matcher = matcher,
                                 .scratch = scratch};
}

static enum reason check_route(const struct router *router, struct route_lookup lookup,
                               const struct route *route, const struct route **barred_by)
{
    const struct request *request = lookup.request;
    if (route && route->settings->rewrite &&
        !route_target(route->settings, request, lookup.arrival, lookup.scratch).len)
        return REASON_BAD_REQUEST;
    if (!router->guard)
        return REASON_NONE;

    struct table verdicts = {0};
    lookup.verdicts = &verdicts;
    lookup.path = request->path;
    lookup.own = route;
    lookup.barred_by = barred_by;
    const struct guard_query query = {lookup, .is_path_from_header = false};
    enum reason refusal = guard_check(router->guard, &query);
    if (!refusal && route && route->service != NO_SERVICE)
        refusal = overrides_check(router->guard, &query);
    table_free(&verdicts);
    return refusal;
}

static struct routing find_route(const struct router *router, const struct route_lookup *lookup)
{
    const struct match match = trie_match(router->trie, lookup);
    const struct pattern *pattern = match.pattern;
    if (match.has_conflict)
        return (struct routing){.refusal = REASON_GUARDS_CONFLICT};
    const struct route *route = pattern ? pattern_choose(pattern, lookup) : NULL;
    if (pattern && !route)
        return (struct routing){.refusal = REASON_METHOD_NOT_ALLOWED, .pattern = pattern};
    const struct route *barred_by = NULL;
    const enum reason refusal = check_route(router, *lookup, route, &barred_by);
    if (refusal)
        return (struct routing){.refusal = refusal, .barred_by = barred_by};
    return (struct routing){route ? REASON_NONE : REASON_NO_ROUTE, pattern, route,
                            .displaced = match.displaced};
}

struct routing route_request(const struct router *router, const struct request *request,
                             const struct arrival *arrival, struct arena *scratch)
{
    struct matcher matcher = {0};
    struct route_lookup lookup = look_for(request, arrival, &matcher, scratch);
    if (!path_is_plain(lookup.path)) {
        if (path_climbs(lookup.path))
            return (struct routing){.refusal = REASON_BAD_REQUEST};
        lookup.path = path_normalise(lookup.path, 0, arena_text(scratch, lookup.path.len));
    }
    const struct routing routing = find_route(router, &lookup);
    matcher_free(&matcher);
    return matcher.has_given_up ? (struct routing){.refusal = REASON_MATCH_LIMIT} : routing;
}

static bool is_found_alone(const struct route_settings *settings, const struct route_lookup *lookup)
{
    const struct route route = {.settings = settings, .service = NO_SERVICE};
    struct trie *trie = trie_create(0);
    trie_add(trie, &route, slice_of(settings->path));
    const bool is_found = trie_match(trie, lookup).pattern != NULL;
    trie_destroy(trie);
    return is_found;
}

enum fit route_fit(const struct route *route, const struct request *request,
                   const struct arrival *arrival, struct arena *scratch)
{
    struct matcher matcher = {0};
    struct route_lookup lookup = look_for(request, arrival, &matcher, scratch);
    lookup.path = path_normalise(lookup.path, 0, arena_text(scratch, lookup.path.len));
    struct route_settings unconditional = *route->settings;
    unconditional.when = NULL;

    const enum fit fit = !is_found_alone(&unconditional, &lookup)    ? FIT_NOT_ITS_PLACE
                         : !is_found_alone(route->settings, &lookup) ? FIT_NOT_ITS_CONDITIONS
                         : !route_rank(route, request->method)       ? FIT_NOT_ITS_METHOD
                                                                     : FIT_WHOLLY;
    matcher_free(&matcher);
    return fit;
}
