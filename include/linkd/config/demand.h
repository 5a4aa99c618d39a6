/* The most that a configuration can ask of the machine, apart from its clients' connections. */
#pragma once

#include "linkd/config/settings.h"

struct demand {
    uint64_t workers, compressors, other_threads;
    uint64_t fetches, upstream_connections; /* in use, and those with the idle ones */
    bool is_unbounded;                      /* some pool has no stated bound on them */
    uint64_t own_descriptors;               /* for threads, listeners, logs and the like */
    uint64_t cache_memory;                  /* 0 unless some route caches */
};

/* The most connections to one upstream, by what holds them. */
struct upstream_demand {
    uint64_t slots, streams, idle;
};

/* `each` has room for every upstream, or is NULL. */
struct demand config_demand(const struct config *config, struct upstream_demand *each);

/* The size of the pool that checks passwords. */
unsigned demand_password_threads(const struct config *config);

/* How many workers, with a connection each, fit in the descriptors that clients cannot take. */
uint64_t demand_most_workers(void);
