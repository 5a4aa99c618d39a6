/* It asks the router itself, about the requests that are least likely to go elsewhere: wherever the
 * route leaves a choice, they have a word that no other route can have. */
#include "linkd/router/reach.h"

#include "choice.h"

#include "linkd/http/escapes.h"
#include "linkd/router/path.h"

/* No host or method can be spelled so, and no path would be. */
#define UNUSED_WORD SLICE("\x01")

/* No pattern has as many segments. */
enum { DEEPER_THAN_ANY = 257 };

struct probe {
    const struct router *router;
    const struct config *config;
    const struct route *route;
    const struct route *site; /* whose hosts and listener are tried */
    enum { SEEK_ROUTE, SEEK_REFUSAL, SEEK_TAKEOVER } sought;
    struct request request;
    struct slice query;
    struct arena arena;
};

static bool is_sought(struct probe *probe, const struct arrival *arrival)
{
    const struct routing routing =
        route_request(probe->router, &probe->request, arrival, &probe->arena);
    if (probe->sought == SEEK_REFUSAL)
        return routing.refusal == REASON_BAD_REQUEST;
    if (probe->sought == SEEK_ROUTE)
        return routing.route == probe->route;
    return (routing.route == probe->route || routing.refusal == REASON_GUARDS_CONFLICT) &&
           route_fit(probe->site, &probe->request, arrival, &probe->arena) == FIT_WHOLLY;
}

static bool try_listeners(struct probe *probe)
{
    const char *own = probe->site->settings->listener;
    for (size_t i = 0; i < (own ? 1 : probe->config->listen.count); i++) {
        const struct arrival arrival = {
            .listener = slice_of(own ? own : probe->config->listen.items[i].name),
            .client = UNUSED_WORD,
            .request_id = UNUSED_WORD,
            .is_trusted = true,
        };
        if (is_sought(probe, &arrival))
            return true;
    }
    return false;
}

static bool try_methods(struct probe *probe)
{
    const struct strings *methods = &probe->route->settings->methods;
    for (size_t i = 0; i < MAX(methods->count, 1); i++) {
        probe->request.method = methods->count ? slice_of(methods->items[i]) : UNUSED_WORD;
        if (try_listeners(probe))
            return true;
    }
    return false;
}

static bool try_path(struct probe *probe, struct slice path)
{
    const struct strings *hosts = &probe->site->settings->host;
    probe->request.path = path.len ? path : SLICE("/");
    probe->request.target = ARENA_JOIN(&probe->arena, probe->request.path, probe->query);
    for (size_t i = 0; i < MAX(hosts->count, 1); i++) {
        const struct slice host = hosts->count ? slice_of(hosts->items[i]) : SLICE("*");
        probe->request.host =
            host.at[0] == '*' ? ARENA_JOIN(&probe->arena, UNUSED_WORD, slice_from(host, 1)) : host;
        if (try_methods(probe))
            return true;
    }
    return false;
}

static bool try_what_follows(struct probe *probe, struct slice stem)
{
    if (try_path(probe, stem) || try_path(probe, ARENA_JOIN(&probe->arena, stem, SLICE("/"))))
        return true;
    for (unsigned depth = 1; depth <= DEEPER_THAN_ANY; depth++) {
        stem = ARENA_JOIN(&probe->arena, stem, SLICE("/"), UNUSED_WORD);
        if ((depth <= 2 || depth == DEEPER_THAN_ANY) && try_path(probe, stem))
            return true;
    }
    return false;
}

static bool try_pattern(struct probe *probe)
{
    struct slice rest = slice_of(probe->route->settings->path), stem = SLICE(""), segment;
    bool takes_rest = false;
    while (path_next_segment(&rest, &segment)) {
        takes_rest = slice_equal(segment, SLICE("*"));
        if (!takes_rest)
            stem = ARENA_JOIN(&probe->arena, stem, SLICE("/"),
                              slice_starts_with(segment, SLICE("{")) ? UNUSED_WORD : segment);
    }
    const bool is_found = takes_rest ? try_what_follows(probe, stem) : try_path(probe, stem);
    arena_free(&probe->arena);
    return is_found;
}

static void meet_conditions(struct probe *probe, const struct when_settings *when)
{
    struct arena *arena = &probe->arena;
    struct headers *headers = &probe->request.headers;
    for (size_t i = 0; i < when->headers.count; i++)
        headers_add_named(headers, arena, slice_of(when->headers.items[i].name),
                          slice_of(when->headers.items[i].value));
    for (size_t i = 0; i < when->cookies.count; i++)
        headers_add(headers, arena, HEADER_COOKIE,
                    arena_printf(arena, "%s=%s", when->cookies.items[i].name,
                                 when->cookies.items[i].value));
    for (size_t i = 0; i < when->query.count; i++)
        probe->query =
            ARENA_JOIN(arena, i ? probe->query : SLICE(""), slice_of(i ? "&" : "?"),
                       escape_component(slice_of(when->query.items[i].name), arena), SLICE("="),
                       escape_component(slice_of(when->query.items[i].value), arena));
}

bool route_is_reachable(const struct router *router, const struct config *config,
                        const struct route *route)
{
    const struct when_settings *when = route->settings->when;
    if (when && when->path)
        return true; /* there is no telling which paths to try */
    struct probe probe = {router, config, route, route, SEEK_ROUTE, .query = SLICE("")};
    if (when)
        meet_conditions(&probe, when);
    return try_pattern(&probe);
}

bool route_refuses_the_unmet(const struct router *router, const struct config *config,
                             const struct route *route)
{
    struct probe probe = {router, config, route, route, SEEK_REFUSAL, .query = SLICE("")};
    return route->settings->when && route_is_guard(route) && try_pattern(&probe);
}

static bool is_for_every_site(const struct route *route)
{
    return !route->settings->host.count && !route->settings->listener;
}

const struct route *route_find_displaced(const struct router *router, const struct config *config,
                                         const struct route *routes, const struct route *guard,
                                         size_t *budget)
{
    if (!route_is_guard(guard) || !is_for_every_site(guard))
        return NULL;
    for (const struct route *site = routes; site < routes + config->routes.count; site++) {
        if (is_for_every_site(site) || !routes_share_service(guard, site))
            continue;
        if (*budget == 0)
            return NULL;
        --*budget;
        struct probe probe = {router, config, guard, site, SEEK_TAKEOVER, .query = SLICE("")};
        if (route_lets_past(guard, site) && try_pattern(&probe))
            return site;
    }
    return NULL;
}
