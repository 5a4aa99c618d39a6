/* Blocks: the memory behind arenas and chains.
 *
 * Each client loop has a store, a bounded free list of blocks in four sizes. Any thread may take
 * from it, and a block goes back to the store that it came from. A NULL store is plain malloc,
 * for memory that is not a request's. */
#pragma once

#include "linkd/base/core.h"

#include <stdatomic.h>

struct block {
    struct block *next;
    struct block_store *store;
    char *data;
    size_t start, end, capacity; /* data[start..end) is in use */
    struct block *owner;         /* for a view: the block whose bytes it shows */
    atomic_uint views;           /* the last holder of a block or of a view of it frees it */
    bool is_foreign; /* another thread took it, so its store has no use for it afterwards */
    _Alignas(max_align_t) char own_data[];
};

#define BLOCK_TINY (KIB - sizeof(struct block)) /* enough for many a whole response */
#define BLOCK_HALF (2 * KIB - sizeof(struct block))
#define BLOCK_SMALL (4 * KIB - sizeof(struct block))
#define BLOCK_LARGE (32 * KIB - sizeof(struct block))

struct block_stats {
    uint64_t used_bytes, cached_bytes;
    uint64_t reused, allocated; /* blocks taken from the free list, and from malloc */
};

struct block_store *block_store_create(void);

/* Gives the calling thread, and no other, the use of its free lists. A thread has one store. */
void block_store_adopt(struct block_store *store);

/* Returns how many bytes were never given back, which is a leak. */
size_t block_store_destroy(struct block_store *store);

/* On its own thread: frees the blocks that nobody has needed since the last call. */
void block_store_trim(struct block_store *store);

/* Adds the store's figures to `stats`. */
void block_store_stats(struct block_store *store, struct block_stats *stats);

/* One budget for the blocks in use from several stores, any of which may take it all. A store
 * reports its use in steps, so that calm loops write nothing that they share. */
struct block_budget {
    _Atomic int64_t limit, used, step;
    atomic_uint shortages; /* how often a report has found it spent */
    unsigned stores;
};

/* Every store joins before the budget is first set, and before it gives out a block. */
void block_store_join(struct block_store *store, struct block_budget *budget);
void block_budget_set(struct block_budget *budget, uint64_t limit);

/* Whether so many eighths of the budget are in use. It is advice, which block_take() ignores:
 * whoever lets a peer grow a buffer asks first. */
bool block_store_has_used(const struct block_store *store, unsigned eighths);

static inline bool block_store_is_tight(const struct block_store *store)
{
    return block_store_has_used(store, 4);
}

/* The last eighth is kept for small requests, and for what is already on its way. */
static inline bool block_store_is_spent(const struct block_store *store)
{
    return block_store_has_used(store, 7);
}

static inline bool block_store_is_full(const struct block_store *store)
{
    return block_store_has_used(store, 8);
}

/* How much one stream may hold. It shrinks as the budget is used, so the largest holders are the
 * first to wait. */
size_t block_store_share(const struct block_store *store);

/* Counts bytes as in use ahead of their blocks; a negative number takes that back. */
void block_store_count(struct block_store *store, int64_t bytes);

/* An empty block with room for at least `size` bytes. */
struct block *block_take(struct block_store *store, size_t size);

/* One of no store, with room for exactly so many: for bytes that are kept for long. */
struct block *block_make(size_t capacity);

/* A block with the same bytes and no room, which any thread may hold and give back. */
struct block *block_view(struct block *block);

/* Gives back `first` and all that follow it. */
void block_release(struct block *first);
