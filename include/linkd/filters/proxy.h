/* The stages that ask an upstream. For the exchange's loop, after forwarding_prepare(). */
#pragma once

#include "linkd/filters/context.h"

/* A call to `upstream`, with the host and limits that its settings give unless `request` has a
 * host. It is not yet submitted. */
struct call *proxy_make_call(struct exchange *exchange, const struct live_upstream *upstream,
                             struct call_request request, const struct relay_rules *rules);

/* Submits any stage, under the context's priority and tenant. `then` may run at once. */
void proxy_submit(struct exchange *exchange, struct stage *stage, const struct live_pool *pool,
                  void (*then)(struct stage *));

/* Sends the client's request to its route's upstream, and the response to the client. */
void proxy_forward(struct exchange *exchange);
