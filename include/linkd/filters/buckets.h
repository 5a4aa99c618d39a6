/* The budgets of one rate limit, one for each key. Any thread may call anything here.
 *
 * A budget is a single instant: when its key will have paid off all that it has spent (GCRA). A
 * request moves that on by its cost, unless it would then lie more than `depth` ahead. A key that
 * owes nothing needs no memory. */
#pragma once

#include "linkd/base/clock.h"
#include "linkd/base/slice.h"

struct buckets;

enum { BUCKETS_MAX_KEYS = 2 * 1024 * 1024, BUCKETS_KEY_BYTES = 16 };

struct charge {
    struct slice key;
    nanos cost, depth;
    bool is_shared; /* so it goes in the journal too */
};

/* `max_keys` is a power of two, of at least 1024. */
struct buckets *buckets_create(size_t max_keys);
void buckets_destroy(struct buckets *buckets);

/* 0 if it was charged, or else how long until it could be. */
nanos buckets_charge(struct buckets *buckets, const struct charge *charge, nanos now);
void buckets_refund(struct buckets *buckets, const struct charge *charge, nanos now);

/* Frees what holds only keys that owe nothing. */
void buckets_trim(struct buckets *buckets, nanos now);
size_t buckets_memory(struct buckets *buckets);

/* What one key has spent, that other replicas have yet to hear of. */
struct spending {
    uint64_t hash;                /* which means something only to this process */
    unsigned char fleet_name[16]; /* the same on every replica, and telling nothing of the key */
    nanos cost, since;
};

/* Empties the journal. `visit` may be NULL. */
void buckets_take_journal(struct buckets *buckets, void (*visit)(const struct spending *, void *),
                          void *context);

/* With all that the fleet had spent, this key's debt ran until `paid_at`. */
void buckets_learn(struct buckets *buckets, uint64_t hash, nanos paid_at, nanos now);
