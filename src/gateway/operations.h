/* The operational endpoints: /healthz, /readyz, /stats, /metrics and /status. */
#pragma once

#include "linkd/exchange/exchange.h"

/* On the exchange's loop, once its visit is made. If the request is for one of the endpoints and
 * its sender may have it, answers, sets `is_operational` and returns true. It answers everything
 * that came to `admin_listen`.
 *
 * The caller asks in every phase, but not where a route has exactly the request's path. */
bool operations_answer(struct exchange *exchange);
