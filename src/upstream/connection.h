/* A connection of linkd's own to a server: its socket and its TLS. It knows no protocol. */
#pragma once

#include "connection_pool.h"

#include "linkd/net/tls_session.h"

/* The most that one upstream_read() takes from the socket. */
#define UPSTREAM_READ_SIZE (64 * KIB)

struct upstream_connection {
    struct pooled_connection pooled;

    /* For its user to set. It is told when the connection is established or has failed to be, and
     * then of the events that it asks for. One with no user is idle, and any event closes it. */
    void *user;
    void (*ready)(void *user, short events);
    struct chain output;

    /* For its user to read. */
    bool is_established, has_failed; /* to be established */
    struct slice early_input; /* what came with the handshake's end, for that `ready` alone */
    enum { INPUT_OPEN, INPUT_ENDED, INPUT_BROKEN } input;
    bool output_is_broken;
    struct tls_session *tls; /* NULL for cleartext */
    bool tls_has_failed;
    int error; /* the first errno */

    struct watch watch;
    struct chain records;
    bool is_accepted, limits_unsent, has_shut_output;
    bool may_have_more; /* than its last read could take */
};

/* Begins to connect a zeroed one to the attempt's endpoint. If it cannot, the attempt has failed.
 */
bool upstream_open(struct upstream_connection *connection, struct attempt *attempt,
                   const struct pooled_ops *ops, enum upstream_protocol protocol);

/* For the `close` of those `ops`. A close_notify would vouch for a request that was cut short. */
void upstream_close(struct upstream_connection *connection, bool is_clean);

/* For a connection that carries one attempt at a time: one from the pool, or a new one. With
 * neither, the attempt has failed and this gives NULL. */
struct upstream_connection *upstream_connect(struct attempt *attempt);

/* Its attempt is over. The connection goes to the pool, or is closed. */
void upstream_release_connection(struct upstream_connection *connection,
                                 const struct attempt *attempt, bool may_reuse);

/* Gives an attempt the failure of a connection that `has_failed`. */
void upstream_fail_attempt(const struct upstream_connection *connection, struct attempt *attempt);

/* Once the server has spoken, by when a TLS 1.3 ticket is in. `local` may be NULL. */
void upstream_save_tls_session(const struct upstream_connection *connection,
                               struct local_endpoint *local);

/* Sends what the socket takes of `output`, and returns how many bytes that was. */
size_t upstream_send(struct upstream_connection *connection);
bool upstream_has_unsent(const struct upstream_connection *connection);

/* One read of at most about `most` bytes, which last until the loop's next. */
struct slice upstream_read(struct upstream_connection *connection, size_t most);

/* The same for cleartext, without a copy. Returns how many bytes came. */
size_t upstream_read_into(struct upstream_connection *connection, struct chain *to, size_t most);

/* Asks for EV_READ or not, and for EV_WRITE while anything is unsent. */
void upstream_await(struct upstream_connection *connection, bool reads);

void upstream_shut_output(struct upstream_connection *connection);

/* Megabytes in the kernel's send buffer would hide that a server is still reading an upload. */
void upstream_limit_unsent(struct upstream_connection *connection);

/* Why its input ended, in words. */
const char *upstream_error_text(const struct upstream_connection *connection, struct arena *arena);

/* Once its input has ended: whether the server closed it before the last `len` bytes sent came. */
enum receipt { RECEIPT_POSSIBLE, RECEIPT_NOT_YET_KNOWN, RECEIPT_DISPROVED };
enum receipt upstream_receipt(const struct upstream_connection *connection, size_t len);
