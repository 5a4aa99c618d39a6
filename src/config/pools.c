/* Pools: their `auto` values, those that exist without being declared, and overrides. */
#include "reader.h"

#include "wording.h"

#include "linkd/config/config.h"

enum { AUTO_THREADS = 4 };

/* What `auto` means in a pool that has no evidence to go by. */
enum { FIXED_IN_FLIGHT = 256, FIXED_STREAMS = 4096 };

static bool finish_threads(struct reader *reader, struct pool_settings *pool)
{
    const bool implies_workers = ORIGIN(reader, pool->max_threads) ||
                                 ORIGIN(reader, pool->requests_per_thread) ||
                                 table_get(&reader->libcurl_pools, slice_of(pool->name));
    if (pool->threads == COUNT_AUTO || (implies_workers && !ORIGIN(reader, pool->threads)))
        pool->threads = MIN(MIN(reader->cpus, AUTO_THREADS), pool->max_threads);

    if (pool->threads == 0) {
        const bool has_most = pool->max_threads != COUNT_AUTO;
        if (!has_most && pool->requests_per_thread == COUNT_AUTO)
            return true;
        return refuse_at(reader, ORIGIN(reader, pool->threads),
                         "0 means no workers, but %s is given; expected at least 1, or auto",
                         has_most ? "max_threads" : "requests_per_thread");
    }
    if (pool->max_threads == COUNT_AUTO)
        pool->max_threads = pool->threads;
    if (pool->max_threads < pool->threads)
        return refuse_at(reader, ORIGIN(reader, pool->max_threads),
                         "%u is less than threads, which is %u; expected at least that, or auto",
                         pool->max_threads, pool->threads);
    return true;
}

static void fill_in(unsigned *count, unsigned value)
{
    if (*count == COUNT_AUTO)
        *count = value;
}

static void finish_bounds(struct pool_settings *pool)
{
    if (pool->requests_per_thread != COUNT_AUTO)
        fill_in(&pool->max_in_flight,
                MIN(pool->max_threads * pool->requests_per_thread, POOL_MAX_SLOTS));
    if (!pool->adaptive) {
        fill_in(&pool->max_in_flight, FIXED_IN_FLIGHT);
        fill_in(&pool->queue, POOL_FIXED_QUEUE);
        fill_in(&pool->max_streams, FIXED_STREAMS);
    }
    if (pool->threads && pool->max_in_flight != COUNT_AUTO)
        fill_in(&pool->requests_per_thread, howmany(pool->max_in_flight, pool->max_threads));
}

bool finish_pool(struct reader *reader, const struct origin *origin, void *section)
{
    struct pool_settings *pool = section;
    if (strcmp(pool->name, COMPRESSION_POOL) == 0)
        return refuse_at(reader, origin,
                         "the pool \"%s\" is linkd's own, which the top-level key `compression` "
                         "sets; choose another name",
                         COMPRESSION_POOL);

    if (!finish_threads(reader, pool))
        return false;
    finish_bounds(pool);
    return true;
}

bool finish_compression(struct reader *reader, const struct origin *origin, void *section)
{
    (void)origin;
    struct compression_settings *compression = section;
    if (!compression->threads)
        compression->threads = MIN(reader->cpus, POOL_MAX_THREADS);
    return true;
}

/* The mapping `pools` as it would be if the file spelt everything out. */
struct full_pools {
    struct reader *reader;
    struct entry *entries;
    size_t count;
    struct table by_name;
};

static void add_pool(struct full_pools *pools, struct entry entry)
{
    if (table_get(&pools->by_name, entry.key->text))
        return;
    pools->entries[pools->count] = entry;
    table_put(&pools->by_name, entry.key->text, &pools->entries[pools->count++]);
}

static void add_undeclared(struct full_pools *pools, const struct node *upstreams)
{
    static const struct node no_keys = {.kind = NODE_MAPPING};
    const struct config *config = pools->reader->config;

    struct table wanted = {0};
    for (size_t i = 0; i < config->routes.count; i++) {
        struct route_settings *route = &config->routes.items[i];
        if (route->pool)
            table_put(&wanted, slice_of(route->pool), route);
        for (size_t arm = 0; arm < route->split.count; arm++)
            table_put(&wanted, slice_of(route->split.items[arm].name), route);
        if (route->auth && route->auth->forward)
            table_put(&wanted, slice_of(route->auth->forward->upstream), route);
    }
    for (size_t i = 0; i < upstreams->count; i++)
        if (table_get(&wanted, upstreams->entries[i].key->text))
            add_pool(pools, (struct entry){upstreams->entries[i].key, &no_keys});
    table_free(&wanted);
}

static void find_libcurl_pools(struct reader *reader)
{
    const struct config *config = reader->config;
    struct table upstreams = {0};
    for (size_t i = 0; i < config->upstreams.count; i++) {
        struct upstream_settings *upstream = &config->upstreams.items[i];
        if (upstream->client == CLIENT_LIBCURL)
            table_put(&upstreams, slice_of(upstream->name), upstream);
    }
    for (size_t i = 0; i < config->routes.count; i++) {
        struct route_settings *route = &config->routes.items[i];
        const struct forward_auth_settings *forward = route->auth ? route->auth->forward : NULL;
        if (route->pool && table_get(&upstreams, slice_of(route->upstream)))
            table_put(&reader->libcurl_pools, slice_of(route->pool), route);
        if (forward && table_get(&upstreams, slice_of(forward->upstream)))
            table_put(&reader->libcurl_pools, slice_of(forward->upstream), route);
    }
    table_free(&upstreams);
}

static const struct node *overlay(struct arena *arena, const struct node *below,
                                  const struct node *above)
{
    if (above->kind != NODE_MAPPING)
        return above->kind == NODE_NULL ? below : above;

    /* The reader takes the first entry that has a key. */
    struct entry *entries = ARENA_ARRAY(arena, struct entry, above->count + below->count);
    for (size_t i = 0; i < above->count + below->count; i++)
        entries[i] = i < above->count ? above->entries[i] : below->entries[i - above->count];
    struct node *both = ARENA_NEW(arena, struct node);
    *both = *above;
    both->entries = entries;
    both->count += below->count;
    return both;
}

static bool refuse_unknown_pool(struct full_pools *pools, const struct node *name)
{
    struct arena *scratch = &pools->reader->scratch;
    struct choices choices = {.word = name->text};
    for (size_t i = 0; i < pools->count; i++)
        choices_offer(&choices, pools->entries[i].key->text.at);
    return refuse_at(pools->reader, AT_NODE(name), "pools: there is no pool %s; %s",
                     quoted(scratch, name->text), choices_advice(&choices, scratch, "pools"));
}

static bool apply_overrides(struct full_pools *pools, const struct node *document)
{
    struct reader *reader = pools->reader;
    for (size_t i = 0; i < document->count; i++) {
        const struct node *key = document->entries[i].key;
        if (!slice_equal(key->text, SLICE("pools")))
            return refuse_at(reader, AT_NODE(key),
                             "%s can't be set here; the only key is \"pools\"",
                             quoted(&reader->scratch, key->text));
    }
    if (document->count == 0 || document->entries[0].value->kind != NODE_MAPPING)
        return refuse_at(reader, AT_NODE(document),
                         "pools: expected a mapping from names to their settings");

    const struct node *overrides = document->entries[0].value;
    for (size_t i = 0; i < overrides->count; i++) {
        const struct entry *override = &overrides->entries[i];
        struct entry *pool = table_get(&pools->by_name, override->key->text);
        if (!pool)
            return refuse_unknown_pool(pools, override->key);
        *pool =
            (struct entry){override->key, overlay(&reader->scratch, pool->value, override->value)};
    }
    return true;
}

bool resolve_pools(struct reader *reader, const struct node *root, const struct node *overrides)
{
    const struct config *config = reader->config;
    const struct entry *declared = node_find(root, "pools");
    const struct entry *upstreams = node_find(root, "upstreams");
    struct full_pools pools = {.reader = reader,
                               .entries =
                                   ARENA_ARRAY(&reader->scratch, struct entry,
                                               config->pools.count + config->upstreams.count)};

    for (size_t i = 0; declared && i < declared->value->count; i++)
        add_pool(&pools, declared->value->entries[i]);
    if (upstreams)
        add_undeclared(&pools, upstreams->value);
    const bool applied = !overrides || apply_overrides(&pools, overrides);
    table_free(&pools.by_name);
    find_libcurl_pools(reader);

    const struct node all = {.kind = NODE_MAPPING, .entries = pools.entries, .count = pools.count};
    return applied && read_top_level_key(reader, "pools", &(struct entry){root, &all});
}
