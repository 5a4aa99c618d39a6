/* What a route checks before it lets a request through. Any thread may ask. */
#pragma once

#include "linkd/config/settings.h"

/* Whether any rule of the chain could refuse a request. */
bool access_is_restricted(const struct access_rules *rules);

bool access_has_rate_limit(const struct access_rules *rules);

/* Whether every check of `other` comes from a group that gives it to `own` too. */
bool checks_are_shared(const struct route_settings *own, const struct route_settings *other);

/* Whether `own` makes every check that `other` does. */
bool checks_cover(const struct route_settings *own, const struct route_settings *other);
