/* Retries may add a fifth to an upstream's recent requests, and a few more. */
#pragma once

#include "linkd/base/clock.h"
#include "linkd/base/core.h"

struct retry_budget {
    double recent_requests, recent_retries;
    uint64_t requests_seen;
    nanos faded_at;
};

/* Counts a retry, if it may be made. `requests` is how many there have ever been. */
bool retry_budget_take(struct retry_budget *budget, uint64_t requests, nanos now);
