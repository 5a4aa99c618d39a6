/* The worker's side of a stage that asks an upstream.
 *
 * A transport moves the bytes. The relay keeps the rules: whether a response is gathered or passed
 * on as it comes, how the deadline treats an upload, when a slot is given up, and when a stream is
 * idle. Apart from relay_init(), everything here runs on the worker. */
#pragma once

#include "linkd/exchange/exchange.h"

struct relay;

struct transport_ops {
    /* Begins, with time left on the deadline. */
    void (*start)(struct relay *relay, struct loop *loop);

    /* A relay_read() or relay_write() that had to wait may work now. */
    void (*resume)(struct relay *relay);

    /* Lets go of the relay at once, and does not call relay_end(). Never inside a relay_ call. */
    void (*abort)(struct relay *relay);
};

enum delivery {
    DELIVER_TO_CLIENT,
    DELIVER_TO_HANDLER, /* gathered whole under the deadline, and left in `answer` for `then` */
};

struct relay_rules {
    /* On the worker, with the final head: may edit it, from `arena`, and says where it goes. */
    enum delivery (*review)(const struct exchange *exchange, struct response *response,
                            struct arena *arena);

    size_t hold_limit; /* a longer body for the handler is REASON_UPSTREAM_INVALID */
    nanos idle_timeout;
    bool long_poll;
    bool is_side_call; /* it is not the client's own request: no body goes up, no 1xx comes down */
};

struct relay {
    struct stage stage;
    struct relay_rules rules;
    const struct transport_ops *transport;
    struct arena arena;   /* the worker's; it lasts as long as the exchange */
    struct answer answer; /* for the handler, `bytes` is the body alone */
    enum delivery delivery;
    nanos passed_on_at; /* when the head went to the client ahead of its body, or 0 */
    bool is_stream;

    /* The rest is the relay's own. */
    struct timer timer;
    struct chain upload;
    enum flow upload_flow;
    nanos upload_budget, last_activity, stream_at, waiting_since, waited;
    struct interim *_Atomic *interim_tail;
    bool upload_waits, download_waits;
};

/* On the loop. The caller then sets the stage's `then`, describes its job, and submits it. */
void relay_init(struct relay *relay, struct exchange *exchange,
                const struct transport_ops *transport, const struct relay_rules *rules);

/* What is left of the deadline; it may be negative. */
nanos relay_time_left(const struct relay *relay);

/* The request is going out, on a connection that is established. */
void relay_sending(struct relay *relay);

/* For a body that is not whole, and for a tunnel. Copies up to `most` bytes and says how many.
 * None, with the flow still open, means wait for `resume`. */
enum flow relay_read(struct relay *relay, char *to, size_t most, size_t *len);

/* These take a head as response_parser left it, in the relay's arena. */
void relay_interim(struct relay *relay, const struct response *response);
void relay_head(struct relay *relay, const struct response *response);

enum relay_write { RELAY_TAKEN, RELAY_WAIT, RELAY_TOO_LARGE };

/* Takes all of `bytes` or none. After RELAY_WAIT, offer them again at `resume`. After
 * RELAY_TOO_LARGE, end with REASON_UPSTREAM_INVALID. */
enum relay_write relay_write(struct relay *relay, struct slice bytes);

/* The transport's last touch of the relay, its arena and the exchange, which may be freed at once.
 * REASON_NONE says that the response was whole. */
void relay_end(struct relay *relay, enum reason failure);
