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

/* Asks for the set again, unless that was done lately. Returns the number of a fetch that is to
 * come or under way, or 0 if there is none worth waiting for. */
uint64_t key_source_refresh(struct key_source *source);

/* Blocks until that fetch has ended, or `until`. With no keys yet, as just after an upgrade, every
 * token depends on it, so it is given all of its time. */
void key_source_await(struct key_source *source, uint64_t fetch, nanos until);
