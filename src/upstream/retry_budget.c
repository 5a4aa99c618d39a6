#include "retry_budget.h"

#include <math.h>

#define RETRY_SHARE 0.2
#define RETRY_FLOOR 20
#define RECENT_SECONDS 10

/* Requests are counted only when a retry asks, and taken as evenly spread since the last did. */
static void count_recent_requests(struct retry_budget *budget, uint64_t requests, nanos now)
{
    const double fresh = (double)(requests - budget->requests_seen);
    const double exponent = in_seconds(MAX(now - budget->faded_at, 1)) / RECENT_SECONDS;
    budget->recent_requests =
        budget->recent_requests * exp(-exponent) + fresh * -expm1(-exponent) / exponent;
    budget->recent_retries *= exp(-exponent);
    budget->requests_seen = requests;
    budget->faded_at = now;
}

bool retry_budget_take(struct retry_budget *budget, uint64_t requests, nanos now)
{
    count_recent_requests(budget, requests, now);
    if (budget->recent_retries >= RETRY_SHARE * budget->recent_requests + RETRY_FLOOR)
        return false;
    budget->recent_retries++;
    return true;
}
