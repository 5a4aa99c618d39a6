/* A short memory of credentials that were costly to check, and were right. It holds only salted
 * digests, outlives a reload, and forgets what has not been used for five minutes. */
#pragma once

#include "linkd/filters/generation.h"

struct credential_cache;

struct credential_digest {
    unsigned char digest[24];
};

/* For a filter's `start`. */
struct credential_cache *credential_cache_hold(struct generation *generation, const char *name);

/* The rest are for any thread. `verifier` is the hash or key set that checked `credentials`. */
struct credential_digest credential_digest_of(const struct credential_cache *cache,
                                              struct slice verifier, struct slice credentials);
bool credential_cache_has(struct credential_cache *cache, const struct credential_digest *key,
                          nanos now);
void credential_cache_add(struct credential_cache *cache, const struct credential_digest *key,
                          nanos now);
