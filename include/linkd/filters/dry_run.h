/* What a route would send, worked out by its own filters for an exchange that is on no loop. */
#pragma once

#include "linkd/exchange/exchange.h"

/* The context has a route with an upstream, and a destination. This fills its `upstream_headers`,
 * but for those that authentication adds, and `host`, which is empty for the server's own. False if
 * the request would get 400. */
bool dry_run_forwarding(struct exchange *exchange, struct slice *host);
