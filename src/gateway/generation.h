/* Everything that is built from one configuration, for the files of this module.
 * It is complete before any loop sees it, and then never changes. */
#pragma once

#include "linkd/gateway/gateway.h"
#include "linkd/upstream/upstream.h"

struct live_pool {
    const struct pool_settings *settings;
    struct pool *pool;
    struct pool_tally *tally;
    bool serves_routes; /* so it counts in the totals */
};

struct live_upstream {
    const struct upstream_settings *settings;
    struct upstream_plan *plan;
    struct upstream *upstream;
};

struct route {
    const struct route_settings *settings;
    const struct live_pool *pool; /* NULL, like `upstream`, if it answers by itself */
    const struct live_upstream *upstream;
    struct route_tally *tally;
};

struct generation {
    struct config *config;
    LIST_OF(struct live_pool)
    pools; /* as in `config`, then the compression pool if one is needed */
    LIST_OF(struct live_upstream) upstreams;
    LIST_OF(struct route) routes;
};
