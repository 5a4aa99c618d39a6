/* A loop's hold on a generation. Requests join their loop's lease, so that serving one writes
 * nothing that loops share. For that loop alone. */
#pragma once

#include "internal.h"

/* Gives the loop's new requests `generation`. Those that have begun keep theirs. */
void lease_begin(struct gateway_loop *loop, struct generation *generation);

/* Gives new requests nothing. It is for any thread once the loop has stopped. */
void lease_end(struct gateway_loop *loop);

/* Makes the exchange's context, unless it has one. */
struct request_context *lease_join(struct exchange *exchange);

/* Once the exchange is finished. */
void lease_leave(struct exchange *exchange);
