/* Keeps a request from reaching what a guard protects by way of another route.
 *
 * linkd and an upstream may disagree on what a path means. So the path is matched again under
 * each set of normalisations that an upstream may take, both as the client wrote it and as the
 * upstream will get it. Once it is built, any thread may ask. */
#pragma once

#include "linkd/router/router.h"

/* How a request came, and where it is about to go. */
struct guard_query {
    struct route_lookup lookup; /* with the path as it was sent, and where it leads as `own` */
    bool is_path_from_header;   /* so the route does not rewrite it */
    size_t rivals;              /* the other queries with which it shares the budget of readings */
};

/* NULL if no route is a guard. */
struct guard *guard_create(const struct config *config, const struct route *routes);
void guard_destroy(struct guard *guard);

/* REASON_NONE if no reading of the query leads to a guarded route other than its own. */
enum reason guard_check(const struct guard *guard, const struct guard_query *query);
