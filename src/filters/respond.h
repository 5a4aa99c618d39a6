/* The responses that a configuration spells out. */
#pragma once

#include "linkd/exchange/exchange.h"

/* Sets the status and type of `response`, and appends to `body`. */
void fixed_response_describe(const struct fixed_response *fixed, struct response *response,
                             struct chain *body, struct arena *arena);
