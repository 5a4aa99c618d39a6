/* A key set that is published at a URL. The control thread keeps it fresh, across reloads, and the
 * last good one stays while the URL fails. */
#pragma once

#include "key_set.h"

#include "linkd/filters/generation.h"

struct key_source;

/* For a filter's `start`. */
struct key_source *key_source_hold(struct generation *generation,
                                   const struct jwt_settings *settings);

/* The rest are for any thread. */

/* The caller releases it. NULL if there has never been one. */
struct key_set *key_source_keys(struct key_source *source);

/* One who waits for a fetch to end. The caller sets the first two. */
struct key_waiter {
    struct loop *loop;
    struct mail mail;
    struct key_source *source; /* NULL unless it waits */
    struct link link;
};

/* Asks for the set again, unless that was done lately. False if there is no fetch worth waiting
 * for. Otherwise the waiter gets its mail when that ends, as it does within five seconds. */
bool key_source_await(struct key_source *source, struct key_waiter *waiter);

/* On the waiter's loop, whether or not it has had its mail. Doing so twice is harmless. */
void key_source_leave(struct key_waiter *waiter);
