/* An exchange as a client's protocol sees it.
 *
 * The protocol pushes the request in and pulls the response out. It is told of changes by `notify`,
 * which never runs inside one of these calls: after making any, it looks for itself. */
#pragma once

#include "linkd/exchange/exchange.h"

struct client_ops {
    /* On any thread: appends the head as it is sent. NULL where only the loop can frame one. */
    void (*encode)(const struct request *request, const struct response *response,
                   struct chain *out);

    /* There may be something to pull, or room to push. It may release the exchange. */
    void (*notify)(void *client);
};

/* The protocol then fills in `request`, from `arena`. */
struct exchange *exchange_create(struct loop_context *loop_context, const struct peer *peer,
                                 const struct client_ops *ops, void *client);

/* Hands a validated request to the handler. One that is not valid gets exchange_fail() instead. */
void exchange_start(struct exchange *exchange);

/* Whether to read more of the body now. A tunnel's bytes count as a body, once it has its 101. */
bool exchange_wants_body(struct exchange *exchange);

/* Takes the bytes, wanted or not; those that nobody needs any more are dropped. */
void exchange_push_body(struct exchange *exchange, struct slice bytes);

/* Any trailers are in `request` by now. */
void exchange_end_body(struct exchange *exchange);

/* Whether the exchange cannot go on if the body breaks off here. An upstream's refusal can. */
bool exchange_needs_body(const struct exchange *exchange);

/* The client has ended its input, and may or may not be listening. False if the request is not
 * worth answering, so the protocol releases it with REASON_CLIENT_CLOSED. May be repeated. */
bool exchange_end_input(struct exchange *exchange);

/* The next 1xx response to send before the response, or NULL. */
const struct response *exchange_pull_interim(struct exchange *exchange);

/* Once `response` is set, the protocol takes its `bytes`, and then calls this, whenever it has sent
 * what it had, until the flow is not open. It moves what there is of the body to `out`. */
enum flow exchange_pull_body(struct exchange *exchange, struct chain *out);

/* The protocol's last call. `reason` is REASON_NONE if it sent all that there was to send. */
void exchange_release(struct exchange *exchange, enum reason reason);
