/* Answering from a stored response. For the exchange's loop. */
#pragma once

#include "filter.h"

#include "linkd/cache/store.h"

struct hit {
    struct cache_entry *entry;
    enum cache_result result;
    struct slice status;    /* how Cache-Status begins */
    struct headers cookies; /* those that the upstream set for this very request */
    bool is_urgent;         /* it must be decided before this returns */
};

/* Applies the request's conditions and range, and sends it through the route's filters. False, with
 * nothing done, if its body has been lost. */
bool cache_serve(struct exchange *exchange, const struct hit *hit);
