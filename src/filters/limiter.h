/* The state of one rate limit, which outlives a reload, and the store through which replicas may
 * share it. No request ever waits for the store. */
#pragma once

#include "linkd/filters/buckets.h"
#include "linkd/filters/generation.h"

struct limiter {
    struct resource resource;
    struct buckets *buckets;
    struct loop *control;
    struct mail mail;
    atomic_bool has_spending; /* so the mail is on its way, or the limiter is due */

    /* The control thread's. */
    struct limit_store *store; /* the newest generation's, or NULL */
    struct link in_store, among_due;
};

/* For a filter's `compile`. False, with an error, if the store's settings can't be used. */
bool limiters_prepare(struct generation *generation, struct error *error);

/* For its `start`. `name` is the same on every replica. */
struct limiter *limiter_hold(struct generation *generation, const char *name);

/* Any thread, once it has added to the journal of the limiter's buckets. */
static inline void limiter_announce(struct limiter *limiter)
{
    if (!atomic_load(&limiter->has_spending) && !atomic_exchange(&limiter->has_spending, true))
        mail_post(limiter->control, &limiter->mail, 1);
}
