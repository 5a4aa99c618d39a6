/* Keys are spread over shards, and all of a shard is under its lock. A shard is a table of sets. A
 * key may live in either of two, so a table fills well before any key finds no room. It then
 * doubles, and at its full size forgets whoever owes least, but never one who is at the limit. */
#include "linkd/filters/buckets.h"

#include "linkd/base/log.h"

#include <openssl/sha.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdlib.h>

enum { SHARD_BITS = 5, SHARDS = 1 << SHARD_BITS, WAYS = 8, CHOICES = 2, CHOICE_BITS = 24 };
enum { JOURNAL_SIZE = 256, JOURNAL_MOST = JOURNAL_SIZE * 3 / 4 };

struct bucket {
    uint64_t hash;
    nanos paid_at; /* the bucket is vacant once this has passed */
};
_Static_assert(sizeof(struct bucket) == BUCKETS_KEY_BYTES, "the manual states its size");

struct set {
    struct bucket ways[WAYS];
};

/* Open addressing, in which `since` is 0 where an entry is vacant. */
struct journal {
    size_t count;
    struct spending entries[JOURNAL_SIZE];
};

struct shard {
    alignas(64) pthread_mutex_t lock;
    nanos now; /* the latest that any loop has told it, since each reads the clock for itself */
    nanos all_paid_at;
    struct set *sets;
    size_t set_count;
    struct journal *journal; /* NULL while it is empty */
};

struct buckets {
    struct shard shards[SHARDS];
    size_t max_sets; /* in a shard */
};

struct buckets *buckets_create(size_t max_keys)
{
    struct buckets *buckets = xaligned_alloc(alignof(struct buckets), sizeof *buckets);
    *buckets = (struct buckets){.max_sets = max_keys / SHARDS / WAYS};
    for (size_t i = 0; i < SHARDS; i++)
        pthread_mutex_init(&buckets->shards[i].lock, NULL);
    return buckets;
}

void buckets_destroy(struct buckets *buckets)
{
    for (size_t i = 0; i < SHARDS; i++) {
        pthread_mutex_destroy(&buckets->shards[i].lock);
        free(buckets->shards[i].sets);
        free(buckets->shards[i].journal);
    }
    free(buckets);
}

static struct shard *lock_shard(struct buckets *buckets, size_t index, nanos now)
{
    struct shard *shard = &buckets->shards[index];
    pthread_mutex_lock(&shard->lock);
    shard->now = MAX(shard->now, now);
    return shard;
}

static size_t shard_of(uint64_t hash)
{
    return hash >> (64 - SHARD_BITS);
}

static size_t set_of(uint64_t hash, unsigned choice, size_t set_count)
{
    return hash >> (choice * CHOICE_BITS) & (set_count - 1);
}

static struct bucket *find(const struct shard *shard, uint64_t hash)
{
    for (unsigned choice = 0; shard->sets && choice < CHOICES; choice++) {
        struct set *set = &shard->sets[set_of(hash, choice, shard->set_count)];
        for (size_t way = 0; way < WAYS; way++)
            if (set->ways[way].hash == hash)
                return &set->ways[way];
    }
    return NULL;
}

/* A vacant bucket of the emptier set, or else the one that owes least. */
static struct bucket *choose(const struct shard *shard, uint64_t hash)
{
    struct bucket *least[CHOICES];
    size_t vacant[CHOICES] = {0};
    for (unsigned choice = 0; choice < CHOICES; choice++) {
        struct set *set = &shard->sets[set_of(hash, choice, shard->set_count)];
        least[choice] = set->ways;
        for (size_t way = 0; way < WAYS; way++) {
            vacant[choice] += set->ways[way].paid_at <= shard->now;
            if (set->ways[way].paid_at < least[choice]->paid_at)
                least[choice] = &set->ways[way];
        }
    }
    if (vacant[0] != vacant[1])
        return least[vacant[1] > vacant[0]];
    return least[least[1]->paid_at < least[0]->paid_at];
}

/* Each set splits in two, and a bucket keeps its way, so there is room for all. */
static void grow(struct shard *shard)
{
    const size_t before = shard->set_count, after = MAX(2 * before, 1);
    struct set *sets = xcalloc(after, sizeof *sets);
    for (size_t i = 0; i < before; i++) {
        for (size_t way = 0; way < WAYS; way++) {
            const struct bucket bucket = shard->sets[i].ways[way];
            const unsigned choice = set_of(bucket.hash, 0, before) != i;
            if (bucket.paid_at > shard->now)
                sets[set_of(bucket.hash, choice, after)].ways[way] = bucket;
        }
    }
    free(shard->sets);
    shard->sets = sets;
    shard->set_count = after;
}

/* A key that owes more than `limit` keeps its place. NULL if that leaves no room. */
static struct bucket *claim(const struct buckets *buckets, struct shard *shard, uint64_t hash,
                            nanos limit)
{
    struct bucket *bucket = find(shard, hash);
    if (bucket)
        return bucket;
    if (!shard->sets)
        grow(shard);
    while ((bucket = choose(shard, hash))->paid_at > shard->now &&
           shard->set_count < buckets->max_sets)
        grow(shard);
    if (bucket->paid_at - shard->now > limit)
        return NULL;
    *bucket = (struct bucket){.hash = hash};
    return bucket;
}

static void owe_until(struct shard *shard, struct bucket *bucket, nanos paid_at)
{
    bucket->paid_at = paid_at;
    shard->all_paid_at = MAX(shard->all_paid_at, paid_at);
}

/* The key's entry, or the vacant one where it would go. */
static struct spending *journal_find(struct journal *journal, uint64_t hash)
{
    for (uint64_t probe = hash;; probe++) {
        struct spending *entry = &journal->entries[probe % JOURNAL_SIZE];
        if (!entry->since || entry->hash == hash)
            return entry;
    }
}

static void journal_add(struct shard *shard, struct slice key, uint64_t hash, nanos cost)
{
    if (!shard->journal)
        shard->journal = xcalloc(1, sizeof *shard->journal);
    struct spending *entry = journal_find(shard->journal, hash);
    if (!entry->since) {
        if (shard->journal->count == JOURNAL_MOST)
            return;
        unsigned char digest[SHA256_DIGEST_LENGTH] = {0};
        SHA256((const unsigned char *)key.at, key.len, digest);
        *entry = (struct spending){.hash = hash, .since = shard->now};
        memcpy(entry->fleet_name, digest, sizeof entry->fleet_name);
        shard->journal->count++;
    }
    entry->cost += cost;
}

nanos buckets_charge(struct buckets *buckets, const struct charge *charge, nanos now)
{
    const uint64_t hash = slice_hash(charge->key);
    struct shard *shard = lock_shard(buckets, shard_of(hash), now);
    struct bucket *bucket = claim(buckets, shard, hash, charge->depth - charge->cost);
    const nanos paid_at = MAX(bucket ? bucket->paid_at : 0, shard->now) + charge->cost;
    const nanos wait = MAX(paid_at - shard->now - charge->depth, 0);
    if (bucket && !wait) {
        owe_until(shard, bucket, paid_at);
        if (charge->is_shared)
            journal_add(shard, charge->key, hash, charge->cost);
    }
    pthread_mutex_unlock(&shard->lock);

    if (!bucket)
        log_limited(LEVEL_WARNING, "rate_limit: so many keys are at their limit that there is no "
                                   "room to count new ones, which are admitted");
    return wait;
}

void buckets_refund(struct buckets *buckets, const struct charge *charge, nanos now)
{
    const uint64_t hash = slice_hash(charge->key);
    struct shard *shard = lock_shard(buckets, shard_of(hash), now);
    struct bucket *bucket = find(shard, hash);
    if (bucket) {
        bucket->paid_at -= charge->cost;
        if (charge->is_shared)
            journal_add(shard, charge->key, hash, -charge->cost);
    }
    pthread_mutex_unlock(&shard->lock);
}

void buckets_trim(struct buckets *buckets, nanos now)
{
    for (size_t i = 0; i < SHARDS; i++) {
        struct shard *shard = lock_shard(buckets, i, now);
        struct set *unused = NULL;
        if (shard->all_paid_at <= shard->now) {
            unused = shard->sets;
            shard->sets = NULL;
            shard->set_count = 0;
        }
        pthread_mutex_unlock(&shard->lock);
        free(unused);
    }
}

size_t buckets_memory(struct buckets *buckets)
{
    size_t bytes = 0;
    for (size_t i = 0; i < SHARDS; i++) {
        struct shard *shard = lock_shard(buckets, i, 0);
        bytes += shard->set_count * sizeof *shard->sets;
        pthread_mutex_unlock(&shard->lock);
    }
    return bytes;
}

void buckets_take_journal(struct buckets *buckets, void (*visit)(const struct spending *, void *),
                          void *context)
{
    for (size_t i = 0; i < SHARDS; i++) {
        struct shard *shard = lock_shard(buckets, i, 0);
        struct journal *journal = shard->journal;
        shard->journal = NULL;
        pthread_mutex_unlock(&shard->lock);

        for (size_t at = 0; journal && visit && at < JOURNAL_SIZE; at++)
            if (journal->entries[at].cost)
                visit(&journal->entries[at], context);
        free(journal);
    }
}

void buckets_learn(struct buckets *buckets, uint64_t hash, nanos paid_at, nanos now)
{
    struct shard *shard = lock_shard(buckets, shard_of(hash), now);
    if (shard->journal)
        paid_at += journal_find(shard->journal, hash)->cost; /* what it has spent meanwhile */
    struct bucket *bucket = paid_at > shard->now ? claim(buckets, shard, hash, 0) : NULL;
    if (bucket && paid_at > bucket->paid_at)
        owe_until(shard, bucket, paid_at);
    pthread_mutex_unlock(&shard->lock);
}
