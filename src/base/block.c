/* Only a store's own thread touches its free lists and writes its figures, so it takes no lock.
 * Other threads use malloc, and count what they take and give back in `foreign_bytes`. */
#include "linkd/base/block.h"

#include <stdatomic.h>
#include <stdlib.h>

/* ASan sees misuse only of memory that has really been freed. */
#ifdef __SANITIZE_ADDRESS__
#define MAX_CACHED_BYTES 0
#else
#define MAX_CACHED_BYTES (16 * MIB)
#endif

/* What the stores have yet to report adds up to less than this fraction of the budget, and their
 * spare blocks to at most so many times that. Both fit in the eighth that is never spent. */
#define BUDGET_PRECISION 64
#define CACHED_STEPS 4

static const size_t capacities[] = {BLOCK_TINY, BLOCK_HALF, BLOCK_SMALL, BLOCK_LARGE};

struct free_list {
    struct block *blocks;
    size_t count;
    size_t fewest; /* since the last trim, so this many were never needed */
};

/* A block may be taken on one side and given back on the other, so only the sum of `own_bytes` and
 * `foreign_bytes` means anything. */
struct block_store {
    struct free_list free_lists[COUNT_OF(capacities)];
    struct block_budget *budget; /* or NULL */
    int64_t unreported;
    _Atomic int64_t own_bytes, cached_bytes, reused, allocated;
    _Atomic int64_t foreign_bytes;
};

static _Thread_local const struct block_store *own_store;

static size_t footprint(size_t capacity)
{
    return sizeof(struct block) + capacity;
}

/* NULL for a block of an odd size, which is never kept, and for another thread. */
static struct free_list *free_list_for(struct block_store *store, size_t capacity)
{
    for (size_t i = 0; store == own_store && i < COUNT_OF(capacities); i++)
        if (capacity == capacities[i])
            return &store->free_lists[i];
    return NULL;
}

static size_t capacity_for(size_t size)
{
    for (size_t i = 0; i < COUNT_OF(capacities); i++)
        if (size <= capacities[i])
            return capacities[i];
    return size;
}

/* For a figure that one thread writes, which needs no locked instruction. */
static void add_to(_Atomic int64_t *figure, int64_t change)
{
    atomic_store_explicit(figure, *figure + change, memory_order_relaxed);
}

static struct block *pop_free(struct block_store *store, struct free_list *list)
{
    struct block *block = list->blocks;
    list->blocks = block->next;
    __builtin_prefetch(list->blocks, 1); /* after a burst, the next one has left the cache */
    list->count--;
    list->fewest = MIN(list->fewest, list->count);
    add_to(&store->cached_bytes, -(int64_t)footprint(block->capacity));
    return block;
}

static void report(struct block_store *store, int64_t bytes)
{
    store->budget->used += bytes;
    if (block_store_is_spent(store))
        store->budget->shortages++;
}

void block_store_count(struct block_store *store, int64_t bytes)
{
    struct block_budget *budget = store->budget;
    if (store != own_store) {
        store->foreign_bytes += bytes;
        if (budget)
            report(store, bytes);
        return;
    }
    add_to(&store->own_bytes, bytes);
    store->unreported += bytes;
    if (budget && llabs(store->unreported) >= budget->step) {
        report(store, store->unreported);
        store->unreported = 0;
    }
}

/* Counts a block as in use, and returns one from the free list if there is one. */
static struct block *check_out(struct block_store *store, size_t capacity)
{
    block_store_count(store, (int64_t)footprint(capacity));
    struct free_list *list = free_list_for(store, capacity);
    struct block *block = list && list->blocks ? pop_free(store, list) : NULL;
    if (block)
        add_to(&store->reused, 1);
    else
        store->allocated++;
    return block;
}

static int64_t most_cached(const struct block_store *store)
{
    const int64_t most = MAX_CACHED_BYTES;
    return store->budget ? MIN(CACHED_STEPS * store->budget->step, most) : most;
}

/* Counts a block as returned, and says whether the free list kept it. */
static bool check_in(struct block_store *store, struct block *block)
{
    const int64_t size = (int64_t)footprint(block->capacity);
    block_store_count(store, -size);
    struct free_list *list = free_list_for(store, block->capacity);
    if (!list || block->is_foreign || store->cached_bytes + size > most_cached(store))
        return false;
    block->next = list->blocks;
    list->blocks = block;
    list->count++;
    add_to(&store->cached_bytes, size);
    return true;
}

struct block *block_take(struct block_store *store, size_t size)
{
    const size_t capacity = capacity_for(size);
    struct block *block = store ? check_out(store, capacity) : NULL;
    if (!block)
        block = xmalloc(footprint(capacity));
    *block = (struct block){
        .store = store,
        .data = block->own_data,
        .capacity = capacity,
        .is_foreign = store != own_store,
    };
    return block;
}

struct block *block_make(size_t capacity)
{
    struct block *block = xmalloc(footprint(capacity));
    *block = (struct block){.data = block->own_data, .capacity = capacity};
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

void block_release(struct block *first)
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
    return xcalloc(1, sizeof(struct block_store));
}

void block_store_adopt(struct block_store *store)
{
    own_store = store;
}

static void trim_free_list(struct block_store *store, struct free_list *list)
{
    for (size_t left = list->fewest; left > 0; left--)
        free(pop_free(store, list));
    list->fewest = list->count;
}

void block_store_trim(struct block_store *store)
{
    for (size_t i = 0; i < COUNT_OF(capacities); i++)
        trim_free_list(store, &store->free_lists[i]);
}

size_t block_store_destroy(struct block_store *store)
{
    for (size_t i = 0; i < COUNT_OF(capacities); i++)
        store->free_lists[i].fewest = store->free_lists[i].count;
    block_store_trim(store);
    const size_t leaked = (size_t)(store->own_bytes + store->foreign_bytes);
    if (own_store == store)
        own_store = NULL;
    free(store);
    return leaked;
}

void block_store_stats(struct block_store *store, struct block_stats *stats)
{
    const int64_t used = store->own_bytes + store->foreign_bytes;
    stats->used_bytes += (uint64_t)MAX(used, 0); /* the two are not read at one instant */
    stats->cached_bytes += (uint64_t)store->cached_bytes;
    stats->reused += (uint64_t)store->reused;
    stats->allocated += (uint64_t)store->allocated;
}

void block_store_join(struct block_store *store, struct block_budget *budget)
{
    store->budget = budget;
    budget->stores++;
}

void block_budget_set(struct block_budget *budget, uint64_t limit)
{
    budget->limit = (int64_t)limit;
    budget->step = (int64_t)(limit / BUDGET_PRECISION / budget->stores);
}

bool block_store_has_used(const struct block_store *store, unsigned eighths)
{
    return store && store->budget && store->budget->used >= store->budget->limit / 8 * eighths;
}

/* A slow reader keeps what it has, so the shares must shrink long before the budget is spent. */
size_t block_store_share(const struct block_store *store)
{
    if (!block_store_has_used(store, 1))
        return MIB;
    if (!block_store_has_used(store, 2))
        return 4 * BLOCK_LARGE;
    return block_store_has_used(store, 3) ? BLOCK_SMALL : BLOCK_LARGE;
}
