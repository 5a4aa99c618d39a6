#pragma once

#include "linkd/cache/store.h"

/* Purges what a query string names, by any number of `url=`, `prefix=` and `tag=`, and counts the
 * responses. False, with nothing done, if it has anything else, or nothing. `cache` may be NULL. */
bool purge(struct cache *cache, struct slice query, struct arena *scratch, size_t *count);
