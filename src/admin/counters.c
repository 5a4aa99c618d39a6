/* The control thread alone makes and frees counters, and changes a set's list only under the set's
 * lock, which a snapshot holds to walk it. A record's own lock guards its figures, and is taken
 * second. A generation keeps its counters alive, so recording takes only that one. */
#include "linkd/admin/counters.h"

#include "pool_alerts.h"

#include "linkd/accesslog/summary.h"
#include "linkd/base/table.h"

#include <stdlib.h>

/* Where requests that matched no route are counted. */
#define NO_ROUTE_NAME "(none)"

struct record {
    struct link link;
    char *name;
    size_t users;
    pthread_mutex_t lock;
};

struct route_counters {
    struct record record;
    struct route_figures figures;
};

struct pool_counters {
    struct record record;
    uint64_t failed, abandoned;
    struct histogram upstream_time, total_time;
    struct pool_times last_second;

    /* For the control thread only. */
    struct pool_times a_second_ago;
    struct pool_alerts alerts;
};

struct record_set {
    pthread_mutex_t lock;
    struct list all;
    size_t count;
    struct table by_name;
    size_t size;                      /* of the struct that each record begins */
    void (*dispose)(struct record *); /* may be NULL */
};

struct counters {
    struct record_set routes, pools;
    struct route_counters *unrouted;
};

static void set_init(struct record_set *set, size_t size, void (*dispose)(struct record *))
{
    *set = (struct record_set){.size = size, .dispose = dispose};
    pthread_mutex_init(&set->lock, NULL);
    list_init(&set->all);
}

static void *set_acquire(struct record_set *set, const char *name)
{
    struct record *record = table_get(&set->by_name, slice_of(name));
    if (!record) {
        record = xcalloc(1, set->size);
        record->name = xstrdup(name);
        pthread_mutex_init(&record->lock, NULL);
        table_put(&set->by_name, slice_of(record->name), record);

        pthread_mutex_lock(&set->lock);
        list_append(&set->all, &record->link);
        set->count++;
        pthread_mutex_unlock(&set->lock);
    }
    record->users++;
    return record;
}

static void set_remove(struct record_set *set, struct record *record)
{
    pthread_mutex_lock(&set->lock);
    link_remove(&record->link);
    set->count--;
    pthread_mutex_unlock(&set->lock);

    if (set->dispose)
        set->dispose(record);
    pthread_mutex_destroy(&record->lock);
    free(record->name);
    free(record);
}

/* Frees the counters that have no user. A table cannot forget a key, so it is built again. */
static void set_sweep(struct record_set *set)
{
    table_free(&set->by_name);
    LIST_FOR_EACH (link, &set->all) {
        struct record *record = CONTAINER_OF(link, struct record, link);
        if (record->users > 0)
            table_put(&set->by_name, slice_of(record->name), record);
        else
            set_remove(set, record);
    }
}

static void set_destroy(struct record_set *set)
{
    set_sweep(set);
    ASSERT(set->count == 0);
    pthread_mutex_destroy(&set->lock);
}

static void dispose_route(struct record *record)
{
    free(CONTAINER_OF(record, struct route_counters, record)->figures.outcomes.items);
}

struct counters *counters_create(void)
{
    struct counters *counters = xmalloc(sizeof *counters);
    set_init(&counters->routes, sizeof(struct route_counters), dispose_route);
    set_init(&counters->pools, sizeof(struct pool_counters), NULL);
    counters->unrouted = set_acquire(&counters->routes, NO_ROUTE_NAME);
    return counters;
}

void counters_destroy(struct counters *counters)
{
    counters->unrouted->record.users--;
    set_destroy(&counters->routes);
    set_destroy(&counters->pools);
    free(counters);
}

void counters_attach(struct counters *counters, struct generation *generation)
{
    for (size_t i = 0; i < generation->routes.count; i++) {
        struct route *route = &generation->routes.items[i];
        route->counters = set_acquire(&counters->routes, route->settings->name);
    }
    for (size_t i = 0; i < generation->pools.count; i++) {
        struct live_pool *pool = &generation->pools.items[i];
        pool->counters = set_acquire(&counters->pools, pool->settings->name);
    }
}

void counters_detach(struct counters *counters, struct generation *generation)
{
    for (size_t i = 0; i < generation->routes.count; i++)
        generation->routes.items[i].counters->record.users--;
    for (size_t i = 0; i < generation->pools.count; i++)
        generation->pools.items[i].counters->record.users--;
    set_sweep(&counters->routes);
    set_sweep(&counters->pools);
}

/* A route meets few of the possible outcomes, so a short list is both small and quick. */
static struct outcome *find_or_add(struct outcomes *outcomes, struct outcome wanted)
{
    for (size_t i = 0; i < outcomes->count; i++) {
        struct outcome *outcome = &outcomes->items[i];
        if (outcome->status_class == wanted.status_class && outcome->reason == wanted.reason)
            return outcome;
    }
    outcomes->items = xrealloc(outcomes->items, (outcomes->count + 1) * sizeof wanted);
    outcomes->items[outcomes->count] = wanted;
    return &outcomes->items[outcomes->count++];
}

static void record_for_route(struct route_counters *route, const struct exchange *exchange,
                             const struct summary *summary)
{
    const struct outcome outcome = {.status_class = (uint8_t)(summary->status / 100),
                                    .reason = exchange->reason};
    pthread_mutex_lock(&route->record.lock);
    route->figures.requests++;
    route->figures.fallbacks += context_of(exchange)->served_fallback;
    route->figures.total_time += (double)summary->total_latency;
    find_or_add(&route->figures.outcomes, outcome)->count++;
    pthread_mutex_unlock(&route->record.lock);
}

static void record_for_pool(struct pool_counters *pool, const struct exchange *exchange,
                            const struct summary *summary)
{
    const enum reason reason = exchange->reason;
    pthread_mutex_lock(&pool->record.lock);
    pool->failed += reason ? reason_info(reason)->status == 502 : summary->status >= 500;
    pool->abandoned += reason == REASON_CLIENT_CLOSED && !exchange->answer;
    if (summary->upstream_latency != NOT_REACHED)
        histogram_record(&pool->upstream_time, summary->upstream_latency);
    histogram_record(&pool->total_time, summary->total_latency);
    pthread_mutex_unlock(&pool->record.lock);
}

void counters_record(struct counters *counters, const struct exchange *exchange)
{
    const struct request_context *context = context_of(exchange);
    const struct summary summary = summarise(exchange);
    record_for_route(context->route ? context->route->counters : counters->unrouted, exchange,
                     &summary);
    if (context->route && context->call)
        record_for_pool(context->route->pool->counters, exchange, &summary);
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
        struct pool_counters *pool = live->counters;
        struct pool_stats stats;
        pool_stats(live->pool, &stats);
        pool_alerts_observe(&pool->alerts, pool->record.name, &stats, now);

        pthread_mutex_lock(&pool->record.lock);
        pool->last_second = (struct pool_times){
            .queue_wait = advance(&pool->a_second_ago.queue_wait, &stats.queue_wait),
            .upstream_time = advance(&pool->a_second_ago.upstream_time, &pool->upstream_time),
            .total_time = advance(&pool->a_second_ago.total_time, &pool->total_time),
        };
        pthread_mutex_unlock(&pool->record.lock);
    }
}

static struct route_figures copy_figures(const struct route_counters *route, struct arena *arena)
{
    struct route_figures copy = route->figures;
    const size_t bytes = copy.outcomes.count * sizeof *copy.outcomes.items;
    copy.name = arena_strdup(arena, route->record.name);
    copy.outcomes.items = memcpy(arena_alloc(arena, bytes), copy.outcomes.items, bytes);
    return copy;
}

void counters_describe_routes(struct counters *counters, struct snapshot *snapshot)
{
    struct record_set *set = &counters->routes;
    pthread_mutex_lock(&set->lock);
    snapshot->routes.items = ARENA_ARRAY(&snapshot->arena, struct route_figures, set->count);
    LIST_FOR_EACH (link, &set->all) {
        struct route_counters *route = CONTAINER_OF(link, struct route_counters, record.link);
        pthread_mutex_lock(&route->record.lock);
        if (route->figures.requests > 0)
            snapshot->routes.items[snapshot->routes.count++] =
                copy_figures(route, &snapshot->arena);
        pthread_mutex_unlock(&route->record.lock);
    }
    pthread_mutex_unlock(&set->lock);
}

void pool_counters_describe(struct pool_counters *counters, struct pool_figures *figures)
{
    pthread_mutex_lock(&counters->record.lock);
    figures->failed = counters->failed;
    figures->abandoned = counters->abandoned;
    figures->upstream_time = counters->upstream_time;
    figures->total_time = counters->total_time;
    figures->last_second = counters->last_second;
    pthread_mutex_unlock(&counters->record.lock);
}
