/* What tells one request from another, for the cache. For the exchange's loop. */
#pragma once

#include "linkd/cache/store.h"
#include "linkd/filters/context.h"

/* `sent` is the request as it would go upstream, after every filter. */
struct cache_query cache_query_for(struct exchange *exchange, const struct upstream_request *sent);
