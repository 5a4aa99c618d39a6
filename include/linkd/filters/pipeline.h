/* A route's filters, compiled into arrays, and a request's way through them. */
#pragma once

#include "linkd/exchange/exchange.h"

struct generation;
struct pipeline;

enum response_origin {
    FROM_UPSTREAM, /* the route's own upstream */
    FROM_LINKD,    /* a fixed response, a redirect or an operational endpoint */
    FROM_FAILURE,  /* an error or a refusal, which says nothing of the route's content */
};

/* These two are for the control thread. `route` is NULL for requests that have none. The pipeline
 * lives in the generation, and is NULL after an error. */
const struct pipeline *pipeline_compile(struct generation *generation,
                                        const struct route_settings *route, struct error *error);

/* Starts the filters of all its pipelines. */
void pipelines_start(struct generation *generation);

/* The rest are for the exchange's loop, once it has a context. */

/* Takes a request that has a route through that route's filters, one of which answers it. */
void pipeline_run(struct exchange *exchange);

/* Whether the request has passed every guard among them. */
bool pipeline_has_admitted(const struct exchange *exchange);

/* Sends a whole response through the filters, taking the bytes of `body`, which may be NULL. */
void pipeline_respond(struct exchange *exchange, enum response_origin origin,
                      struct response *response, struct chain *body);
