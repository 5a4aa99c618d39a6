/* Each loop counts in a shard of its own, on cache lines of its own, and readers add the shards up.
 * A shard has one writer, so counting needs no lock and no atomic addition. It is made at its
 * loop's first request, so a route that a loop never serves costs that loop one pointer. */
#include "linkd/admin/counters.h"

#include "pool_alerts.h"

#include "linkd/accesslog/summary.h"

#include <pthread.h>
#include <stdlib.h>

/* Where requests that matched no route are counted. */
#define NO_ROUTE_NAME "(none)"

enum { CACHE_LINE = 64, STATUS_CLASSES = 5 };

typedef _Atomic uint64_t counter;

/* A route meets few of the possible failures, so a short list is both small and quick. */
struct failure_count {
    struct failure_count *next;
    uint8_t status_class;
    enum reason reason;
    counter count;
};

struct route_shard {
    counter served[STATUS_CLASSES]; /* with no reason */
    counter fallbacks;
    counter cache_results[CACHE_RESULTS];
    _Atomic double total_time;
    struct failure_count *_Atomic failures;
    counter *_Atomic grpc_calls; /* by their status; NULL until the first */
};

struct pool_shard {
    counter failed, abandoned;
    struct live_histogram upstream_time, total_time;
};

struct counters {
    struct resource resource;
    void *_Atomic *shards;
    size_t loops;
};

struct pool_counters {
    struct counters counters;
    pthread_mutex_t lock; /* for `last_second` */
    struct pool_times last_second;

    /* For the control thread only. */
    struct pool_times a_second_ago;
    struct pool_alerts alerts;
};

static struct counters *counters_of(struct resource *resource)
{
    return CONTAINER_OF(resource, struct counters, resource);
}

static struct pool_counters *pool_counters_of(struct resource *resource)
{
    return CONTAINER_OF(resource, struct pool_counters, counters.resource);
}

static void free_shards(struct counters *counters)
{
    for (size_t i = 0; i < counters->loops; i++)
        free(counters->shards[i]);
    free(counters->shards);
}

static void destroy_route(struct resource *resource)
{
    struct counters *counters = counters_of(resource);
    for (size_t i = 0; i < counters->loops; i++) {
        const struct route_shard *shard = counters->shards[i];
        for (struct failure_count *each = shard ? shard->failures : NULL, *next; each;
             each = next) {
            next = each->next;
            free(each);
        }
        free(shard ? shard->grpc_calls : NULL);
    }
    free_shards(counters);
}

static void destroy_pool(struct resource *resource)
{
    pthread_mutex_destroy(&pool_counters_of(resource)->lock);
    free_shards(counters_of(resource));
}

static const struct resource_kind route_kind = {"route counters", sizeof(struct counters), NULL,
                                                destroy_route};
static const struct resource_kind pool_kind = {"pool counters", sizeof(struct pool_counters), NULL,
                                               destroy_pool};

static struct resource *hold(struct generation *generation, const struct resource_kind *kind,
                             const char *name, size_t loops)
{
    struct resource *resource = generation_hold(generation, kind, name);
    struct counters *counters = counters_of(resource);
    if (counters->shards)
        return resource;
    counters->shards = xcalloc(loops, sizeof *counters->shards);
    counters->loops = loops;
    if (kind == &pool_kind)
        pthread_mutex_init(&pool_counters_of(resource)->lock, NULL);
    return resource;
}

void counters_attach(struct generation *generation, size_t loops)
{
    generation->unrouted_counters = hold(generation, &route_kind, NO_ROUTE_NAME, loops);
    for (size_t i = 0; i < generation->routes.count; i++) {
        struct route *route = &generation->routes.items[i];
        route->counters = hold(generation, &route_kind, route->settings->name, loops);
    }
    for (size_t i = 0; i < generation->pools.count; i++) {
        struct live_pool *pool = &generation->pools.items[i];
        pool->counters = hold(generation, &pool_kind, pool->settings->name, loops);
    }
}

static void *take_cache_lines(size_t size)
{
    size = roundup(size, CACHE_LINE);
    void *memory = aligned_alloc(CACHE_LINE, size);
    ASSERT(memory);
    return memset(memory, 0, size);
}

static void *own_shard(struct resource *resource, size_t loop, size_t size)
{
    void *_Atomic *slot = &counters_of(resource)->shards[loop];
    if (!*slot)
        *slot = take_cache_lines(size);
    return *slot;
}

static counter *outcome_counter(struct route_shard *shard, uint8_t status_class, enum reason reason)
{
    if (!reason && status_class >= 1 && status_class <= STATUS_CLASSES)
        return &shard->served[status_class - 1];
    for (struct failure_count *each = shard->failures; each; each = each->next)
        if (each->status_class == status_class && each->reason == reason)
            return &each->count;
    struct failure_count *added = take_cache_lines(sizeof *added);
    *added = (struct failure_count){shard->failures, status_class, reason, 0};
    shard->failures = added;
    return &added->count;
}

static void record_for_route(struct route_shard *shard, const struct exchange *exchange,
                             const struct summary *summary)
{
    counter *outcome = outcome_counter(shard, (uint8_t)(summary->status / 100), exchange->reason);
    OWNER_ADD(outcome, 1);
    OWNER_ADD(&shard->fallbacks, context_of(exchange)->served_fallback);
    if (context_of(exchange)->cache_result)
        OWNER_ADD(&shard->cache_results[context_of(exchange)->cache_result], 1);
    OWNER_ADD(&shard->total_time, (double)summary->total_latency);
    if (summary->grpc_status == GRPC_NONE)
        return;
    if (!shard->grpc_calls)
        shard->grpc_calls = take_cache_lines(GRPC_NONE * sizeof(counter));
    OWNER_ADD(&shard->grpc_calls[summary->grpc_status], 1);
}

static void record_for_pool(struct pool_shard *shard, const struct exchange *exchange,
                            const struct summary *summary)
{
    const enum reason reason = exchange->reason;
    const unsigned status = summary->grpc_status == GRPC_NONE
                                ? summary->status
                                : grpc_status_info(summary->grpc_status)->http_status;
    OWNER_ADD(&shard->failed, reason ? reason_info(reason)->status == 502 : status >= 500);
    OWNER_ADD(&shard->abandoned, reason == REASON_CLIENT_CLOSED && !exchange->response);
    if (summary->upstream_latency != NOT_REACHED)
        live_histogram_record(&shard->upstream_time, summary->upstream_latency);
    live_histogram_record(&shard->total_time, summary->total_latency);
}

void counters_record(const struct exchange *exchange, size_t loop)
{
    const struct request_context *context = context_of(exchange);
    const struct summary summary = summarise(exchange);
    record_for_route(own_shard(context->route_counters, loop, sizeof(struct route_shard)), exchange,
                     &summary);
    if (context->fetch)
        record_for_pool(own_shard(context->pool_counters, loop, sizeof(struct pool_shard)),
                        exchange, &summary);
}

static void add_up_pool(const struct counters *counters, struct pool_figures *figures)
{
    for (size_t i = 0; i < counters->loops; i++) {
        const struct pool_shard *shard = counters->shards[i];
        if (!shard)
            continue;
        figures->failed += shard->failed;
        figures->abandoned += shard->abandoned;
        histogram_add_live(&figures->upstream_time, &shard->upstream_time);
        histogram_add_live(&figures->total_time, &shard->total_time);
    }
}

/* Moves `before` up to `now`, and returns what came between. */
static struct histogram advance(struct histogram *before, const struct histogram *now)
{
    const struct histogram between = histogram_since(now, before);
    *before = *now;
    return between;
}

void counters_maintain(const struct generation *current, nanos now)
{
    for (size_t i = 0; i < current->pools.count; i++) {
        const struct live_pool *live = &current->pools.items[i];
        struct pool_counters *pool = pool_counters_of(live->counters);
        struct pool_figures figures = {0};
        pool_stats(live->pool, &figures.stats);
        pool_alerts_observe(&pool->alerts, live->counters->name, &figures.stats, now);
        add_up_pool(&pool->counters, &figures);

        pthread_mutex_lock(&pool->lock);
        pool->last_second = (struct pool_times){
            .queue_wait = advance(&pool->a_second_ago.queue_wait, &figures.stats.queue_wait),
            .upstream_time = advance(&pool->a_second_ago.upstream_time, &figures.upstream_time),
            .total_time = advance(&pool->a_second_ago.total_time, &figures.total_time),
        };
        pthread_mutex_unlock(&pool->lock);
    }
}

void pool_counters_describe(struct resource *counters, struct pool_figures *figures)
{
    struct pool_counters *pool = pool_counters_of(counters);
    add_up_pool(&pool->counters, figures);
    pthread_mutex_lock(&pool->lock);
    figures->last_second = pool->last_second;
    pthread_mutex_unlock(&pool->lock);
}

static void add_outcome(struct route_figures *figures, struct outcome added, struct arena *arena)
{
    if (added.count == 0)
        return;
    figures->requests += added.count;
    struct outcomes *outcomes = &figures->outcomes;
    for (size_t i = 0; i < outcomes->count; i++) {
        struct outcome *outcome = &outcomes->items[i];
        if (outcome->status_class == added.status_class && outcome->reason == added.reason) {
            outcome->count += added.count;
            return;
        }
    }
    struct outcome *items = ARENA_ARRAY(arena, struct outcome, outcomes->count + 1);
    for (size_t i = 0; i < outcomes->count; i++)
        items[i] = outcomes->items[i];
    items[outcomes->count] = added;
    *outcomes = (struct outcomes){items, outcomes->count + 1};
}

static void describe_grpc_calls(const struct counters *counters, struct route_figures *figures,
                                struct arena *arena)
{
    for (enum grpc_status status = 0; status < GRPC_NONE; status++) {
        struct grpc_figures calls = {.status = grpc_status_info(status)->name};
        for (size_t i = 0; i < counters->loops; i++) {
            const struct route_shard *shard = counters->shards[i];
            calls.count += shard && shard->grpc_calls ? shard->grpc_calls[status] : 0;
        }
        if (calls.count == 0)
            continue;
        if (!figures->grpc_calls.items)
            figures->grpc_calls.items = ARENA_ARRAY(arena, struct grpc_figures, GRPC_NONE);
        figures->grpc_calls.items[figures->grpc_calls.count++] = calls;
    }
}

static void describe_route(const struct counters *counters, struct snapshot *snapshot)
{
    struct route_figures figures = {.name = counters->resource.name};
    for (size_t i = 0; i < counters->loops; i++) {
        const struct route_shard *shard = counters->shards[i];
        if (!shard)
            continue;
        for (size_t at = 0; at < STATUS_CLASSES; at++)
            add_outcome(&figures,
                        (struct outcome){(uint8_t)(at + 1), REASON_NONE, shard->served[at]},
                        &snapshot->arena);
        for (const struct failure_count *each = shard->failures; each; each = each->next)
            add_outcome(&figures, (struct outcome){each->status_class, each->reason, each->count},
                        &snapshot->arena);
        for (size_t at = 0; snapshot->cache && at < CACHE_RESULTS; at++)
            snapshot->cache->results[at] += shard->cache_results[at];
        figures.fallbacks += shard->fallbacks;
        figures.total_time += shard->total_time;
    }
    describe_grpc_calls(counters, &figures, &snapshot->arena);
    if (figures.requests > 0)
        snapshot->routes.items[snapshot->routes.count++] = figures;
}

/* A route that has taken the name of the unrouted shares their counters. */
void counters_describe_routes(const struct generation *generation, struct snapshot *snapshot)
{
    snapshot->routes.items =
        ARENA_ARRAY(&snapshot->arena, struct route_figures, generation->routes.count + 1);
    describe_route(counters_of(generation->unrouted_counters), snapshot);
    for (size_t i = 0; i < generation->routes.count; i++)
        if (generation->routes.items[i].counters != generation->unrouted_counters)
            describe_route(counters_of(generation->routes.items[i].counters), snapshot);
}
