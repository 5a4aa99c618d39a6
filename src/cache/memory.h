/* What is counted against `cache.memory`. Any thread, but not under any of the store's locks. */
#pragma once

#include "linkd/cache/store.h"

/* What malloc takes for an allocation of this size. */
static inline size_t footprint(size_t size)
{
    return roundup(size + sizeof(size_t), 2 * sizeof(size_t));
}

/* Evicts until so much more fits, and counts it. False, with nothing counted, if it can't. */
bool cache_reserve(struct cache *cache, size_t bytes);

/* These two may be called under a lock. The next reservation makes up for a charge. */
void cache_charge(struct cache *cache, size_t bytes);
void cache_refund(struct cache *cache, size_t bytes);

uint64_t cache_max_object(const struct cache *cache);

void cache_count_waiting(struct cache *cache, int change);
