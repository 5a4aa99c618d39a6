/* The names under which the cache keeps URLs. Any thread. */
#pragma once

#include "linkd/base/arena.h"

/* It has no scheme and no port, so one purge covers them all. */
struct slice cache_url(struct slice host, struct slice target, struct arena *arena);

/* Of a URL, or of a path on `host`. Empty for anything else. */
struct slice cache_url_of_reference(struct slice text, struct slice host, struct arena *arena);
