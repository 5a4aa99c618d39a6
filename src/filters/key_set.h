/* The keys of a JSON Web Key Set (RFC 7517) that can check a signature. A set never changes, and
 * any thread may retain, use or release one. */
#pragma once

#include "linkd/base/slice.h"

#include <cjose/cjose.h>

struct key_set;

enum signature {
    SIGNATURE_RIGHT,
    SIGNATURE_WRONG,
    SIGNATURE_UNKNOWN_KEY, /* a newer set might know better */
};

/* Keys that linkd can't use are left out, as the RFC asks, and `skipped` tells of the first. Those
 * of a set that `is_published` can be no secret. NULL if the text is neither a set nor one key. */
struct key_set *key_set_parse(struct slice text, bool is_published, struct error *skipped,
                              struct error *error);

/* Both take NULL. */
struct key_set *key_set_retain(struct key_set *set);
void key_set_release(struct key_set *set);

size_t key_set_count(const struct key_set *set);

/* The same for sets of the same text. */
struct slice key_set_digest(const struct key_set *set);

/* By a key that is of the token's algorithm, and has its `kid` if both have one. `text` is what the
 * token was read from. */
enum signature key_set_verify(const struct key_set *set, cjose_jws_t *token, struct slice text);
