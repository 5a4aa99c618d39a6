/* A client's connection: its socket, its TLS, and the session that speaks HTTP/1 or HTTP/2 on it.
 * Only the loop that accepted it touches it.
 *
 * The connection calls the session, and the session answers by setting members and appending to
 * `output`. The connection acts on them after each call, so nothing is freed under a session. */
#pragma once

#include "pace.h"

#include "linkd/exchange/client.h"
#include "linkd/server/server.h"

/* The longest that a connection or a stream lingers, dropping what its client still sends. */
#define LINGER_LIMIT (30 * SECOND)

struct connection;

struct session_ops {
    void *(*create)(struct connection *connection);

    /* Takes all of `bytes`, which last only for the call. They may come in several calls after
     * `wants_input` is cleared, up to one read's worth. */
    void (*receive)(void *session, struct slice bytes);

    /* Does all that can be done now, and brings the session's members of the connection up to
     * date. It runs after anything has happened, and again each time `output` has all been sent.
     * It adds body bytes only while connection_has_room(). */
    void (*advance)(void *session);

    /* `due` has come. */
    void (*time_out)(void *session);

    /* Fails every exchange with `reason`. One `advance` and one write follow. */
    void (*abandon)(void *session, enum reason reason);

    /* Releases its exchanges with `reason`, and frees itself. */
    void (*destroy)(void *session, enum reason reason);
};

extern const struct session_ops http1_session, http2_session;

/* In the order in which they override each other. */
enum ending {
    ENDING_NONE,
    ENDING_CLOSE,  /* send `output`, then close */
    ENDING_LINGER, /* the client may still be sending: discard that first, or it would be reset */
    ENDING_RESET,  /* at once, and so that what was sent cannot look whole */
};

struct connection {
    /* For the session to read. */
    struct server *server;
    struct loop_context *loop_context;
    const struct limit_settings *limits; /* a reload changes them in place */
    struct peer peer;
    bool is_draining;    /* finish the requests in hand, then end */
    bool is_distrusted;  /* and take no other, not even one that is on its way */
    bool peer_has_ended; /* it will send no more, though some may be unread */
    bool input_has_ended;
    bool lacks_tls; /* it spoke plain HTTP to a TLS port */

    /* For the session to set. */
    struct chain output;
    bool wants_input;
    bool may_need_reset;    /* a response may be one that only the close ends; true until known */
    bool has_whole_request; /* and no more input is needed until its response is out */
    nanos due;              /* or NEVER, as for the next two */
    nanos evictable_since;  /* it has had no request in hand, so it may be closed to make room */
    nanos stalled_since;    /* when it began to wait on a client's head or body */
    nanos blocked_since;    /* when it began to wait for the client to open a window */

    /* The rest is the connection's own. */
    const struct session_ops *ops;
    void *session;
    struct tls_context *tls_context; /* until the handshake is done */
    struct tls_session *tls;
    struct proxy_header *proxy_header; /* until it is whole */
    int listener_fd;                   /* -1 once that listener is gone */
    uint32_t authorities;              /* that its certificate had to come from */
    struct affinity *affinity;
    struct chain records;
    struct watch watch;
    struct timer timer;
    struct mail rerun;
    struct link in_all, in_evictable, in_handshakes;
    struct pace send_pace;
    size_t unacknowledged; /* when that was last counted, and all that was sent since */
    nanos listed_since;    /* `evictable_since`, as it was on joining that list */
    nanos linger_until;
    enum ending ending;
    enum reason end_reason;
    uint8_t preface_len;
    bool resets_on_close, keeps_a_byte, sent_close_notify;
};

/* `reason` is what the session's `destroy` will be given. */
void connection_end(struct connection *connection, enum ending ending, enum reason reason);

/* For a body that only the close will end: if linkd exits or dies first, the client is reset. */
void connection_reset_on_exit(struct connection *connection);

/* For streams that share it: whatever the kernel holds of one, the others must wait behind. */
void connection_limit_unsent(struct connection *connection);

/* When to give up waiting for a request: after `timeout`, or sooner in a drain. */
nanos connection_idle_due(const struct connection *connection, nanos since, nanos timeout);

bool connection_has_room(const struct connection *connection);

/* Whether some of a response has yet to reach the client. Were the socket closed, anything that the
 * client then sent would reset it, and that part would be lost. */
bool connection_is_delivering(const struct connection *connection);

/* Whether the socket would not take all that there was to send. */
static inline bool connection_is_behind(const struct connection *connection)
{
    return connection->send_pace.waiting_since != 0;
}

/* From outside the session's own callbacks, such as an exchange's `notify`: advances the session
 * and sends what it can. The connection and the session may be freed. */
void connection_run(struct connection *connection);

/* From anywhere: the same, once the loop has seen to its other mail, so that one write serves many
 * answers. */
void connection_run_soon(struct connection *connection);
