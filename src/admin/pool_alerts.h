/* The two alerts that linkd logs itself, for operators who have no Prometheus. */
#pragma once

#include "linkd/metrics/stats.h"

/* A zeroed one is quiet. */
struct alert {
    bool is_over, is_raised;
    nanos since; /* when `is_over` last changed */
};

struct pool_alerts {
    struct alert busy, queue;
};

/* About once a second. Logs each alert when it is raised, and when it clears. */
void pool_alerts_observe(struct pool_alerts *alerts, const char *pool,
                         const struct pool_stats *stats, nanos now);
