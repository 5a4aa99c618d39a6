/* Requests whose fields are covered by a signature, as those to an object store are. */
#pragma once

#include "linkd/http/headers.h"

/* Whether a change to its method, conditions or range may make the upstream refuse it. */
bool request_is_signed(const struct headers *request);
