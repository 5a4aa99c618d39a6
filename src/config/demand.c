#include "linkd/config/demand.h"

#include "reader.h"

#include "linkd/base/machine.h"

#include <stdlib.h>

enum {
    AUTO_CONNECTIONS = 20000,
    DESCRIPTORS_PER_THREAD = 6, /* four for its loop, and two for libcurl */
    DESCRIPTORS_PER_AUTO_LOOP = 64,
    SPARE_DESCRIPTORS = 32,
    BACKGROUND_THREADS = 4, /* control, two logs and name lookups */
};

/* A pool that carries requests to an upstream. */
struct use {
    size_t pool, upstream;
};

static int compare_uses(const void *a, const void *b)
{
    const struct use *x = a, *y = b;
    if (x->pool != y->pool)
        return x->pool < y->pool ? -1 : 1;
    return (x->upstream > y->upstream) - (x->upstream < y->upstream);
}

static size_t most_uses(const struct config *config)
{
    size_t most = 0;
    for (size_t i = 0; i < config->routes.count; i++)
        most += 2 + config->routes.items[i].split.count;
    return most;
}

/* In order, and with repeats. Returns how many. */
static size_t list_uses(const struct config *config, struct use *uses)
{
    size_t count = 0;
    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route_settings *route = &config->routes.items[i];
        const struct forward_auth_settings *forward = route->auth ? route->auth->forward : NULL;
        if (route->upstream)
            uses[count++] = (struct use){route->pool_index, route->upstream_index};
        for (size_t a = 0; a < route->split.count; a++)
            uses[count++] = (struct use){route->arms->items[a].pool_index,
                                         route->arms->items[a].upstream_index};
        if (forward)
            uses[count++] = (struct use){forward->pool_index, forward->upstream_index};
    }
    qsort(uses, count, sizeof *uses, compare_uses);
    return count;
}

static bool is_unbounded(const struct pool_settings *pool)
{
    return pool->max_in_flight == COUNT_AUTO || pool->max_streams == COUNT_AUTO;
}

/* Where a pool states no bound, it is taken to carry a request for every client connection. */
static struct upstream_demand demand_of_use(const struct config *config, struct use use)
{
    const struct pool_settings *pool = &config->pools.items[use.pool];
    const uint64_t loops = pool->threads ? pool->max_threads : config->loops;
    const uint64_t stated = MIN(pool->max_in_flight, loops * pool->requests_per_thread);
    const uint64_t slots = stated == COUNT_AUTO ? config->max_connections : stated;
    return (struct upstream_demand){
        .slots = slots,
        .streams = pool->max_streams == COUNT_AUTO
                       ? config->max_connections - MIN(slots, config->max_connections)
                       : pool->max_streams,
        .idle = loops * config->upstreams.items[use.upstream].max_idle_connections};
}

/* Half as many as there are loops, so that wrong passwords can't take all the CPUs. */
unsigned demand_password_threads(const struct config *config)
{
    return MAX(config->loops / 2, 1);
}

/* Those that hash passwords and spool uploads. */
static uint64_t filter_threads(const struct config *config)
{
    bool hashes = false, spools = false;
    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route_settings *route = &config->routes.items[i];
        const struct auth_settings *auth = route->auth;
        hashes |= auth && auth->basic;
        spools |= route->upstream && (route->buffer_is_auto || route->spool);
    }
    return (hashes ? demand_password_threads(config) : 0) + (spools ? SPOOL_MAX_THREADS : 0);
}

static void add_pools(const struct config *config, struct demand *demand,
                      struct upstream_demand *each)
{
    struct use *uses = xcalloc(most_uses(config), sizeof *uses);
    const size_t count = list_uses(config, uses);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && compare_uses(&uses[i], &uses[i - 1]) == 0)
            continue;
        const struct upstream_demand more = demand_of_use(config, uses[i]);
        demand->upstream_connections += more.idle;
        /* A pool's upstreams share its slots and streams, though any one may get them all. */
        if (i == 0 || uses[i].pool != uses[i - 1].pool) {
            const struct pool_settings *pool = &config->pools.items[uses[i].pool];
            demand->workers += pool->threads ? pool->max_threads : 0;
            demand->fetches += is_unbounded(pool) ? 0 : more.slots + more.streams;
            demand->is_unbounded |= is_unbounded(pool);
        }
        if (each) {
            each[uses[i].upstream].slots += more.slots;
            each[uses[i].upstream].streams += more.streams;
            each[uses[i].upstream].idle += more.idle;
        }
    }
    free(uses);
    demand->upstream_connections += demand->fetches;
}

/* The pools that state no bound share the descriptors that are left. */
static void add_unbounded_pools(const struct config *config, struct demand *demand)
{
    const uint64_t limit = machine_descriptors();
    const uint64_t taken =
        config->max_connections + demand->own_descriptors + demand->upstream_connections;
    const uint64_t shared =
        demand->is_unbounded ? MIN(config->max_connections, limit - MIN(taken, limit)) : 0;
    demand->fetches += shared;
    demand->upstream_connections += shared;
}

struct demand config_demand(const struct config *config, struct upstream_demand *each)
{
    struct demand demand = {.other_threads =
                                config->loops + BACKGROUND_THREADS + filter_threads(config)};
    add_pools(config, &demand, each);
    for (size_t i = 0; i < config->routes.count; i++) {
        if (config->routes.items[i].compress)
            demand.compressors = config->compression.threads;
        if (config->routes.items[i].cache)
            demand.cache_memory = config->cache.memory;
    }
    demand.own_descriptors =
        DESCRIPTORS_PER_THREAD * (demand.workers + demand.compressors + demand.other_threads) +
        config->listen.count + SPARE_DESCRIPTORS;
    add_unbounded_pools(config, &demand);
    return demand;
}

/* A large machine with a small limit on descriptors must not spend them all on its loops. */
void choose_loops(struct config *config, unsigned cpus)
{
    config->loops_are_auto = config->loops == 0;
    const uint64_t affordable = MAX(machine_descriptors() / DESCRIPTORS_PER_AUTO_LOOP, 1);
    if (config->loops_are_auto)
        config->loops = (unsigned)MIN(MIN(cpus, MAX_LOOPS), affordable);
}

/* A client's request needs one upstream connection at most, so half of the limit is always a fair
 * share for clients, however much more the pools would allow. */
void resolve_connections(struct config *config)
{
    if (config->max_connections)
        return;
    const struct demand demand = config_demand(config, NULL);
    const uint64_t limit = machine_descriptors();
    const uint64_t taken =
        demand.is_unbounded ? limit / 2
                            : MIN(demand.own_descriptors + demand.upstream_connections, limit / 2);
    config->max_connections = (unsigned)MIN(limit - taken, AUTO_CONNECTIONS);
}

uint64_t demand_most_workers(void)
{
    const uint64_t ours = machine_descriptors() / 2;
    return (ours - MIN(SPARE_DESCRIPTORS, ours)) / (DESCRIPTORS_PER_THREAD + 1);
}
