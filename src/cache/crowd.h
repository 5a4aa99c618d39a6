/* The requests that wait on one pending entry. */
#pragma once

#include "linkd/cache/fill.h"

#include <pthread.h>

struct crowd {
    bool has_taken; /* only for the fetch's loop */

    pthread_mutex_t lock; /* guards all below; a body's or a mailbox's may be taken inside it */
    struct list waiters;
    enum fill_outcome outcome;
    struct cache_entry *response;
    struct headers cookies;
};

struct crowd *crowd_create(void);

/* Returns its reference to the response, or NULL. */
struct cache_entry *crowd_destroy(struct crowd *crowd);

/* Only the first outcome counts. */
void crowd_resolve(struct crowd *crowd, enum fill_outcome outcome, struct cache_entry *response,
                   struct headers cookies);

bool crowd_is_waiting(struct crowd *crowd);
