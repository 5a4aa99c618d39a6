/* From a request to its route. No I/O; any thread. */
#pragma once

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
    struct displaced displaced;
    const struct route *barred_by; /* the guard that the refusal protects, if there is one */
};

struct routing route_request(const struct router *router, const struct request *request,
                             const struct arrival *arrival, struct arena *scratch);

/* What comes of one route's own keys, as if there were no other. */
enum fit { FIT_NOT_ITS_PLACE, FIT_NOT_ITS_CONDITIONS, FIT_NOT_ITS_METHOD, FIT_WHOLLY };
enum fit route_fit(const struct route *route, const struct request *request,
                   const struct arrival *arrival, struct arena *scratch);
