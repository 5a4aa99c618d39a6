#include "linkd/router/router.h"

#include "guard.h"
#include "overrides.h"

#include "linkd/router/path.h"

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
              "them different paths, hosts, listeners or methods",
              second->path, first->path,
              position_describe(first->position, second->position, &line));
    return error_locate(error, second->position);
}

struct router *router_create(const struct config *config, const struct route *routes,
                             struct error *error)
{
    struct router *router = xcalloc(1, sizeof *router);
    router->trie = trie_create(0);
    for (size_t i = 0; i < config->routes.count; i++)
        trie_add(router->trie, &routes[i], slice_of(routes[i].settings->path));
    if (!refuse_ties(router->trie, error)) {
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

struct routing route_request(const struct router *router, const struct request *request,
                             struct slice listener, struct arena *scratch)
{
    struct slice path = request->path;
    if (!path_is_plain(path)) {
        if (path_climbs(path))
            return (struct routing){.refusal = REASON_BAD_REQUEST};
        path = path_normalise(path, 0, arena_text(scratch, path.len));
    }

    const struct site site = {listener, host_name(request->host)};
    const struct pattern *pattern = trie_match(router->trie, site, request->method, path);
    const struct route *route = pattern ? pattern_choose(pattern, request->method) : NULL;
    if (pattern && !route)
        return (struct routing){.refusal = REASON_METHOD_NOT_ALLOWED, .pattern = pattern};

    if (router->guard) {
        const struct approach approach = {site, request->method, request->path, route, false};
        enum reason refusal = guard_check(router->guard, &approach, scratch);
        if (!refusal && route && route->service != NO_SERVICE)
            refusal = overrides_check(router->guard, &approach, &request->headers, scratch);
        if (refusal)
            return (struct routing){.refusal = refusal};
    }
    return (struct routing){route ? REASON_NONE : REASON_NO_ROUTE, pattern, route};
}

struct slice route_rewrite(const struct route *route, struct slice target, struct arena *arena)
{
    const struct route_settings *settings = route->settings;
    if (!settings->strip_prefix || target.at[0] != '/')
        return target;
    return path_replace_prefix(target, slice_of(settings->strip_prefix),
                               slice_of(settings->replace_prefix), arena);
}

struct slice route_location(const struct route *route, const struct request *request,
                            struct arena *arena)
{
    const struct slice placeholder = SLICE("{host}"), host = host_name(request->host);
    struct slice rest = slice_of(route->settings->redirect->to), prefix = SLICE("");
    for (const char *found; (found = strstr(rest.at, placeholder.at));) {
        if (host.len == 0)
            return SLICE("");
        const struct slice before = slice_upto(rest, (size_t)(found - rest.at));
        prefix = ARENA_JOIN(arena, prefix, before, host);
        rest = slice_from(rest, before.len + placeholder.len);
    }
    if (slice_equal(rest, SLICE("/")))
        rest.len = 0;

    struct slice target =
        request->target.at[0] == '/' ? route_rewrite(route, request->target, arena) : SLICE("/");
    return prefix.len + rest.len > 0 ? ARENA_JOIN(arena, prefix, rest, target)
                                     : path_on_this_site(target, arena);
}
