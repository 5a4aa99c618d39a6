/* What the gateway counts of finished requests. Tallies are found by name, so they outlive a
 * reload. */
#pragma once

#include "linkd/exchange/exchange.h"
#include "linkd/metrics/snapshot.h"

struct tallies;
struct route_tally;
struct pool_tally;
struct generation;

/* These four are for the control thread. */
struct tallies *tallies_create(void);
void tallies_destroy(struct tallies *tallies);

/* Sets the `tally` of each of its routes and pools, before any loop sees the generation. */
void tallies_attach(struct tallies *tallies, struct generation *generation);

/* About once a second, with the current generation. It also logs the pools' alerts. */
void tallies_maintain(const struct generation *current, nanos now);

/* On the control thread, once no exchange has the generation. Tallies that no other generation
 * has are freed. */
void tallies_detach(struct tallies *tallies, struct generation *generation);

/* On the exchange's loop, once it is finished. */
void tallies_record(struct tallies *tallies, const struct exchange *exchange);

/* Any thread. */
void tallies_describe_routes(struct tallies *tallies, struct snapshot *snapshot);
void pool_tally_describe(struct pool_tally *tally, struct pool_figures *figures);
