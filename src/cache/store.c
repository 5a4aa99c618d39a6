/* A hash table in shards, and eviction by S3-FIFO (Yang and others, SOSP 2023).
 *
 * A new entry joins the small queue. If it is used before it reaches the end it moves to the main
 * one, and otherwise it goes, leaving a ghost by which it will skip the small queue next time. So
 * a scan flushes only that. In the main queue each use buys another round.
 *
 * A hit moves nothing, and takes only its shard's lock, which guards that shard's chains and
 * ghosts. The cache's own lock guards the queues, and comes first. Pending entries are in no queue.
 * All of a URL's entries are in one chain, the newest first. */
#include "entry.h"
#include "memory.h"

#include "linkd/cache/fill.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdlib.h>

enum {
    SHARDS = CACHE_SHARDS,
    PURGES_KEPT = 64, /* by each shard; a fetch that outlasts more than these is not stored */
    SMALL_SHARE = 10, /* the small queue is entitled to one part in so many */
    MOST_USES = 3,
    MOST_VARIANTS = 64, /* of one URL, since a lookup passes them all */
};

#define PASS_LIFETIME (2 * MINUTE)

struct bucket {
    struct cache_entry *first;
    uint64_t ghost; /* the hash of a URL that left the small queue unused */
};

struct shard {
    alignas(64) pthread_mutex_t lock;
    struct bucket *buckets;
    size_t size, count;
    _Atomic uint64_t epoch;       /* how many purges it has had */
    uint64_t purges[PURGES_KEPT]; /* the hashes of the latest */
};

struct fifo {
    struct list entries;
    size_t weight;
};

struct cache {
    struct shard shards[SHARDS];
    _Atomic uint64_t limit, max_object;

    /* It includes the cache itself, which is freed when this falls to 0. */
    alignas(64) _Atomic uint64_t used;
    _Atomic int64_t waiting;
    pthread_mutex_t lock;
    struct fifo small, main;
    uint64_t responses, evictions, purged;
};

/* The table. All of this is under the shard's lock. */

static struct shard *lock_shard(struct cache *cache, uint64_t hash)
{
    struct shard *shard = &cache->shards[hash % SHARDS];
    pthread_mutex_lock(&shard->lock);
    return shard;
}

static struct bucket *bucket_of(const struct shard *shard, uint64_t hash)
{
    return &shard->buckets[hash / SHARDS & (shard->size - 1)];
}

/* The body may remove `each`, and no other. */
#define CHAIN_FOR_EACH(each, bucket)                               \
    for (struct cache_entry *each = (bucket)->first, *each##_next; \
         each && (each##_next = each->next, true); each = each##_next)

static void grow(struct cache *cache, struct shard *shard)
{
    struct bucket *old = shard->buckets;
    const size_t old_size = shard->size;
    shard->size = MAX(2 * old_size, 4);
    shard->buckets = xcalloc(shard->size, sizeof *old);
    cache_charge(cache, (shard->size - old_size) * sizeof *old);
    for (size_t i = 0; i < old_size; i++) {
        CHAIN_FOR_EACH(entry, &old[i])
        {
            struct cache_entry **place = &bucket_of(shard, entry->hash)->first;
            while (*place)
                place = &(*place)->next;
            *place = entry;
            entry->next = NULL;
        }
    }
    free(old);
}

static void list_entry(struct shard *shard, struct cache_entry *entry)
{
    if (++shard->count > shard->size)
        grow(entry->cache, shard);
    struct bucket *bucket = bucket_of(shard, entry->hash);
    entry->next = bucket->first;
    bucket->first = cache_entry_retain(entry);
}

static void unlist_entry(struct shard *shard, struct cache_entry *entry)
{
    struct cache_entry **place = &bucket_of(shard, entry->hash)->first;
    while (*place && *place != entry)
        place = &(*place)->next;
    if (!*place)
        return;
    *place = entry->next;
    shard->count--;
    cache_entry_release(entry);
}

/* The queues. All of this is under the cache's lock. */

static void dequeue(struct cache_entry *entry)
{
    link_remove(&entry->in_queue);
    entry->queue->weight -= entry->weight;
    entry->queue = NULL;
}

static void enqueue(struct fifo *queue, struct cache_entry *entry)
{
    if (entry->queue)
        dequeue(entry);
    const int64_t length = entry->body ? cache_body_length(entry->body) : 0;
    entry->weight = entry->size + (size_t)MAX(length, 0);
    entry->queue = queue;
    queue->weight += entry->weight;
    list_append(&queue->entries, &entry->in_queue);
}

/* Under both locks. */
static void discard(struct shard *shard, struct cache_entry *entry)
{
    if (entry->queue) {
        entry->cache->responses -= entry->kind == ENTRY_RESPONSE;
        dequeue(entry);
    }
    unlist_entry(shard, entry);
}

static void evict(struct cache *cache, struct cache_entry *entry)
{
    struct shard *shard = lock_shard(cache, entry->hash);
    if (entry->queue == &cache->small)
        bucket_of(shard, entry->hash)->ghost = entry->hash;
    cache->evictions += entry->kind == ENTRY_RESPONSE;
    discard(shard, entry);
    pthread_mutex_unlock(&shard->lock);
}

/* Evicts one entry, or gives it another round. False if there is none. */
static bool turn_queues(struct cache *cache)
{
    const bool is_small =
        cache->small.weight > cache->limit / SMALL_SHARE || list_is_empty(&cache->main.entries);
    struct link *oldest = list_first(is_small ? &cache->small.entries : &cache->main.entries);
    if (!oldest)
        return false;
    struct cache_entry *entry = CONTAINER_OF(oldest, struct cache_entry, in_queue);
    const unsigned char uses = entry->uses;
    if (uses == 0) {
        evict(cache, entry);
    } else {
        entry->uses = is_small ? 0 : uses - 1;
        enqueue(&cache->main, entry);
    }
    return true;
}

/* Memory */

bool cache_reserve(struct cache *cache, size_t bytes)
{
    if (atomic_fetch_add(&cache->used, bytes) + bytes <= cache->limit)
        return true;
    pthread_mutex_lock(&cache->lock);
    bool fits = true;
    while (fits && cache->used > cache->limit)
        fits = turn_queues(cache);
    pthread_mutex_unlock(&cache->lock);
    if (!fits)
        cache->used -= bytes;
    return fits;
}

void cache_charge(struct cache *cache, size_t bytes)
{
    cache->used += bytes;
}

void cache_refund(struct cache *cache, size_t bytes)
{
    if (atomic_fetch_sub(&cache->used, bytes) == bytes)
        free(cache);
}

uint64_t cache_max_object(const struct cache *cache)
{
    return cache->max_object;
}

struct cache *cache_create(void)
{
    struct cache *cache = xaligned_alloc(alignof(struct cache), sizeof *cache);
    memset(cache, 0, sizeof *cache);
    cache->used = sizeof *cache;
    pthread_mutex_init(&cache->lock, NULL);
    list_init(&cache->small.entries);
    list_init(&cache->main.entries);
    for (size_t i = 0; i < SHARDS; i++) {
        pthread_mutex_init(&cache->shards[i].lock, NULL);
        grow(cache, &cache->shards[i]);
    }
    return cache;
}

void cache_configure(struct cache *cache, uint64_t memory, uint64_t max_object)
{
    cache->limit = memory;
    cache->max_object = MIN(max_object, memory / 2);
    cache_reserve(cache, 0);
}

void cache_destroy(struct cache *cache)
{
    size_t own = sizeof *cache;
    cache_configure(cache, 0, 0);
    for (size_t i = 0; i < SHARDS; i++) {
        ASSERT(cache->shards[i].count == 0);
        own += cache->shards[i].size * sizeof(struct bucket);
        free(cache->shards[i].buckets);
        pthread_mutex_destroy(&cache->shards[i].lock);
    }
    pthread_mutex_destroy(&cache->lock);
    cache_refund(cache, own);
}

void cache_count_waiting(struct cache *cache, int change)
{
    cache->waiting += change;
}

void cache_stats(struct cache *cache, struct cache_stats *stats)
{
    pthread_mutex_lock(&cache->lock);
    *stats = (struct cache_stats){
        .responses = cache->responses,
        .waiting = (uint64_t)cache->waiting,
        .used_bytes = cache->used,
        .max_bytes = cache->limit,
        .evictions = cache->evictions,
        .purged = cache->purged,
    };
    pthread_mutex_unlock(&cache->lock);
}

/* Finding */

static uint64_t epoch_of(const struct cache *cache, uint64_t hash)
{
    return cache->shards[hash % SHARDS].epoch;
}

uint64_t cache_epoch(const struct cache *cache, struct slice url)
{
    return epoch_of(cache, slice_hash(url));
}

static bool may_be_purged_since(const struct shard *shard, uint64_t hash, uint64_t epoch)
{
    if (shard->epoch - epoch > PURGES_KEPT)
        return true;
    while (epoch < shard->epoch && shard->purges[epoch % PURGES_KEPT] != hash)
        epoch++;
    return epoch < shard->epoch;
}

static bool is_current(const struct shard *shard, const struct cache_entry *entry, nanos now)
{
    if (entry->kind == ENTRY_RESPONSE)
        return !cache_body_is_lost(entry->body);
    if (entry->kind == ENTRY_PENDING)
        return !may_be_purged_since(shard, entry->hash, entry->epoch);
    return now < entry->freshness.born_at + PASS_LIFETIME;
}

/* The newest of each kind that is for a request, and the newest response that is related to it. */
struct chain_scan {
    struct cache_entry *found[ENTRY_PASS + 1], *relative;
};

static struct chain_scan scan_chain(const struct shard *shard, struct entry_matcher *matcher,
                                    nanos now)
{
    struct chain_scan scan = {0};
    CHAIN_FOR_EACH(entry, bucket_of(shard, matcher->hash))
    {
        if (scan.found[entry->kind] || !entry_is_related(entry, matcher) ||
            !is_current(shard, entry, now))
            continue;
        if (entry->kind == ENTRY_RESPONSE && !scan.relative)
            scan.relative = entry;
        if (entry_matches(entry, matcher))
            scan.found[entry->kind] = entry;
    }
    return scan;
}

static void note_use(struct cache_entry *entry)
{
    if (entry && entry->uses < MOST_USES)
        entry->uses++;
}

struct cache_lookup_result cache_lookup(struct cache *cache, const struct cache_query *query,
                                        nanos now)
{
    struct entry_matcher matcher = matcher_for(query);
    struct shard *shard = lock_shard(cache, matcher.hash);
    const struct chain_scan scan = scan_chain(shard, &matcher, now);
    struct cache_entry *response = scan.found[ENTRY_RESPONSE];
    note_use(response ? response : scan.found[ENTRY_PASS]);
    const struct cache_lookup_result result = {
        .response = response ? cache_entry_retain(response) : NULL,
        .has_others = scan.relative != NULL,
        .is_pending = scan.found[ENTRY_PENDING] != NULL,
        .is_pass = scan.found[ENTRY_PASS] != NULL,
    };
    pthread_mutex_unlock(&shard->lock);
    return result;
}

/* The response will probably vary as its relative does, so only those wait whom it would suit. */
static struct cache_entry *make_pending(struct cache *cache, const struct cache_query *query,
                                        const struct cache_entry *relative)
{
    const struct freshness freshness = {
        .most_private = PRIVACY_AUTHORIZED,
        .is_public = !relative || relative->freshness.is_public,
    };
    struct cache_entry *pending = entry_create_marker(cache, query, ENTRY_PENDING, &freshness,
                                                      relative ? relative->vary_names : SLICE(""));
    pending->epoch = epoch_of(cache, pending->hash);
    return pending;
}

struct cache_entry *fill_claim(struct cache *cache, const struct cache_query *query,
                               const struct cache_entry *seen, bool *is_new)
{
    struct entry_matcher matcher = matcher_for(query);
    struct shard *shard = lock_shard(cache, matcher.hash);
    const struct chain_scan scan = scan_chain(shard, &matcher, NEVER);
    struct cache_entry *pending = scan.found[ENTRY_PENDING];
    *is_new = !pending && scan.found[ENTRY_RESPONSE] == seen;
    if (pending) {
        cache_entry_retain(pending);
    } else if (*is_new) {
        pending = make_pending(cache, query, scan.relative);
        list_entry(shard, pending);
    }
    pthread_mutex_unlock(&shard->lock);
    return pending;
}

/* Changing */

static struct shard *lock_both(struct cache *cache, uint64_t hash)
{
    pthread_mutex_lock(&cache->lock);
    return lock_shard(cache, hash);
}

static void unlock_both(struct cache *cache, struct shard *shard)
{
    pthread_mutex_unlock(&shard->lock);
    pthread_mutex_unlock(&cache->lock);
}

/* It makes room among its URL's entries, and ends any pass that was noted for its like. */
static void clear_way(struct shard *shard, struct entry_matcher *matcher)
{
    size_t variants = 1;
    CHAIN_FOR_EACH(entry, bucket_of(shard, matcher->hash))
    {
        if (entry->kind == ENTRY_PENDING || !entry_is_at(entry, matcher->hash, matcher->query->url))
            continue;
        const bool is_outdated = entry->kind == ENTRY_PASS && entry_is_related(entry, matcher) &&
                                 entry_matches(entry, matcher);
        if (is_outdated || ++variants > MOST_VARIANTS)
            discard(shard, entry);
    }
}

bool cache_insert(struct cache_entry *entry, const struct cache_query *query, uint64_t epoch)
{
    struct cache *cache = entry->cache;
    struct entry_matcher matcher = matcher_for(query);
    if (!cache_reserve(cache, 0))
        return false;
    struct shard *shard = lock_both(cache, entry->hash);
    const bool is_valid = !may_be_purged_since(shard, entry->hash, epoch);
    if (is_valid) {
        clear_way(shard, &matcher);
        const bool has_ghost = bucket_of(shard, entry->hash)->ghost == entry->hash;
        enqueue(has_ghost ? &cache->main : &cache->small, entry);
        list_entry(shard, entry);
        cache->responses += entry->kind == ENTRY_RESPONSE;
    }
    unlock_both(cache, shard);
    return is_valid;
}

/* An entry that was worth refreshing has been used, so its successor goes to the main queue. */
void cache_supersede(struct cache_entry *entry, const struct cache_query *query)
{
    struct cache *cache = entry->cache;
    struct entry_matcher matcher = matcher_for(query);
    struct shard *shard = lock_both(cache, entry->hash);
    struct fifo *queue = entry->queue;
    for (struct cache_entry *older = queue ? entry->next : NULL, *next; older; older = next) {
        next = older->next;
        if (older->kind == ENTRY_RESPONSE && entry_is_related(older, &matcher) &&
            entry_matches(older, &matcher)) {
            queue = &cache->main;
            entry->uses = older->uses;
            discard(shard, older);
        }
    }
    if (queue)
        enqueue(queue, entry);
    unlock_both(cache, shard);
}

void cache_remove(struct cache_entry *entry)
{
    struct cache *cache = entry->cache;
    if (entry->kind == ENTRY_PENDING) {
        struct shard *shard = lock_shard(cache, entry->hash);
        unlist_entry(shard, entry);
        pthread_mutex_unlock(&shard->lock);
        return;
    }
    struct shard *shard = lock_both(cache, entry->hash);
    discard(shard, entry);
    unlock_both(cache, shard);
}

/* It is renewed only once it is half spent, so that most passes take only the shard's lock. */
void cache_mark_pass(struct cache *cache, const struct cache_query *query, nanos now)
{
    struct entry_matcher matcher = matcher_for(query);
    struct shard *shard = lock_shard(cache, matcher.hash);
    const bool is_marked = scan_chain(shard, &matcher, now + PASS_LIFETIME / 2).found[ENTRY_PASS];
    pthread_mutex_unlock(&shard->lock);
    if (is_marked)
        return;
    const struct freshness freshness = {.born_at = now, .most_private = query->privacy};
    struct cache_entry *pass = entry_create_marker(cache, query, ENTRY_PASS, &freshness, SLICE(""));
    cache_insert(pass, query, epoch_of(cache, pass->hash));
    cache_entry_release(pass);
}

/* Purging */

static size_t purge_bucket(struct shard *shard, const struct bucket *bucket,
                           bool (*is_purged)(const struct cache_entry *, struct slice),
                           struct slice text)
{
    size_t count = 0;
    CHAIN_FOR_EACH(entry, bucket)
    {
        if (entry->kind != ENTRY_RESPONSE || !is_purged(entry, text))
            continue;
        entry->cache->purged++;
        discard(shard, entry);
        count++;
    }
    return count;
}

/* Every unsafe request comes here, and mostly finds nothing to take the cache's lock for. */
size_t cache_purge_url(struct cache *cache, struct slice url)
{
    const uint64_t hash = slice_hash(url);
    bool is_listed = false;
    struct shard *shard = lock_shard(cache, hash);
    shard->purges[shard->epoch++ % PURGES_KEPT] = hash;
    CHAIN_FOR_EACH(entry, bucket_of(shard, hash))
    is_listed |= entry->hash == hash;
    pthread_mutex_unlock(&shard->lock);
    if (!is_listed)
        return 0;

    lock_both(cache, hash);
    const size_t count = purge_bucket(shard, bucket_of(shard, hash), cache_entry_has_url, url);
    unlock_both(cache, shard);
    return count;
}

size_t cache_purge_if(struct cache *cache, unsigned shard_index,
                      bool (*is_purged)(const struct cache_entry *, struct slice),
                      struct slice text)
{
    size_t count = 0;
    struct shard *shard = lock_both(cache, shard_index);
    shard->epoch += PURGES_KEPT + 1; /* it may have been for any URL */
    for (size_t i = 0; i < shard->size; i++)
        count += purge_bucket(shard, &shard->buckets[i], is_purged, text);
    unlock_both(cache, shard);
    return count;
}
