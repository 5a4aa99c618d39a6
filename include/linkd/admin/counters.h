/* What the gateway counts of finished requests. Counters are found by name, so they outlive a
 * reload. */
#pragma once

#include "linkd/exchange/exchange.h"
#include "linkd/metrics/snapshot.h"

struct counters;
struct route_counters;
struct pool_counters;
struct generation;

/* These four are for the control thread. */
struct counters *counters_create(void);
void counters_destroy(struct counters *counters);

/* Sets the `record` of each of its routes and pools, before any loop sees the generation. */
void counters_attach(struct counters *counters, struct generation *generation);

/* About once a second, with the current generation. It also logs the pools' alerts. */
void counters_maintain(const struct generation *current, nanos now);

/* On the control thread, once no exchange has the generation. Counters that no other generation
 * has are freed. */
void counters_detach(struct counters *counters, struct generation *generation);

/* On the exchange's loop, once it is finished. */
void counters_record(struct counters *counters, const struct exchange *exchange);

/* Any thread. */
void counters_describe_routes(struct counters *counters, struct snapshot *snapshot);
void pool_counters_describe(struct pool_counters *counters, struct pool_figures *figures);
