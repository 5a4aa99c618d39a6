/* A fill: the subscriber that stores a fetch's response, for the requests that wait for it on
 * any loops. That is request collapsing.
 *
 * A request that misses claims a pending entry. The first to do so makes a fetch and starts a fill,
 * and all of them wait on that entry. The fill belongs to the loop that started it, and to no
 * client. */
#pragma once

#include "linkd/cache/store.h"
#include "linkd/upstream/fetch.h"

/* The pending entry to wait on, retained. If `*is_new`, the caller must start its fill. NULL if
 * there is a newer response than `seen` by now. */
struct cache_entry *fill_claim(struct cache *cache, const struct cache_query *query,
                               const struct cache_entry *seen, bool *is_new);

/* A pending entry that no other request can find. */
struct cache_entry *fill_claim_alone(struct cache *cache, const struct cache_query *query);

/* What a fill needs of its loop. */
struct fill_owner {
    struct loop *loop;

    /* Asked now and then, of a fill that nobody waits for. */
    bool (*is_closing)(struct fill_owner *owner);

    void (*done)(struct fill_owner *owner);
};

struct fill_params {
    struct fill_owner *owner;
    struct cache_entry *pending;
    const struct cache_query *query; /* which is copied */
    struct cache_entry *stale;       /* the whole response that is being validated, or NULL */
    nanos default_ttl;
    bool is_alone; /* so it does not keep the fetch from being cancelled */
    bool is_head;  /* so it can only update `stale` */
    bool is_retry; /* its request has waited in vain for another fill */
};

/* Subscribes last, so that it has each head before the others do. Submit the fetch, and then say
 * whether the pool took it. */
struct fill *fill_start(const struct fill_params *params, struct fetch *fetch);
void fill_submitted(struct fill *fill, bool is_accepted);

/* For another subscriber, on the fetch's loop or after its `end`: whether this head will reach it
 * as a waiter. */
bool fill_has_taken(const struct cache_entry *pending);

enum fill_outcome {
    FILL_UNDER_WAY,
    FILL_SHARED,  /* `response` is for any request that it suits */
    FILL_PRIVATE, /* any `response` is only for the request that was sent */
    FILL_PARTIAL, /* the request that was sent got a range, of a whole that is worth fetching */
    FILL_FAILED,
};

/* What comes with a response for the request that was sent, and for no other. */
struct unshared {
    struct headers cookies; /* in its fetch's memory */
    struct stickiness stickiness;
};

struct fill_waiter {
    /* Its owner sets these. The mail comes with the outcome. */
    struct loop *loop;
    struct mail mail;

    /* These are set once there is an outcome, and last until it leaves. */
    struct cache_entry *response; /* or NULL; a reader can be opened on its body */
    struct unshared unshared;     /* empty for a follower */

    /* The rest is the wait list's own. */
    struct cache_entry *pending;
    struct link link;
    struct cache_reader place; /* keeps the start of a passing body */
    bool is_follower;
};

/* These are for the waiter's loop. Waiting retains `pending`. A follower is any but the request
 * that was sent. */
void fill_wait(struct fill_waiter *waiter, struct cache_entry *pending, bool is_follower);
enum fill_outcome fill_outcome(struct fill_waiter *waiter);
void fill_leave(struct fill_waiter *waiter); /* may be repeated */
