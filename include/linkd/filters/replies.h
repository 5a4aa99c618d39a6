/* The answers that do not come from a route's upstream. For the exchange's loop. */
#pragma once

#include "linkd/exchange/exchange.h"

/* The route's `respond`, and its `redirect`. */
void reply_fixed(struct exchange *exchange);
void reply_redirect(struct exchange *exchange);

/* What an authentication service said, taking the bytes of `body`. */
void reply_refusal(struct exchange *exchange, const struct response *refusal, struct chain *body);

/* A problem document, or the route's fallback in its place. */
void reply_failure(struct exchange *exchange, enum reason reason);
