/* Answering from a stored response. For the exchange's loop. */
#pragma once

#include "filter.h"

#include "linkd/cache/fill.h"

struct hit {
    struct cache_entry *entry;
    enum cache_result result;
    struct slice status;      /* how Cache-Status begins */
    struct unshared unshared; /* if it was fetched for this very request */
    bool is_urgent;           /* it must be decided before this returns */
};

/* Applies the request's conditions and range, and sends it through the route's filters. False, with
 * nothing done, if its body has been lost. */
bool cache_serve(struct exchange *exchange, const struct hit *hit);
