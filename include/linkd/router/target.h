/* What a route makes of a request's target, and the way back. No I/O; any thread. */
#pragma once

#include "linkd/router/pattern.h"

/* The target after the route's `rewrite`, or its `strip_prefix` and `replace_prefix`. Empty if
 * `rewrite` lacks a value or would make a `..` segment, for which the router refuses a request. */
struct slice route_target(const struct route_settings *route, const struct request *request,
                          const struct arrival *arrival, struct arena *arena);

/* Where a route's `redirect` sends a request. Empty if a value is missing or unfit. */
struct slice route_location(const struct route_settings *route, const struct request *request,
                            const struct arrival *arrival, struct arena *arena);

/* The target that the route's `rewrite` would turn into `target`, which is left as it is if there
 * is none. If the upstream `may_know` the client's paths, one that looks like those stays too. */
struct slice route_undo_rewrite(const struct route_settings *route, const struct request *request,
                                const struct arrival *arrival, struct slice target, bool may_know,
                                struct arena *arena);

/* A pattern for the paths that the route rewrites its own to. */
struct slice route_pattern_behind(const struct route_settings *route, struct arena *arena);

/* For a path that matches that pattern: whether it also has the text that `rewrite` puts around a
 * placeholder, in any letter case. */
bool route_could_rewrite_to(const struct route_settings *route, struct slice path,
                            struct arena *scratch);
