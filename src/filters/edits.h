#pragma once

#include "linkd/exchange/exchange.h"

/* Applies the route's `request_headers`. False if they set a Host that the request can't fill. */
bool edit_upstream_headers(struct exchange *exchange);

/* Whether those edits remove or replace a client's field of this name. */
bool edits_overrule(const struct exchange *exchange, struct slice name);
