/* Finds routes that other routes leave nothing for. */
#pragma once

#include "linkd/router/router.h"

/* Whether any request would be given `route`, which is among the router's. */
bool route_is_reachable(const struct router *router, const struct config *config,
                        const struct route *route);

/* Whether it is a guard whose `when` a request can't fail without getting 400. */
bool route_refuses_the_unmet(const struct router *router, const struct config *config,
                             const struct route *route);

/* A route among `routes`, with a host or a listener, that gives way to `guard` although it keeps
 * more clients out, or NULL. Each route that is tried takes one from `budget`. */
const struct route *route_find_displaced(const struct router *router, const struct config *config,
                                         const struct route *routes, const struct route *guard,
                                         size_t *budget);
