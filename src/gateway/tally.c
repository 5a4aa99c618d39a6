/* The control thread alone makes and frees tallies, and changes a set's list only under the set's
 * lock, which a snapshot holds to walk it. A tally's own lock guards its figures, and is taken
 * second. A generation keeps its tallies alive, so recording takes only that one. */
#include "tally.h"

#include "pool_alerts.h"
#include "summary.h"

#include "linkd/base/table.h"

#include <stdlib.h>

/* Where requests that matched no route are counted. */
#define NO_ROUTE_NAME "(none)"

struct tally {
    struct link link;
    char *name;
    size_t users;
    pthread_mutex_t lock;
};

struct route_tally {
    struct tally tally;
    struct route_figures figures;
};

struct pool_tally {
    struct tally tally;
    uint64_t failed, abandoned;
    struct histogram upstream_time, total_time;
    struct pool_times last_second;

    /* For the control thread only. */
    struct pool_times a_second_ago;
    struct pool_alerts alerts;
};

struct tally_set {
    pthread_mutex_t lock;
    struct list all;
    size_t count;
    struct table by_name;
    size_t size;                     /* of the struct that each tally begins */
    void (*dispose)(struct tally *); /* may be NULL */
};

struct tallies {
    struct tally_set routes, pools;
    struct route_tally *unrouted;
};

static void set_init(struct tally_set *set, size_t size, void (*dispose)(struct tally *))
{
    *set = (struct tally_set){.size = size, .dispose = dispose};
    pthread_mutex_init(&set->lock, NULL);
    list_init(&set->all);
}

static void *set_acquire(struct tally_set *set, const char *name)
{
    struct tally *tally = table_get(&set->by_name, slice_of(name));
    if (!tally) {
        tally = xcalloc(1, set->size);
        tally->name = xstrdup(name);
        pthread_mutex_init(&tally->lock, NULL);
        table_put(&set->by_name, slice_of(tally->name), tally);

        pthread_mutex_lock(&set->lock);
        list_append(&set->all, &tally->link);
        set->count++;
        pthread_mutex_unlock(&set->lock);
    }
    tally->users++;
    return tally;
}

static void set_remove(struct tally_set *set, struct tally *tally)
{
    pthread_mutex_lock(&set->lock);
    link_remove(&tally->link);
    set->count--;
    pthread_mutex_unlock(&set->lock);

    if (set->dispose)
        set->dispose(tally);
    pthread_mutex_destroy(&tally->lock);
    free(tally->name);
    free(tally);
}

/* Frees the tallies that have no user. A table cannot forget a key, so it is built again. */
static void set_sweep(struct tally_set *set)
{
    table_free(&set->by_name);
    LIST_FOR_EACH (link, &set->all) {
        struct tally *tally = CONTAINER_OF(link, struct tally, link);
        if (tally->users > 0)
            table_put(&set->by_name, slice_of(tally->name), tally);
        else
            set_remove(set, tally);
    }
}

static void set_destroy(struct tally_set *set)
{
    set_sweep(set);
    ASSERT(set->count == 0);
    pthread_mutex_destroy(&set->lock);
}

static void dispose_route(struct tally *tally)
{
    free(CONTAINER_OF(tally, struct route_tally, tally)->figures.outcomes.items);
}

struct tallies *tallies_create(void)
{
    struct tallies *tallies = xmalloc(sizeof *tallies);
    set_init(&tallies->routes, sizeof(struct route_tally), dispose_route);
    set_init(&tallies->pools, sizeof(struct pool_tally), NULL);
    tallies->unrouted = set_acquire(&tallies->routes, NO_ROUTE_NAME);
    return tallies;
}

void tallies_destroy(struct tallies *tallies)
{
    tallies->unrouted->tally.users--;
    set_destroy(&tallies->routes);
    set_destroy(&tallies->pools);
    free(tallies);
}

void tallies_attach(struct tallies *tallies, struct generation *generation)
{
    for (size_t i = 0; i < generation->routes.count; i++) {
        struct route *route = &generation->routes.items[i];
        route->tally = set_acquire(&tallies->routes, route->settings->name);
    }
    for (size_t i = 0; i < generation->pools.count; i++) {
        struct live_pool *pool = &generation->pools.items[i];
        pool->tally = set_acquire(&tallies->pools, pool->settings->name);
    }
}

void tallies_detach(struct tallies *tallies, struct generation *generation)
{
    for (size_t i = 0; i < generation->routes.count; i++)
        generation->routes.items[i].tally->tally.users--;
    for (size_t i = 0; i < generation->pools.count; i++)
        generation->pools.items[i].tally->tally.users--;
    set_sweep(&tallies->routes);
    set_sweep(&tallies->pools);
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

static void record_for_route(struct route_tally *route, const struct exchange *exchange,
                             const struct summary *summary)
{
    const struct outcome outcome = {.status_class = (uint8_t)(summary->status / 100),
                                    .reason = exchange->reason};
    pthread_mutex_lock(&route->tally.lock);
    route->figures.requests++;
    route->figures.fallbacks += visit_of(exchange)->served_fallback;
    route->figures.total_time += (double)summary->total_latency;
    find_or_add(&route->figures.outcomes, outcome)->count++;
    pthread_mutex_unlock(&route->tally.lock);
}

static void record_for_pool(struct pool_tally *pool, const struct exchange *exchange,
                            const struct summary *summary)
{
    const enum reason reason = exchange->reason;
    pthread_mutex_lock(&pool->tally.lock);
    pool->failed += reason ? reason_info(reason)->status == 502 : summary->status >= 500;
    pool->abandoned += reason == REASON_CLIENT_CLOSED && !exchange->answer;
    if (summary->upstream_latency != NOT_REACHED)
        histogram_record(&pool->upstream_time, summary->upstream_latency);
    histogram_record(&pool->total_time, summary->total_latency);
    pthread_mutex_unlock(&pool->tally.lock);
}

void tallies_record(struct tallies *tallies, const struct exchange *exchange)
{
    const struct visit *visit = visit_of(exchange);
    const struct summary summary = summarise(exchange);
    record_for_route(visit->route ? visit->route->tally : tallies->unrouted, exchange, &summary);
    if (visit->route && visit->call)
        record_for_pool(visit->route->pool->tally, exchange, &summary);
}

/* Moves `before` up to `now`, and returns what came between. */
static struct histogram advance(struct histogram *before, const struct histogram *now)
{
    const struct histogram between = histogram_since(now, before);
    *before = *now;
    return between;
}

void tallies_maintain(const struct generation *current, nanos now)
{
    for (size_t i = 0; i < current->pools.count; i++) {
        const struct live_pool *live = &current->pools.items[i];
        struct pool_tally *pool = live->tally;
        struct pool_stats stats;
        pool_stats(live->pool, &stats);
        pool_alerts_observe(&pool->alerts, pool->tally.name, &stats, now);

        pthread_mutex_lock(&pool->tally.lock);
        pool->last_second = (struct pool_times){
            .queue_wait = advance(&pool->a_second_ago.queue_wait, &stats.queue_wait),
            .upstream_time = advance(&pool->a_second_ago.upstream_time, &pool->upstream_time),
            .total_time = advance(&pool->a_second_ago.total_time, &pool->total_time),
        };
        pthread_mutex_unlock(&pool->tally.lock);
    }
}

static struct route_figures copy_figures(const struct route_tally *route, struct arena *arena)
{
    struct route_figures copy = route->figures;
    const size_t bytes = copy.outcomes.count * sizeof *copy.outcomes.items;
    copy.name = arena_strdup(arena, route->tally.name);
    copy.outcomes.items = memcpy(arena_alloc(arena, bytes), copy.outcomes.items, bytes);
    return copy;
}

void tallies_describe_routes(struct tallies *tallies, struct snapshot *snapshot)
{
    struct tally_set *set = &tallies->routes;
    pthread_mutex_lock(&set->lock);
    snapshot->routes.items = ARENA_ARRAY(&snapshot->arena, struct route_figures, set->count);
    LIST_FOR_EACH (link, &set->all) {
        struct route_tally *route = CONTAINER_OF(link, struct route_tally, tally.link);
        pthread_mutex_lock(&route->tally.lock);
        if (route->figures.requests > 0)
            snapshot->routes.items[snapshot->routes.count++] =
                copy_figures(route, &snapshot->arena);
        pthread_mutex_unlock(&route->tally.lock);
    }
    pthread_mutex_unlock(&set->lock);
}

void pool_tally_describe(struct pool_tally *tally, struct pool_figures *figures)
{
    pthread_mutex_lock(&tally->tally.lock);
    figures->failed = tally->failed;
    figures->abandoned = tally->abandoned;
    figures->upstream_time = tally->upstream_time;
    figures->total_time = tally->total_time;
    figures->last_second = tally->last_second;
    pthread_mutex_unlock(&tally->tally.lock);
}
