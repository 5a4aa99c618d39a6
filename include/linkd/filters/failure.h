/* What a client is told when linkd fails its request. */
#pragma once

#include "linkd/exchange/exchange.h"

/* On the exchange's loop: responds with a problem document, or the route's fallback. */
void failure_respond(struct exchange *exchange, enum reason reason);
