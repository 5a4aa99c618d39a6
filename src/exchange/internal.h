/* What the two sides of an exchange say to each other, and what this module's files share. */
#pragma once

#include "linkd/exchange/client.h"
#include "linkd/upstream/fetch.h"

#include <stdatomic.h>

/* From the worker to the loop, as the bits of the exchange's mail. */
enum {
    EVENT_PROGRESS = 1 << 0, /* a pipe, the interim responses or the deadline changed */
    EVENT_RESPONSE = 1 << 1, /* `fetched` is set */
    EVENT_RETURNED = 1 << 2, /* the stage is back, and no more mail will come of it */
};

/* The worker appends to a list of these, and the loop follows it. */
struct interim {
    struct response head;
    struct interim *_Atomic next;
};

static inline bool exchange_is_tunnel(const struct exchange *exchange)
{
    return exchange->response && exchange->response->head.status == 101;
}

/* Any thread: starts `bytes` with the head as the client's protocol sends it. */
void response_encode(struct client_response *response, const struct exchange *exchange);

/* Any thread: the stage is over, and the exchange may be freed at once. */
void stage_return(struct stage *stage, enum reason failure, unsigned events);

/* To the fetch that is out, if any. */
void exchange_signal(struct exchange *exchange, unsigned bits);

/* For an exchange that has a spool: does what the body can do next. It may fail the exchange. */
void exchange_advance_spool(struct exchange *exchange);

/* For one that has a `read_ahead`. */
void exchange_read_ahead(struct exchange *exchange);
