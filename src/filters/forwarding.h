#pragma once

#include "linkd/exchange/exchange.h"

/* Sets the context's `upstream_headers`, `public_host`, `trace_id` and `budget`. */
void make_upstream_headers(struct exchange *exchange);
