/* The state of one rate limit, which outlives a reload, and the store through which replicas may
 * share it. No request ever waits for the store. */
#pragma once

#include "linkd/filters/buckets.h"
#include "linkd/filters/generation.h"

struct ledger {
    struct resource resource;
    struct buckets *buckets;
    struct loop *control;
    struct mail news;
    atomic_bool has_news; /* so the mail is on its way, or the ledger is due */

    /* The control thread's. */
    struct limit_store *store; /* the newest generation's, or NULL */
    struct link in_store, among_due;
};

/* For a filter's `compile`. False, with an error, if the store's settings can't be used. */
bool ledgers_prepare(struct generation *generation, struct error *error);

/* For its `start`. `name` is the same on every replica. */
struct ledger *ledger_hold(struct generation *generation, const char *name);

/* Any thread, once it has added to the journal of the ledger's buckets. */
static inline void ledger_announce(struct ledger *ledger)
{
    if (!atomic_load(&ledger->has_news) && !atomic_exchange(&ledger->has_news, true))
        mail_post(ledger->control, &ledger->news, 1);
}
