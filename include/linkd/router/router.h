/* From a request to its route, and to the target that goes on. No I/O; any thread. */
#pragma once

#include "linkd/http/message.h"
#include "linkd/router/trie.h"

struct router;

/* `routes` are those of `config`, in its order. Both outlive the router. An error starts
 * `FILE:LINE:`. */
struct router *router_create(const struct config *config, const struct route *routes,
                             struct error *error);
void router_destroy(struct router *router);

struct routing {
    enum reason refusal;           /* REASON_NONE if there is a route */
    const struct pattern *pattern; /* the winning one, even if it does not take the method */
    const struct route *route;
};

struct routing route_request(const struct router *router, const struct request *request,
                             struct slice listener, struct arena *scratch);

/* `target` after the route's `strip_prefix` and `replace_prefix`. */
struct slice route_rewrite(const struct route *route, struct slice target, struct arena *arena);

/* Where a route's `redirect` sends a request. Empty if that needs a host and it has none. */
struct slice route_location(const struct route *route, const struct request *request,
                            struct arena *arena);
