/* Whether a request meets a route's `when`. */
#pragma once

#include "linkd/router/pattern.h"

/* For a route whose pattern matches. The first asks only what the path decides. */
bool route_takes_path(const struct route *route, const struct route_lookup *lookup);
bool route_holds(const struct route *route, const struct route_lookup *lookup);

/* Whether `all` has every condition of `some`. Either may be NULL, for none. */
bool conditions_include(const struct when_settings *all, const struct when_settings *some);
