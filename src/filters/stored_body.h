/* A body in the cache, as one exchange sends it. For the exchange's loop. */
#pragma once

#include "filter.h"

#include "linkd/cache/body.h"
#include "linkd/cache/rules.h"

/* Makes these bytes of it the response's body: at once if they are few and in hand, and else as a
 * stream. False if the body's start is gone. */
bool stored_body_use(struct exchange *exchange, struct held_response *response,
                     struct cache_body *body, struct byte_range range);

/* Calls `then` once the body is whole or lost, unless the exchange is decided first. That may be at
 * once. The body lasts as long as the exchange. */
void stored_body_await(struct exchange *exchange, struct cache_body *body,
                       void (*then)(struct exchange *exchange, void *state), void *state);
