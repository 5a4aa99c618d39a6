/* Which session a request belongs to, by an upstream's `sticky`. For the exchange's loop. */
#pragma once

#include "linkd/exchange/exchange.h"
#include "linkd/upstream/stickiness.h"

struct stickiness sticky_session(struct exchange *exchange,
                                 const struct upstream_settings *upstream);

/* A number that stands for the client, the same on every replica. False if the upstream is not
 * sticky, or the request lacks its header. With a cookie, it is the same for every upstream, and a
 * client that has none is given one. */
bool sticky_key(struct exchange *exchange, const struct upstream_settings *upstream, uint64_t *key);
