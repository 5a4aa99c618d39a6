/* A short memory of credentials that were costly to check, and were right. It holds only salted
 * digests, outlives a reload, and forgets what has not been used for five minutes. */
#pragma once

#include "linkd/filters/generation.h"

struct proofs;

struct proof {
    unsigned char digest[24];
};

/* For a filter's `start`. */
struct proofs *proofs_hold(struct generation *generation, const char *name);

/* The rest are for any thread. `standard` is what `credentials` were held against. */
struct proof proof_of(const struct proofs *proofs, struct slice standard, struct slice credentials);
bool proofs_have(struct proofs *proofs, const struct proof *proof, nanos now);
void proofs_add(struct proofs *proofs, const struct proof *proof, nanos now);
