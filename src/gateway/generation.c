/* Builds a generation from settings, and starts nothing. gateway.c gives it life. */
#include "internal.h"

#include "linkd/base/table.h"
#include "linkd/config/config.h"
#include "linkd/filters/api_keys.h"
#include "linkd/filters/forward_auth.h"
#include "linkd/filters/generation.h"

#include <stdlib.h>

static const struct pool_settings *compression_pool_settings(struct generation *generation)
{
    const struct compression_settings *compression = &generation->config->compression;
    struct pool_settings *settings = ARENA_NEW(&generation->arena, struct pool_settings);
    *settings = (struct pool_settings){
        .name = COMPRESSION_POOL,
        .threads = compression->threads,
        .max_threads = compression->threads,
        .requests_per_thread = 1,
        .max_in_flight = compression->threads,
        .queue = compression->queue,
        .thread_idle = NEVER,
    };
    return settings;
}

static void list_pools(struct generation *generation)
{
    const struct config *config = generation->config;
    struct live_pool *pools =
        ARENA_ARRAY(&generation->arena, struct live_pool, config->pools.count + 1);
    generation->pools.items = pools;
    generation->pools.count = config->pools.count;
    for (size_t i = 0; i < config->pools.count; i++)
        pools[i].settings = &config->pools.items[i];

    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route_settings *route = &config->routes.items[i];
        if (route->upstream)
            pools[route->pool_index].serves_routes = true;
        if (route->compress && !generation->compression) {
            struct live_pool *added = &pools[generation->pools.count++];
            added->settings = compression_pool_settings(generation);
            generation->compression = added;
        }
    }
}

static bool plan_upstreams(struct generation *generation, struct error *error)
{
    const struct config *config = generation->config;
    generation->upstreams.items =
        ARENA_ARRAY(&generation->arena, struct live_upstream, config->upstreams.count);
    for (size_t i = 0; i < config->upstreams.count; i++) {
        const struct upstream_settings *settings = &config->upstreams.items[i];
        struct upstream_plan *plan = upstream_plan_create(settings, error);
        if (!plan)
            return error_locate(error, settings->position);
        generation->upstreams.items[generation->upstreams.count++] =
            (struct live_upstream){.settings = settings, .plan = plan};
    }
    return true;
}

static void list_routes(struct generation *generation)
{
    const struct config *config = generation->config;
    generation->routes.items = ARENA_ARRAY(&generation->arena, struct route, config->routes.count);
    generation->routes.count = config->routes.count;
    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route_settings *settings = &config->routes.items[i];
        struct route *route = &generation->routes.items[i];
        *route = (struct route){.settings = settings, .hash = slice_hash(slice_of(settings->name))};
        if (settings->upstream) {
            route->pool = &generation->pools.items[settings->pool_index];
            route->upstream = &generation->upstreams.items[settings->upstream_index];
        }
    }
}

/* `loaded` has the files read so far, so that routes which name the same one share it. */
static bool load_keys_of(struct generation *generation, struct route *route, struct table *loaded,
                         struct error *error)
{
    const struct auth_settings *auth = route->settings->auth;
    if (!auth || !auth->api_keys)
        return true;
    const struct slice file = slice_of(auth->api_keys->file);
    struct api_keys *keys = table_get(loaded, file);
    if (!keys) {
        keys = api_keys_load(file.at, error);
        if (!keys)
            return error_locate(error, route->settings->position);
        table_put(loaded, file, keys);
        generation->key_files.items[generation->key_files.count++] = keys;
    }
    route->keys = keys;
    return true;
}

static bool load_keys(struct generation *generation, struct error *error)
{
    generation->key_files.items =
        ARENA_ARRAY(&generation->arena, struct api_keys *, generation->routes.count);
    struct table loaded = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < generation->routes.count; i++)
        ok = load_keys_of(generation, &generation->routes.items[i], &loaded, error);
    table_free(&loaded);
    return ok;
}

struct generation *generation_create(struct config *config, struct error *error)
{
    struct generation *generation = xcalloc(1, sizeof *generation);
    generation->config = config;
    atomic_init(&generation->references, 1);
    list_pools(generation);

    if (plan_upstreams(generation, error)) {
        list_routes(generation);
        generation->router = router_create(config, generation->routes.items, error);
        if (generation->router && load_keys(generation, error)) {
            forward_auth_list_vouched(generation);
            return generation;
        }
    }
    generation_destroy(generation);
    return NULL;
}

void generation_destroy(struct generation *generation)
{
    router_destroy(generation->router);
    for (size_t i = 0; i < generation->key_files.count; i++)
        api_keys_destroy(generation->key_files.items[i]);
    for (size_t i = 0; i < generation->upstreams.count; i++)
        upstream_plan_destroy(generation->upstreams.items[i].plan);
    arena_free(&generation->arena);
    config_free(generation->config);
    free(generation);
}

void generation_release(struct generation *generation)
{
    struct gateway *gateway = generation->gateway; /* it may be freed once the count is 0 */
    if (atomic_fetch_sub(&generation->references, 1) > 1)
        return;
    if (gateway)
        mail_post(gateway->control, &gateway->retirement, 1);
    else
        generation_destroy(generation);
}
