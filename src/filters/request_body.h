/* How a request's body goes upstream. For the exchange's loop. */
#pragma once

#include "linkd/exchange/exchange.h"

/* Whether the route has the body sent with a length, which leaves no place for its trailers. */
bool request_keeps_length(const struct exchange *exchange);
