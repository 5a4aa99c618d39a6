/* `{host}`, `{client}`, `{scheme}`, `{request_id}` and the names in a route's pattern. Other braces
 * are text. No I/O; any thread. */
#pragma once

#include "linkd/router/pattern.h"

/* Where the values come from. */
struct bindings {
    struct slice pattern;
    const struct request *request; /* whose path matches the pattern */
    const struct arrival *arrival;
};

/* Takes the text before the next placeholder off `rest`, and then that placeholder, braces and all,
 * which is empty if there is none. False once `rest` is empty. */
bool placeholder_next(struct slice *rest, struct slice pattern, struct slice *text,
                      struct slice *placeholder);

/* A value is escaped so that it stays one piece of the part that it is in. A URL that starts with a
 * scheme has a host, a path and a query, and one that starts with a slash has the last two. */
struct slice expand_field(struct slice value, const struct bindings *bindings, struct arena *arena);

/* These two give the empty slice if a value is missing, or can't be part of a host. */
struct slice expand_host(struct slice host, const struct bindings *bindings, struct arena *arena);
struct slice expand_url(struct slice url, const struct bindings *bindings, struct arena *arena);
