/* Where a CORS preflight goes. For the exchange's loop, once it has a context. */
#pragma once

#include "linkd/exchange/exchange.h"
#include "linkd/router/router.h"

/* A preflight belongs to the route that would take the method that it asks about, which need not
 * take OPTIONS. False unless the request is one, and that route has `cors`. */
bool cors_route_preflight(struct exchange *exchange, struct routing *routing);

enum preflight { NOT_A_PREFLIGHT, PREFLIGHT_GRANTED, PREFLIGHT_DENIED };

/* For a request whose route has `cors`. */
enum preflight cors_judge_preflight(struct exchange *exchange);
