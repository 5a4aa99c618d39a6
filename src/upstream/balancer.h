/* Chooses among an upstream's endpoints. Each loop does so by itself, from a copy of the roster.
 *
 * It does no I/O and reads no clock. A pick looks at a few members, however many there are, unless
 * those are down. While they are calm it needs no lock. */
#pragma once

#include "member.h"

#include "linkd/upstream/stickiness.h"

/* A member as one loop sees it. */
struct candidate {
    struct roster_entry entry;
    bool is_probe; /* it was out when it was last picked */

    /* The balancer's own. */
    int64_t credit;       /* the turns that it is owed */
    uint64_t weight_upto; /* its own, and that of those before it in its tier */
    size_t tier_size;     /* of the first in a tier, which is those of one priority */
    unsigned rank, load;  /* during a pick */
};

struct candidates {
    struct candidate **items; /* in the roster's order */
    size_t count;
    uint64_t random_state;
};

/* After any change to them. */
void candidates_arrange(const struct candidates *candidates);

/* The one whose member this is, or NULL. `hash` is its roster entry's. */
struct candidate *candidates_find(const struct candidates *candidates, const struct member *member,
                                  uint64_t hash);

/* Narrows a pick that follows a failure. */
struct member_filter {
    bool (*allows)(const struct member *member, const void *context);
    const void *context;
};

struct pick {
    struct candidates *candidates;
    const struct member_filter *filter; /* may be NULL */
    struct stickiness *stickiness;      /* may be NULL; the pick may move it */
    size_t spot;                        /* the balancer's own; 0 at first */
};

/* Without the lock: the member to send a request to, or NULL if only balancer_pick() can tell. */
struct candidate *balancer_pick_if_calm(struct pick *pick);

/* Under the upstream's lock. Ejected members are chosen when there is no other, so this is NULL
 * only if all that the filter allows are draining. */
struct candidate *balancer_pick(struct pick *pick, nanos now);

/* Counts a request against a member that the caller has chosen by itself. */
struct candidate *candidate_take(struct candidate *candidate, bool is_probe);
