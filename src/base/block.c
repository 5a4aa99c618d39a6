/* A store's lock guards all of it. Its loop and the workers that serve that loop's exchanges take
 * it, for a few instructions and never around malloc. */
#include "linkd/base/block.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

/* ASan sees misuse only of memory that has really been freed. */
#ifdef __SANITIZE_ADDRESS__
#define MAX_CACHED_BYTES 0
#else
#define MAX_CACHED_BYTES (16 * MIB)
#endif

/* What the stores have yet to report adds up to less than this fraction of the budget. */
#define BUDGET_PRECISION 64

struct shelf {
    struct block *blocks;
    size_t count;
    size_t fewest; /* since the last trim, so this many were never needed */
};

struct block_store {
    pthread_mutex_t lock;
    struct shelf small, large;
    struct block_stats stats;
    struct block_budget *budget; /* or NULL */
    uint64_t reported;           /* `used_bytes`, as the budget last heard it */
};

static size_t footprint(size_t capacity)
{
    return sizeof(struct block) + capacity;
}

/* NULL for a block of an odd size, which is never kept. */
static struct shelf *shelf_for(struct block_store *store, size_t capacity)
{
    if (capacity == BLOCK_SMALL)
        return &store->small;
    return capacity == BLOCK_LARGE ? &store->large : NULL;
}

static struct block *shelf_pop(struct block_store *store, struct shelf *shelf)
{
    struct block *block = shelf->blocks;
    shelf->blocks = block->next;
    shelf->count--;
    shelf->fewest = MIN(shelf->fewest, shelf->count);
    store->stats.cached_bytes -= footprint(block->capacity);
    return block;
}

static void set_used(struct block_store *store, uint64_t bytes)
{
    store->stats.used_bytes = bytes;
    struct block_budget *budget = store->budget;
    const uint64_t change = MAX(bytes, store->reported) - MIN(bytes, store->reported);
    if (!budget || change < atomic_load_explicit(&budget->step, memory_order_relaxed))
        return;
    atomic_fetch_add_explicit(&budget->used, bytes - store->reported, memory_order_relaxed);
    store->reported = bytes;
}

/* Counts a block as in use, and returns one from the free list if there is one. */
static struct block *check_out(struct block_store *store, size_t capacity)
{
    struct shelf *shelf = shelf_for(store, capacity);
    pthread_mutex_lock(&store->lock);
    struct block *block = shelf && shelf->blocks ? shelf_pop(store, shelf) : NULL;
    *(block ? &store->stats.reused : &store->stats.allocated) += 1;
    set_used(store, store->stats.used_bytes + footprint(capacity));
    pthread_mutex_unlock(&store->lock);
    return block;
}

/* Counts a block as returned, and says whether the free list kept it. */
static bool check_in(struct block_store *store, struct block *block)
{
    struct shelf *shelf = shelf_for(store, block->capacity);
    const size_t size = footprint(block->capacity);
    pthread_mutex_lock(&store->lock);
    set_used(store, store->stats.used_bytes - size);
    const bool keep = shelf && store->stats.cached_bytes + size <= MAX_CACHED_BYTES;
    if (keep) {
        block->next = shelf->blocks;
        shelf->blocks = block;
        shelf->count++;
        store->stats.cached_bytes += size;
    }
    pthread_mutex_unlock(&store->lock);
    return keep;
}

struct block *block_take(struct block_store *store, size_t size)
{
    const size_t capacity = size <= BLOCK_SMALL ? BLOCK_SMALL : MAX(size, BLOCK_LARGE);
    struct block *block = store ? check_out(store, capacity) : NULL;
    if (!block)
        block = xmalloc(footprint(capacity));
    *block = (struct block){.store = store, .data = block->own_data, .capacity = capacity};
    return block;
}

struct block *block_view(struct block *block)
{
    struct block *view = xmalloc(sizeof *view);
    *view = (struct block){
        .data = block->data,
        .start = block->start,
        .end = block->end,
        .capacity = block->end,
        .owner = block->owner ? block->owner : block,
    };
    view->owner->views++;
    return view;
}

/* The block to free, or NULL while another holds its bytes. */
static struct block *let_go(struct block *block)
{
    struct block *owner = block->owner ? block->owner : block;
    if (block->owner)
        free(block);
    return owner->views == 0 || owner->views-- == 0 ? owner : NULL;
}

void block_give_back(struct block *first)
{
    for (struct block *block = first, *next; block; block = next) {
        next = block->next;
        block = let_go(block);
        if (block && (!block->store || !check_in(block->store, block)))
            free(block);
    }
}

struct block_store *block_store_create(void)
{
    struct block_store *store = xcalloc(1, sizeof *store);
    pthread_mutex_init(&store->lock, NULL);
    return store;
}

static void trim_shelf(struct block_store *store, struct shelf *shelf)
{
    struct block *unneeded = NULL;
    pthread_mutex_lock(&store->lock);
    for (size_t left = shelf->fewest; left > 0; left--) {
        struct block *block = shelf_pop(store, shelf);
        *block = (struct block){.next = unneeded};
        unneeded = block;
    }
    shelf->fewest = shelf->count;
    pthread_mutex_unlock(&store->lock);
    block_give_back(unneeded);
}

void block_store_trim(struct block_store *store)
{
    trim_shelf(store, &store->small);
    trim_shelf(store, &store->large);
}

size_t block_store_destroy(struct block_store *store)
{
    store->small.fewest = store->small.count;
    store->large.fewest = store->large.count;
    block_store_trim(store);
    const size_t leaked = store->stats.used_bytes;
    pthread_mutex_destroy(&store->lock);
    free(store);
    return leaked;
}

void block_store_stats(struct block_store *store, struct block_stats *stats)
{
    pthread_mutex_lock(&store->lock);
    stats->used_bytes += store->stats.used_bytes;
    stats->cached_bytes += store->stats.cached_bytes;
    stats->reused += store->stats.reused;
    stats->allocated += store->stats.allocated;
    pthread_mutex_unlock(&store->lock);
}

void block_store_join(struct block_store *store, struct block_budget *budget)
{
    store->budget = budget;
    budget->stores++;
}

void block_budget_set(struct block_budget *budget, uint64_t limit)
{
    budget->limit = limit;
    budget->step = limit / BUDGET_PRECISION / budget->stores;
}

bool block_store_has_used(const struct block_store *store, unsigned eighths)
{
    struct block_budget *budget = store ? store->budget : NULL;
    return budget && atomic_load_explicit(&budget->used, memory_order_relaxed) >=
                         atomic_load_explicit(&budget->limit, memory_order_relaxed) / 8 * eighths;
}
