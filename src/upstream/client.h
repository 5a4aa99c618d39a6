/* The one interface to every way of speaking to a server. It lies below balancing and retries: a
 * client is handed one attempt, at one endpoint, and never sends a request a second time.
 *
 * An attempt and all of its callbacks belong to one loop. */
#pragma once

#include "local.h"

#include "linkd/upstream/fetch.h"

struct attempt;

/* How much it matters that the server may be closing an idle connection just as it is used. */
enum reuse {
    REUSE_ANY,    /* the request can be sent again */
    REUSE_RECENT, /* it cannot, so only one that no server would be closing */
    REUSE_NONE,
};

/* What a client tells the attempt's owner. Only `ended` may let go of the attempt. */
struct attempt_ops {
    /* It needs a new connection. The owner times that, and stops the attempt if it is slow. */
    void (*connecting)(struct attempt *attempt);

    /* The request is about to go out. Returns the time that is left for it, which is sent along.
     * If there is none, the attempt fails with nothing sent. */
    nanos (*sending)(struct attempt *attempt);

    /* Moves the next of the body, or after a 101 of the tunnel, to `out`. If that is nothing and
     * the flow is open, `resume` will follow. */
    enum flow (*take)(struct attempt *attempt, struct chain *out);

    /* The server has taken some of a body that streams; and then, all of the request. */
    void (*uploaded)(struct attempt *attempt);
    void (*sent)(struct attempt *attempt);

    /* These are as for a fetch's subscribers. After no room, `resume` will follow. */
    void (*interim)(struct attempt *attempt, const struct response *response);
    void (*head)(struct attempt *attempt, const struct response *response);
    size_t (*room)(struct attempt *attempt);
    bool (*data)(struct attempt *attempt, struct chain *bytes);

    /* The client has let go of it. */
    void (*ended)(struct attempt *attempt);
};

struct attempt {
    /* Its owner sets these, and zeroes the rest. */
    const struct attempt_ops *ops;
    struct loop *loop;
    struct arena *arena; /* for the response; its store is for the bodies */
    const struct upstream_request *request;
    struct head_limits response_limits;
    const struct upstream_policy *policy;
    struct endpoint *endpoint;
    struct local_endpoint *local; /* NULL for a connection that is neither pooled nor counted */
    nanos time_left;              /* at its start, for a client that cannot wait for `sending` */
    enum reuse reuse;
    bool body_streams;                /* so it cannot all be taken at once */
    struct affinity *affinity;        /* if set, its connection is that client's alone */
    struct pooled_connection *pinned; /* the one that the client has already, if any */
    bool half_closes; /* once the request is sent, tell the server that no more will come */

    /* How it went. */
    enum reason failure;
    const char *why;   /* the failure in words */
    bool is_blameless; /* the failure was not the server's */
    bool met_shortage; /* by a shortage that should pass: of descriptors, ports or backlog */
    bool was_declined; /* the server left it unprocessed, and may well take it next time */
    bool is_excused;   /* it says nothing of the server's health, though another may do better */
    bool is_connected, is_reused, has_half_closed;
    bool has_sent;            /* the server may have read some of the request */
    bool has_heard;           /* it has begun a response */
    struct headers *trailers; /* the response's, or NULL */

    void *state; /* the client's own */
};

/* Any of these but the last may call `ended` before it returns. */
struct client {
    void (*start)(struct attempt *attempt);

    /* `take` or `room` may have more to offer, or `half_closes` has been set. */
    void (*resume)(struct attempt *attempt);

    /* Lets go at once, and does not call `ended`. Never inside one of the attempt's callbacks. */
    void (*stop)(struct attempt *attempt);
};

extern const struct client http1_client, http2_client, libcurl_client;

/* Which is to make an attempt whose owner has set it up. */
const struct client *client_for(const struct attempt *attempt);

/* Gives `data` any bytes that `body` has, and leaves it empty. False if that fails the attempt. */
bool attempt_deliver(struct attempt *attempt, struct chain *body);

/* `error` is an errno. */
void attempt_fail_to_connect(struct attempt *attempt, int error);

static inline void attempt_fail(struct attempt *attempt, enum reason failure, const char *why)
{
    attempt->failure = failure;
    attempt->why = why;
}

/* For a failure that is not the server's. */
static inline void attempt_fail_locally(struct attempt *attempt, enum reason failure,
                                        const char *why)
{
    attempt_fail(attempt, failure, why);
    attempt->is_blameless = true;
}

static inline void attempt_fail_late(struct attempt *attempt)
{
    attempt_fail_locally(attempt, REASON_DEADLINE_UPSTREAM, "the deadline passed while connecting");
}

static inline struct slice attempt_host(const struct attempt *attempt)
{
    return attempt->request->host.len ? attempt->request->host : attempt->endpoint->authority;
}
