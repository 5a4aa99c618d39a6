/* The requests that wait on one pending entry. */
#pragma once

#include "linkd/cache/fill.h"

#include <pthread.h>

struct wait_list {
    bool has_taken; /* only for the fetch's loop */

    pthread_mutex_t lock; /* guards all below; a body's or a mailbox's may be taken inside it */
    struct list waiters;
    enum fill_outcome outcome;
    struct cache_entry *response;
    struct unshared unshared;
};

struct wait_list *wait_list_create(void);

/* Returns its reference to the response, or NULL. */
struct cache_entry *wait_list_destroy(struct wait_list *wait_list);

/* Only the first outcome counts. */
void wait_list_resolve(struct wait_list *wait_list, enum fill_outcome outcome,
                       struct cache_entry *response, struct unshared unshared);

bool wait_list_has_waiters(struct wait_list *wait_list);
