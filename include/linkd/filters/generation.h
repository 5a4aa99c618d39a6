/* Everything that is built from one configuration.
 *
 * It is complete before any loop sees it, and then only `references` changes. Any thread may drop
 * one, and the control thread frees a generation that has none. */
#pragma once

#include "linkd/router/router.h"
#include "linkd/upstream/upstream.h"

#include <stdatomic.h>

struct live_pool {
    const struct pool_settings *settings;
    struct pool *pool;
    struct pool_counters *counters;
    bool serves_routes; /* so it counts in the totals */
};

struct field_name {
    struct slice name;
    const struct field_name *next;
};

struct live_upstream {
    const struct upstream_settings *settings;
    struct upstream_plan *plan;
    struct upstream *upstream;
    const struct field_name *vouched; /* what forward authentication tells it, on any route */
};

struct generation {
    struct config *config;
    struct arena arena;

    /* As in `config`, and then the compression pool if a route needs it. */
    ARRAY_OF(struct live_pool) pools;
    ARRAY_OF(struct live_upstream) upstreams;
    ARRAY_OF(struct route) routes;
    const struct live_pool *compression;
    struct router *router;
    ARRAY_OF(struct api_keys *) key_files;

    atomic_size_t references;
    struct gateway *gateway; /* NULL until it is applied, like each `pool` and `upstream` */
    struct link link;        /* among the gateway's */
};

/* For any thread that already has a reference. */
static inline struct generation *generation_retain(struct generation *generation)
{
    atomic_fetch_add_explicit(&generation->references, 1, memory_order_relaxed);
    return generation;
}
