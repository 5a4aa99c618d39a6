/* `linkd -c FILE route METHOD URL`. */
#pragma once

#include "options.h"
#include "setup.h"

/* False if the options describe no valid request. */
bool route_command(const struct setup *setup, const struct options *options, FILE *out,
                   bool *is_routed, struct error *error);
