/* Headers that some frameworks take in place of the request's own method or path. */
#pragma once

#include "guard.h"

/* As guard_check(), for the query as such a framework would see it. */
enum reason overrides_check(const struct guard *guard, const struct guard_query *query);
