/* Who the client is, and what an upstream is told of it. For the exchange's loop. */
#pragma once

#include "linkd/exchange/exchange.h"

/* Whether it has Forwarded, X-Real-IP or any X-Forwarded-*, in any spelling. */
bool request_is_forwarded(const struct request *request);

/* Sets the context's `is_trusted`, `peer` and `client`. */
void forwarding_identify_client(struct exchange *exchange);

/* Sets the context's `upstream_headers`, `trace_id` and `budget`, once it has a route. */
void forwarding_prepare(struct exchange *exchange);
