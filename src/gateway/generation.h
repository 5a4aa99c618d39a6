/* Everything that is built from one configuration, for the files of this module.
 *
 * It is complete before any loop sees it, and then only `references` changes. Any thread may drop
 * one, and the control thread frees a generation that has none. */
#pragma once

#include "linkd/gateway/gateway.h"
#include "linkd/upstream/upstream.h"

#include <stdatomic.h>

struct live_pool {
    const struct pool_settings *settings;
    struct pool *pool;
    struct pool_tally *tally;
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

struct route {
    const struct route_settings *settings;
    const struct live_pool *pool; /* NULL, like `upstream`, if it answers by itself */
    const struct live_upstream *upstream;
    const struct api_keys *keys; /* NULL unless it asks for one */
    struct route_tally *tally;
    uint64_t hash; /* the same in every generation */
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
    struct guard *guard; /* NULL if no route authenticates */
    ARRAY_OF(struct api_keys *) key_files;

    atomic_size_t references;
    struct gateway *gateway; /* NULL until it is applied, like each `pool` and `upstream` */
    struct link link;        /* among the gateway's */
};

/* Any thread that already has a reference. generation_release() is for any thread too. */
struct generation *generation_retain(struct generation *generation);

/* Frees what generation_create() made. */
void generation_destroy(struct generation *generation);
