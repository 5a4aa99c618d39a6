/* A fetch: one trip to an upstream, from the wait for a permit through every attempt to the end of
 * the response. It knows nothing of clients. It has subscribers, and lasts while any wants it.
 *
 * It is made on one loop and runs on the one that its pool chooses, which may be the same. There
 * it calls its subscribers, so nothing in it needs a lock. */
#pragma once

#include "linkd/base/chain.h"
#include "linkd/http/grpc.h"
#include "linkd/pool/pool.h"
#include "linkd/upstream/affinity.h"
#include "linkd/upstream/stickiness.h"
#include "linkd/upstream/upstream.h"

struct subscriber;

/* Gives a request's body as it arrives, and after a 101 the client's side of the tunnel. */
struct body_source {
    /* On the fetch's loop: moves what there is to `out`. If that is nothing and the flow is open,
     * the source owes the fetch a FETCH_UPLOAD. */
    enum flow (*take)(struct body_source *source, struct chain *out);

    const struct headers *trailers; /* set by the `take` that ends the body, if it has any */
};

/* A request's head as it goes to an upstream, whatever the protocol. */
struct upstream_request {
    struct slice method, target;
    struct slice host;      /* empty for the server's own */
    struct slice upgrade;   /* the protocols to offer; usually empty */
    struct headers headers; /* end-to-end; the fetch adds X-Request-Timeout-Ms */
    int64_t body_length;
    const struct headers *trailers; /* or NULL; a client reads this once the body has ended */
    nanos grpc_deadline;            /* the caller's own, for grpc-timeout; 0 if it has none */
    bool is_grpc, takes_trailers;
};

/* What to fetch. Only the upstream must last, and only until the fetch has started or ended. */
struct fetch_params {
    struct upstream *upstream;
    struct upstream_request request;

    struct chain *body;         /* which is taken, if it is all in hand; else NULL */
    struct body_source *source; /* for a body that is not, and for an upgrade */
    struct affinity **affinity; /* where the client's connection keeps its own */
    struct stickiness stickiness;

    struct slice label, tenant; /* as for a job */
    struct head_limits response_limits;
    nanos idle_timeout;
    bool long_poll;
};

/* All but `end` run on the fetch's loop. `interim` and `deadline` may be NULL. A response's memory
 * lasts until fetch_release(). */
struct subscriber_ops {
    void (*interim)(struct subscriber *subscriber, const struct response *response,
                    struct arena *arena);

    /* The final head, whose fields it may edit from `arena`. Returns whether it has passed the head
     * on. Until one does, a failed attempt may be made again, and it all starts anew here. */
    bool (*head)(struct subscriber *subscriber, const struct response *response,
                 struct arena *arena);

    /* How much to read next. After 0, the subscriber owes the fetch a FETCH_DOWNLOAD. */
    size_t (*room)(struct subscriber *subscriber);

    /* Takes the bytes, which may be more than its room. False if the body is too long for it. */
    bool (*data)(struct subscriber *subscriber, struct chain *bytes);

    /* An upload has moved the deadline, since the time that one takes is not counted. */
    void (*deadline)(struct subscriber *subscriber, nanos deadline);

    /* Last, exactly once, on any thread. REASON_NONE says that the response was whole. */
    void (*end)(struct subscriber *subscriber, enum reason failure);
};

struct subscriber {
    const struct subscriber_ops *ops;

    /* The fetch's own. */
    struct fetch *fetch;
    struct subscriber *next;
    atomic_bool has_left;
};

/* What others may see of a fetch. */
struct fetch {
    struct job job;               /* give it its times and its priority, and submit it */
    struct stickiness stickiness; /* as the balancer left it, for a subscriber's `head` */

    struct slice server; /* the last one tried; for `head` too */

    /* These are to be read after `end`. */
    unsigned retries;
    nanos passed_on_at;             /* when its head went on ahead of its body, or 0 */
    const struct headers *trailers; /* of a whole response, or NULL */
    enum grpc_status grpc_status;   /* the server's */
    bool is_stream;
};

/* Signals for its job. */
enum {
    FETCH_UPLOAD = JOB_SIGNAL(0),   /* the source has more */
    FETCH_DOWNLOAD = JOB_SIGNAL(1), /* a subscriber has room */
};

/* Why a job that never ran has failed. */
enum reason reason_of_job_end(enum job_end end);

/* `params` are copied, into blocks from `store`. */
struct fetch *fetch_create(const struct fetch_params *params, struct block_store *store);

/* Before it is submitted. The fetch is freed when every subscriber has released it, which each does
 * after its `end`, or if the pool refused the job. The last to subscribe is the first to be called.
 */
void fetch_subscribe(struct fetch *fetch, struct subscriber *subscriber);
void fetch_release(struct subscriber *subscriber);

/* The same, for one that never unsubscribes: the fetch is cancelled as if it were not there. */
void fetch_observe(struct fetch *fetch, struct subscriber *subscriber);

/* It wants no more, and its `end` will follow. When the last leaves, the fetch is cancelled for
 * `why`, as in pool_cancel(). May be repeated. */
void fetch_unsubscribe(struct subscriber *subscriber, enum job_result why);

/* Its client has ended its input, and may be gone. If it is the only subscriber, a fetch that is
 * queued is withdrawn, and this returns true; one that has started may pass that on to the server,
 * as a half-close. */
bool fetch_client_left(struct subscriber *subscriber, bool passes_on);
