/* An exchange's subscription to a fetch: the stage that carries an upstream's response from the
 * fetch's loop to the client's, and the request's body the other way. */
#pragma once

#include "linkd/exchange/exchange.h"
#include "linkd/upstream/fetch.h"

enum delivery {
    DELIVER_TO_CLIENT,
    DELIVER_TO_HANDLER, /* gathered whole under the deadline, and left in `response` for `then` */
    DELIVER_FILTERED,   /* to the client as it streams, once `filter_stream` has seen it */
    DELIVER_NOWHERE,    /* dropped, since the handler has another response in mind */
};

/* On the fetch's loop, with the final head: may edit it, from `arena`, and says where it goes.
 * After a retry it is called again. */
typedef enum delivery head_filter(const struct exchange *exchange, struct response *response,
                                  struct arena *arena);

struct subscription_rules {
    head_filter *filter_head;
    void (*filter_stream)(struct exchange *exchange,
                          struct client_response *response); /* as in a client_response */

    size_t hold_limit;  /* a longer body for the handler is REASON_UPSTREAM_INVALID */
    bool is_subrequest; /* it is not the client's own request: no body goes up, no 1xx comes down */
    bool keeps_length;  /* a body whose length is known goes up with that, and not with trailers */
};

struct subscription {
    struct stage stage;
    struct fetch *fetch;
    struct client_response response; /* for the handler, `bytes` is the body alone */

    /* As the fetch had them when the stage came back. It may go on, for another subscriber. */
    struct slice server;
    unsigned retries;
    nanos streamed_at; /* when the head of a stream went on, or 0 */

    /* The rest is its own. */
    struct subscriber subscriber;
    struct body_source source;
    struct subscription_rules rules;
    enum { AWAITING_HEAD, GATHERING, HOLDING, PASSING_ON, DROPPING } state;
    struct interim *_Atomic *interim_tail;
    int64_t reserved; /* in the store's budget */
};

/* Makes a fetch, and subscribes to it. The body, any offer of an upgrade and the client's affinity
 * are added to `params` from the exchange. The caller then sets the stage's `then`, and submits it.
 */
struct subscription *exchange_fetch(struct exchange *exchange, struct fetch_params *params,
                                    const struct subscription_rules *rules);
