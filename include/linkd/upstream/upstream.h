/* An upstream: its servers, their health, and the connections to them. It outlives reloads. */
#pragma once

#include "linkd/config/settings.h"
#include "linkd/loop/loop.h"
#include "linkd/metrics/stats.h"

struct upstream;

/* What one generation of settings needs from files, such as the CAs to trust. */
struct upstream_plan;

/* After all other use, on the main thread. */
void upstream_library_stop(void);

/* The versions of libcurl and what it is built with, for `linkd -V`. */
const char *upstream_library_version(void);

/* Reads files and starts nothing, so `linkd -t` can call it. `config` outlives the plan. */
struct upstream_plan *upstream_plan_create(const struct config *config,
                                           const struct upstream_settings *settings,
                                           struct error *error);
void upstream_plan_destroy(struct upstream_plan *plan);

/* These three are for the control thread, whose loop also runs health checks and follows the
 * sources of servers. None of them waits for the network. What is needed of a plan is copied. */
struct upstream *upstream_create(struct loop *control, const struct upstream_plan *plan);
void upstream_configure(struct upstream *upstream, const struct upstream_plan *plan);
/* Once no fetch is yet to start with it. Those that have started go on. */
void upstream_destroy(struct upstream *upstream);

/* What a source of servers or keys has given linkd to serve by. */
struct supply {
    const char *url;
    enum { SUPPLY_AWAITED, SUPPLY_FAILED, SUPPLY_IN_HAND } state;
};

typedef void supply_visitor(void *context, struct supply supply);

/* For the control thread. Visits each entry of its `servers` that is not a plain address. */
void upstream_visit_supplies(const struct upstream *upstream, supply_visitor *visit, void *context);

/* Any thread. The endpoints go in `arena`. */
void upstream_stats(struct upstream *upstream, struct upstream_stats *stats, struct arena *arena);

/* Any thread. Visits every upstream, even those that only their last requests still hold. */
void upstreams_visit(void (*visit)(struct upstream *, const char *name, void *context),
                     void *context);
