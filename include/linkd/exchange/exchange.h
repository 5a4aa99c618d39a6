/* One request's life, from its first byte to the last of its response.
 *
 * A protocol makes the exchange and moves its bytes (client.h), a handler decides what to do with
 * it (this file), and pools do that in stages (subscription.h). It belongs to the loop that
 * accepted the client's connection: everything here and in client.h is for that thread, and that
 * thread alone decides the outcome. It is freed once the protocol has released it and no stage is
 * out. */
#pragma once

#include "linkd/base/address.h"
#include "linkd/exchange/pipe.h"
#include "linkd/http/message.h"
#include "linkd/pool/pool.h"
#include "linkd/upstream/affinity.h"

struct exchange;
struct read_ahead;
struct spool;

/* Who sent a request, and where to. */
struct peer {
    struct ip ip;
    uint16_t local_port;
    bool is_unix;    /* so it has neither of those */
    bool is_proxied; /* `ip` is the client that a PROXY header named, even on a Unix socket */
    bool is_tls;
    bool is_admin;              /* it came to `admin_listen` */
    struct slice listener;      /* its name, if it has one */
    const char *identity;       /* the name on its certificate, or NULL */
    struct affinity **affinity; /* in its connection, so only until the exchange is released */
};

/* A body that is pulled, on the exchange's loop. A body filter is one that pulls from another. */
struct body_stream {
    /* Moves what there is to `out`. If that is nothing and the flow is open, the stream owes the
     * exchange an exchange_advance(). */
    enum flow (*pull)(struct body_stream *stream, struct chain *out);
};

/* A response on its way to a client. */
struct client_response {
    struct response head;
    struct chain bytes; /* `encoded` bytes of the head as the protocol sends it, then any body */
    size_t encoded;
    const struct headers *trailers; /* or NULL; to be read once the body has ended */
    bool is_whole;
    struct body_stream *stream; /* if it is not; NULL for the download pipe itself */

    /* If set, the head is not yet encoded, and the loop first lets this change it and `stream`. */
    void (*filter_stream)(struct exchange *exchange, struct client_response *response);
};

struct exchange_handler {
    /* The request is validated. The handler answers, fails, reads the body or submits a stage. */
    void (*start)(struct exchange *exchange);

    /* Answers a failure, by exchange_respond(). It may come without `start`, for a bad request. */
    void (*respond_with_error)(struct exchange *exchange, enum reason reason);

    /* Last, for every exchange that was started or failed. No stage is out. */
    void (*finish)(struct exchange *exchange);
};

/* What the exchanges of one loop have in common. */
struct loop_context {
    struct loop *loop;
    struct block_store *store;
    const struct exchange_handler *handler;
    void *context;                                       /* the handler's */
    size_t live;                                         /* exchanges not yet freed */
    void (*on_empty)(struct loop_context *loop_context); /* when that falls to 0; set by a drain */
};

/* One job that a pool does for an exchange. An exchange has at most one out at a time. */
struct stage {
    struct job *job;
    struct subscriber *subscriber; /* NULL unless the job is a fetch */
    struct exchange *exchange;

    /* Back on the loop, unless the exchange was answered or its client left meanwhile. */
    void (*then)(struct stage *stage);

    /* On the loop, when the exchange is freed. May be NULL. */
    void (*dispose)(struct stage *stage);

    enum reason failure; /* the pool's refusal, or what the worker found */
    nanos ended_at;

    /* The rest is the exchange's own. */
    struct stage *previous;
    struct pool *pool;
};

/* Something that is no stage, and must be let go of when its exchange is freed. */
struct attachment {
    void (*dispose)(struct attachment *attachment);
    struct attachment *next;
};

/* A stage that is no fetch. Its job's `done` is job_stage_done(). */
struct job_stage {
    struct stage stage;
    struct job job;
};

struct exchange {
    /* Fixed while a stage is out, so its worker may read them. */
    struct loop_context *loop_context;
    const struct client_ops *client_ops;
    struct request request;
    struct peer peer;
    void *context;           /* the handler's */
    struct chain whole_body; /* the request's, if `has_whole_body` */
    bool has_whole_body;     /* if not, it comes through the upload pipe */

    /* Shared with the worker. */
    struct pipe upload, download;
    _Atomic nanos deadline; /* which the worker moves while it sends an upload */
    struct mail mail;
    struct interim *_Atomic interims;
    struct client_response *fetched;        /* written before the mail that announces it */
    const struct headers *fetched_trailers; /* written before the download pipe is closed */

    /* For the loop only. The handler may read the first group. */
    struct arena arena;
    nanos began_at, ended_at;
    struct client_response *response; /* NULL until there is one */
    enum reason reason;               /* the first failure, even one after the response began */
    uint64_t bytes_in, bytes_out;     /* of bodies */

    void *client; /* NULL once released */
    struct stage *stage;
    struct attachment *attachments;
    struct timer timer;
    struct client_response own_response;
    struct interim *_Atomic *next_interim;
    struct body_rules {
        uint64_t buffer, max;
    } body_rules;
    void (*on_body)(struct exchange *exchange);
    bool is_announced; /* to the handler */
    enum {
        BODY_UNWANTED,
        BODY_WAITING, /* for the handler, which has neither asked for it nor answered */
        BODY_BUFFERING,
        BODY_SPOOLING,
        BODY_STREAMING,
    } body_state;
    struct spool *spool;           /* the body passes through it, on its way to the upload pipe */
    nanos time_left;               /* of the deadline, while the body is spooled */
    struct read_ahead *read_ahead; /* NULL unless the response may be spooled */
    bool body_has_ended;
    bool stage_is_out, stage_expired, stage_knows_input_ended;
    bool has_deadline, owes_continue, is_cut;
    bool is_waiting; /* on work that is not its own */

    /* The handler may set these. */
    enum cancel_on_close cancel_on_close;
    void (*on_trailers)(struct exchange *exchange); /* may edit the request's, before they go on */
};

/* Reads the request's body, and calls `then` once it is whole or longer than `rules.buffer`, which
 * may be at once. A body longer than `rules.max` fails the exchange, whenever that shows. */
void exchange_read_body(struct exchange *exchange, struct body_rules rules,
                        void (*then)(struct exchange *));

/* After exchange_read_body(), with no stage out. If the body streams, this takes in the rest, on
 * disk, and gives the request its length. Past 1 GiB it gives up, and the body streams after all.
 * The deadline stands still until it calls `then`, which may be at once. */
void exchange_spool_body(struct exchange *exchange, const struct spool_settings *settings,
                         void (*then)(struct exchange *));

/* From now on, up to 1 GiB of a response that streams is read ahead of its client, on disk. */
void exchange_spool_response(struct exchange *exchange, const struct spool_settings *settings);

/* Starts the one deadline that covers the stages to come; NEVER lifts it. */
void exchange_set_deadline(struct exchange *exchange, nanos budget);

/* Hands `stage` to `pool`, having set its job's times. A refusal calls `then` at once. */
void exchange_submit(struct exchange *exchange, struct stage *stage, struct pool *pool);

/* Answers with a whole response, taking the bytes of `body`, which may be NULL. Where a body is
 * allowed, its length becomes the response's; for HEAD the bytes themselves are dropped. What
 * `head` points to must last as long as the exchange. */
void exchange_respond(struct exchange *exchange, const struct response *head, struct chain *body);

/* The same, for a response whose body follows from `stream`. */
void exchange_stream(struct exchange *exchange, const struct response *head,
                     struct body_stream *stream);

/* The download pipe, for a body filter to pull from. */
struct body_stream *exchange_download(struct exchange *exchange);

/* Cancels any stage. If there is no response yet the handler sends an error for `reason`; a
 * response that is still coming is cut short. */
void exchange_fail(struct exchange *exchange, enum reason reason);

void job_stage_done(struct job *job, enum job_end end);

/* Whether it has its response, or no client to give one to. */
static inline bool exchange_is_decided(const struct exchange *exchange)
{
    return exchange->response || !exchange->client;
}

/* Keeps the deadline while it waits with no stage out, as on another request's fetch. */
void exchange_wait(struct exchange *exchange);

void exchange_attach(struct exchange *exchange, struct attachment *attachment,
                     void (*dispose)(struct attachment *));

/* Tells the protocol that something may have changed, or frees an exchange that is over. It is the
 * last step of every event, and so of a filter's own mail or timer. The exchange may be gone
 * afterwards. */
void exchange_advance(struct exchange *exchange);

/* For work that may outlast its exchange, and that a drain must wait for. */
static inline struct loop_context *loop_context_retain(struct loop_context *loop_context)
{
    loop_context->live++;
    return loop_context;
}
void loop_context_release(struct loop_context *loop_context);

static inline bool loop_context_is_draining(const struct loop_context *loop_context)
{
    return loop_context->on_empty != NULL;
}
