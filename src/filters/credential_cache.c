/* A table of sets, each under one of a few locks. Pages that no digest has reached cost nothing. */
#include "credential_cache.h"

#include <openssl/evp.h>
#include <openssl/rand.h>
#include <pthread.h>
#include <stdlib.h>

#define MEMORY (5 * MINUTE)

enum { SETS = 8192, WAYS = 8, LOCKS = 16 };

struct entry {
    struct credential_digest key;
    nanos forgotten_at;
};

struct credential_cache {
    struct resource resource;
    EVP_MD *sha256;
    unsigned char salt[32];
    pthread_mutex_t locks[LOCKS];
    struct entry (*sets)[WAYS];
};

static void destroy(struct resource *resource)
{
    struct credential_cache *cache = CONTAINER_OF(resource, struct credential_cache, resource);
    for (size_t i = 0; i < LOCKS; i++)
        pthread_mutex_destroy(&cache->locks[i]);
    EVP_MD_free(cache->sha256);
    free(cache->sets);
}

struct credential_cache *credential_cache_hold(struct generation *generation, const char *name)
{
    static const struct resource_kind kind = {"credential cache", sizeof(struct credential_cache),
                                              NULL, destroy};
    struct credential_cache *cache =
        CONTAINER_OF(generation_hold(generation, &kind, name), struct credential_cache, resource);
    if (cache->sets)
        return cache;
    cache->sets = xcalloc(SETS, sizeof *cache->sets);
    cache->sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
    ASSERT(cache->sha256 && RAND_bytes(cache->salt, sizeof cache->salt) == 1);
    for (size_t i = 0; i < LOCKS; i++)
        pthread_mutex_init(&cache->locks[i], NULL);
    return cache;
}

struct credential_digest credential_digest_of(const struct credential_cache *cache,
                                              struct slice verifier, struct slice credentials)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    ASSERT(context && EVP_DigestInit_ex(context, cache->sha256, NULL) &&
           EVP_DigestUpdate(context, cache->salt, sizeof cache->salt) &&
           EVP_DigestUpdate(context, &verifier.len, sizeof verifier.len) &&
           EVP_DigestUpdate(context, verifier.at, verifier.len) &&
           EVP_DigestUpdate(context, credentials.at, credentials.len) &&
           EVP_DigestFinal_ex(context, digest, NULL));
    EVP_MD_CTX_free(context);
    struct credential_digest key;
    memcpy(key.digest, digest, sizeof key.digest);
    return key;
}

/* Renews the entry, and says whether it was there. Otherwise it may take the stalest's place. */
static bool renew(struct credential_cache *cache, const struct credential_digest *key, nanos now,
                  bool adds)
{
    const size_t index = (key->digest[0] * 256u + key->digest[1]) % SETS;
    struct entry *set = cache->sets[index], *found = NULL, *stalest = set;
    pthread_mutex_lock(&cache->locks[index % LOCKS]);
    for (struct entry *entry = set; entry < set + WAYS; entry++) {
        if (entry->forgotten_at > now && memcmp(&entry->key, key, sizeof *key) == 0)
            found = entry;
        if (entry->forgotten_at < stalest->forgotten_at)
            stalest = entry;
    }
    if (found || adds)
        *(found ? found : stalest) = (struct entry){*key, now + MEMORY};
    pthread_mutex_unlock(&cache->locks[index % LOCKS]);
    return found != NULL;
}

bool credential_cache_has(struct credential_cache *cache, const struct credential_digest *key,
                          nanos now)
{
    return renew(cache, key, now, false);
}

void credential_cache_add(struct credential_cache *cache, const struct credential_digest *key,
                          nanos now)
{
    renew(cache, key, now, true);
}
