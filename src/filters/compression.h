/* The stage that compresses a whole response, on a pool of its own. */
#pragma once

#include "negotiation.h"

#include "linkd/exchange/exchange.h"

/* On the worker that has the head of a compressing route's response: whether to hold it. */
bool compression_wants(const struct exchange *exchange, struct response *response,
                       struct arena *arena);

/* On the loop: answers with a response that was held. It is compressed if the pool has room. */
void compression_respond(struct exchange *exchange, struct answer *held);
