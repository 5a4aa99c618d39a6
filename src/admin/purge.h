#pragma once

#include "linkd/exchange/exchange.h"

/* Purges what a query string names, by any number of `url=`, `prefix=` and `tag=`. That takes some
 * turns of the loop, and goes on if the client leaves. Otherwise `then` gets the count of
 * responses. False, with nothing done, if the query has anything else, or nothing. */
bool purge_start(struct exchange *exchange, struct slice query,
                 void (*then)(struct exchange *exchange, size_t count));
