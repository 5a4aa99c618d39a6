/* Builds a generation from settings, and starts nothing. gateway.c gives it life. */
#include "internal.h"

#include "linkd/config/config.h"
#include "linkd/filters/pipeline.h"
#include "linkd/router/reach.h"
#include "linkd/router/services.h"

#include <stdlib.h>

static void list_pools(struct generation *generation)
{
    const struct config *config = generation->config;
    generation->pools.items =
        ARENA_ARRAY(&generation->arena, struct live_pool, config->pools.count + FILTER_POOLS);
    generation->pools.count = config->pools.count;
    for (size_t i = 0; i < config->pools.count; i++)
        generation->pools.items[i].settings = &config->pools.items[i];
}

static bool plan_upstreams(struct generation *generation, const size_t *service_of,
                           struct error *error)
{
    const struct config *config = generation->config;
    struct arena *arena = &generation->arena;
    struct service *services = ARENA_ARRAY(arena, struct service, config->upstreams.count);
    generation->upstreams.items = ARENA_ARRAY(arena, struct live_upstream, config->upstreams.count);
    for (size_t i = 0; i < config->upstreams.count; i++) {
        const struct upstream_settings *settings = &config->upstreams.items[i];
        struct upstream_plan *plan = upstream_plan_create(config, settings, error);
        if (!plan)
            return error_locate(error, settings->position);
        generation->upstreams.items[generation->upstreams.count++] = (struct live_upstream){
            .settings = settings, .plan = plan, .service = &services[service_of[i]]};
    }
    return true;
}

static bool build_router(struct generation *generation, const size_t *service_of,
                         struct error *error)
{
    const struct config *config = generation->config;
    generation->routes.items = ARENA_ARRAY(&generation->arena, struct route, config->routes.count);
    generation->routes.count = config->routes.count;
    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route_settings *settings = &config->routes.items[i];
        struct route *route = &generation->routes.items[i];
        *route = (struct route){
            .settings = settings,
            .service = settings->upstream ? service_of[settings->upstream_index] : NO_SERVICE,
        };
        if (settings->upstream) {
            struct live_pool *pool = &generation->pools.items[settings->pool_index];
            pool->serves_routes = true;
            route->destination =
                (struct destination){&generation->upstreams.items[settings->upstream_index], pool};
        }
        generation->caches |= settings->cache != NULL;
        generation->compresses |= settings->compress;
        generation->has_cors |= settings->cors != NULL;
    }
    generation->router = router_create(config, generation->routes.items, error);
    return generation->router != NULL;
}

static bool compile_routes(struct generation *generation, struct error *error)
{
    for (size_t i = 0; i < generation->routes.count; i++) {
        struct route *route = &generation->routes.items[i];
        route->pipeline = pipeline_compile(generation, route->settings, error);
        if (!route->pipeline)
            return error_locate(error, route->settings->position);
    }
    generation->unrouted = pipeline_compile(generation, NULL, error);
    return generation->unrouted != NULL;
}

struct generation *generation_create(struct config *config, struct error *error)
{
    struct generation *generation = xcalloc(1, sizeof *generation);
    generation->config = config;
    atomic_init(&generation->references, 1);
    generation->identity_header = slice_of(config->identity_header);
    generation->uses_acme = config_uses_acme(config);
    list_pools(generation);

    const size_t *service_of = services_find(config, &generation->arena);
    if (plan_upstreams(generation, service_of, error) &&
        build_router(generation, service_of, error) && compile_routes(generation, error))
        return generation;
    generation_destroy(generation);
    return NULL;
}

static void report_displaced(const struct generation *generation, FILE *out)
{
    size_t budget = 10000; /* of pairs, which are as many as the guards times the sites */
    const struct route *routes = generation->routes.items;
    for (size_t i = 0; i < generation->routes.count && budget; i++) {
        const struct route *site = route_find_displaced(generation->router, generation->config,
                                                        routes, &routes[i], &budget);
        if (site)
            fprintf(out,
                    "%s:%u: warning: the guard %s comes before the route %s but lacks its checks, "
                    "so requests there get 403; give that host or listener a route with the "
                    "guard's path and both sets of rules\n",
                    POSITION_ARG(routes[i].settings->position), routes[i].settings->name,
                    site->settings->name);
    }
}

void generation_report_unreachable(const struct generation *generation, FILE *out)
{
    report_displaced(generation, out);
    for (size_t i = 0; i < generation->routes.count; i++) {
        const struct route *route = &generation->routes.items[i];
        if (!route_is_reachable(generation->router, generation->config, route))
            fprintf(out,
                    "%s:%u: warning: no request can reach the route %s: other routes take all of "
                    "its paths, or they could be read as a guard's\n",
                    POSITION_ARG(route->settings->position), route->settings->name);
        else if (route_refuses_the_unmet(generation->router, generation->config, route))
            fprintf(out,
                    "%s:%u: warning: a request that fails the `when` of the guard %s gets 400; to "
                    "serve it, add a route with the same path and no `when`\n",
                    POSITION_ARG(route->settings->position), route->settings->name);
    }
}

void generation_destroy(struct generation *generation)
{
    router_destroy(generation->router);
    generation_clean_up(generation);
    for (size_t i = 0; i < generation->upstreams.count; i++)
        upstream_plan_destroy(generation->upstreams.items[i].plan);
    arena_free(&generation->arena);
    config_free(generation->config);
    free(generation);
}

struct generation *generation_retain(struct generation *generation)
{
    atomic_fetch_add_explicit(&generation->references, 1, memory_order_relaxed);
    return generation;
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
