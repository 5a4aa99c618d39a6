/* It asks the router itself, about the requests that are least likely to go elsewhere: wherever the
 * route leaves a choice, they have a word that no other route can have. */
#include "linkd/router/reach.h"

#include "linkd/router/path.h"

/* No host or method can be spelled so, and no path would be. */
#define UNUSED_WORD SLICE("\x01")

/* No pattern has as many segments. */
enum { DEEPER_THAN_ANY = 257 };

struct probe {
    const struct router *router;
    const struct config *config;
    const struct route *route;
    struct request request;
    struct arena arena;
};

static bool try_listeners(struct probe *probe)
{
    const char *own = probe->route->settings->listener;
    for (size_t i = 0; i < (own ? 1 : probe->config->listen.count); i++) {
        const struct slice name = slice_of(own ? own : probe->config->listen.items[i].name);
        if (route_request(probe->router, &probe->request, name, &probe->arena).route ==
            probe->route)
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
    const struct strings *hosts = &probe->route->settings->host;
    probe->request.path = path.len ? path : SLICE("/");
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

bool route_is_reachable(const struct router *router, const struct config *config,
                        const struct route *route)
{
    struct probe probe = {.router = router, .config = config, .route = route};
    struct slice rest = slice_of(route->settings->path), stem = SLICE(""), segment;
    bool takes_rest = false;
    while (path_next_segment(&rest, &segment)) {
        takes_rest = slice_equal(segment, SLICE("*"));
        if (!takes_rest)
            stem = ARENA_JOIN(&probe.arena, stem, SLICE("/"),
                              slice_starts_with(segment, SLICE("{")) ? UNUSED_WORD : segment);
    }
    const bool is_reachable = takes_rest ? try_what_follows(&probe, stem) : try_path(&probe, stem);
    arena_free(&probe.arena);
    return is_reachable;
}
