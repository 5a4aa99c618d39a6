/* A route, as one generation has built it. The router reads `settings` and `service` alone. */
#pragma once

#include "linkd/config/checks.h"

/* Where a request goes. Both are NULL for a route that answers by itself. */
struct destination {
    const struct live_upstream *upstream;
    const struct live_pool *pool;
};

#define NO_SERVICE SIZE_MAX

struct route {
    const struct route_settings *settings;
    size_t service; /* its upstream's, as services_find() numbers them, or NO_SERVICE */
    const struct pipeline *pipeline;
    struct destination destination;
    struct resource *counters;
};

/* Whether all that it does is to respond with 401 or 403. */
static inline bool route_refuses(const struct route *route)
{
    const struct fixed_response *respond = route->settings->respond;
    return respond && (respond->status == 401 || respond->status == 403);
}

/* Whether it keeps some clients from its paths, so that no other route may lead there. */
static inline bool route_is_guard(const struct route *route)
{
    return route->settings->auth || access_is_restricted(&route->settings->access) ||
           route_refuses(route);
}
