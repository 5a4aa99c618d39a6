/* A table of sets, each under one of a few locks. Pages that no proof has reached cost nothing. */
#include "proofs.h"

#include <openssl/evp.h>
#include <openssl/rand.h>
#include <pthread.h>
#include <stdlib.h>

#define MEMORY (5 * MINUTE)

enum { SETS = 8192, WAYS = 8, LOCKS = 16 };

struct entry {
    struct proof proof;
    nanos forgotten_at;
};

struct proofs {
    struct resource resource;
    EVP_MD *sha256;
    unsigned char salt[32];
    pthread_mutex_t locks[LOCKS];
    struct entry (*sets)[WAYS];
};

static void destroy(struct resource *resource)
{
    struct proofs *proofs = CONTAINER_OF(resource, struct proofs, resource);
    for (size_t i = 0; i < LOCKS; i++)
        pthread_mutex_destroy(&proofs->locks[i]);
    EVP_MD_free(proofs->sha256);
    free(proofs->sets);
}

struct proofs *proofs_hold(struct generation *generation, const char *name)
{
    static const struct resource_kind kind = {"proofs", sizeof(struct proofs), NULL, destroy};
    struct proofs *proofs =
        CONTAINER_OF(generation_hold(generation, &kind, name), struct proofs, resource);
    if (proofs->sets)
        return proofs;
    proofs->sets = xcalloc(SETS, sizeof *proofs->sets);
    proofs->sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
    ASSERT(proofs->sha256 && RAND_bytes(proofs->salt, sizeof proofs->salt) == 1);
    for (size_t i = 0; i < LOCKS; i++)
        pthread_mutex_init(&proofs->locks[i], NULL);
    return proofs;
}

struct proof proof_of(const struct proofs *proofs, struct slice standard, struct slice credentials)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    ASSERT(context && EVP_DigestInit_ex(context, proofs->sha256, NULL) &&
           EVP_DigestUpdate(context, proofs->salt, sizeof proofs->salt) &&
           EVP_DigestUpdate(context, &standard.len, sizeof standard.len) &&
           EVP_DigestUpdate(context, standard.at, standard.len) &&
           EVP_DigestUpdate(context, credentials.at, credentials.len) &&
           EVP_DigestFinal_ex(context, digest, NULL));
    EVP_MD_CTX_free(context);
    struct proof proof;
    memcpy(proof.digest, digest, sizeof proof.digest);
    return proof;
}

/* Renews the proof, and says whether it was there. Otherwise it may take the stalest's place. */
static bool renew(struct proofs *proofs, const struct proof *proof, nanos now, bool adds)
{
    const size_t index = (proof->digest[0] * 256u + proof->digest[1]) % SETS;
    struct entry *set = proofs->sets[index], *found = NULL, *stalest = set;
    pthread_mutex_lock(&proofs->locks[index % LOCKS]);
    for (struct entry *entry = set; entry < set + WAYS; entry++) {
        if (entry->forgotten_at > now && memcmp(&entry->proof, proof, sizeof *proof) == 0)
            found = entry;
        if (entry->forgotten_at < stalest->forgotten_at)
            stalest = entry;
    }
    if (found || adds)
        *(found ? found : stalest) = (struct entry){*proof, now + MEMORY};
    pthread_mutex_unlock(&proofs->locks[index % LOCKS]);
    return found != NULL;
}

bool proofs_have(struct proofs *proofs, const struct proof *proof, nanos now)
{
    return renew(proofs, proof, now, false);
}

void proofs_add(struct proofs *proofs, const struct proof *proof, nanos now)
{
    renew(proofs, proof, now, true);
}
