/* What the gateway counts of finished requests. Counters are resources, so they outlive a reload.
 */
#pragma once

#include "linkd/filters/context.h"
#include "linkd/metrics/snapshot.h"

/* These two are for the control thread. */

/* Sets the `counters` of each of its routes and pools, before any of the `loops` sees it. */
void counters_attach(struct generation *generation, size_t loops);

/* About once a second, with the current generation. It also logs the pools' alerts. */
void counters_maintain(const struct generation *current, nanos now);

/* On the exchange's loop, whose index is `loop`, once it is finished. */
void counters_record(const struct exchange *exchange, size_t loop);

/* Any thread. */
void counters_describe_routes(const struct generation *generation, struct snapshot *snapshot);
void pool_counters_describe(struct resource *counters, struct pool_figures *figures);
