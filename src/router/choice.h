/* How a pattern's guards stand towards the other routes. */
#pragma once

#include "linkd/router/pattern.h"

/* Whether a search stops at it, and does not back out. */
bool pattern_applies(const struct pattern *pattern, const struct route_lookup *lookup);

static inline bool routes_share_service(const struct route *a, const struct route *b)
{
    return a->service != NO_SERVICE && a->service == b->service;
}

/* Whether whoever passes the check of `own` would pass that of `guard`. */
bool route_has_same_check(const struct route *own, const struct route *guard);

/* Whether `own`, which may be NULL, serves what `guard` protects without making its check. */
bool route_bypasses(const struct route *own, const struct route *guard);

/* The same, unless it was written as an exception: with all of the guard's conditions, and as
 * specific about the method. */
bool route_hides(const struct route *own, const struct route *guard, struct slice method);

/* Whether `own` serves addresses that `guard` refuses, or lacks the login that it asks for. */
bool route_lets_past(const struct route *own, const struct route *guard);

/* What decides which of a pattern's guards are in force for one lookup. */
struct guard_context {
    const struct route_lookup *lookup;
    enum method_rank best; /* among its routes that have no `when` */
    bool has_own;          /* the lookup's `own` is among its routes */
    bool own_is_exception; /* and has a `when`, which holds */
    bool serves_own;       /* a route with no `when` leads to the service of `own` */
};

struct guard_context guard_context_of(const struct pattern *pattern,
                                      const struct route_lookup *lookup);

/* False for a route that is no guard. */
bool guard_is_in_force(const struct route *route, const struct guard_context *context);
