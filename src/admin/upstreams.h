/* The upstreams' part of a snapshot. */
#pragma once

#include "linkd/filters/generation.h"
#include "linkd/metrics/snapshot.h"

/* Those of the generation, and then those that have left the file but still have requests. */
void describe_upstreams(struct snapshot *snapshot, const struct generation *generation);
