/* A connection of linkd's own to a server: its socket and its TLS. It knows no protocol. */
#pragma once

#include "connection_pool.h"

#include "linkd/net/tls_session.h"

/* The most that one upstream_read() takes from the socket. */
#define UPSTREAM_READ_SIZE (64 * KIB)

struct upstream_connection {
    struct pooled_connection pooled;

    /* For its user to set. It is told when the connection is established or has failed to be, and
     * then of the events that it asks for. */
    struct attempt *attempt;
    void (*ready)(struct attempt *attempt, short events);
    struct chain output;

    /* For its user to read. */
    bool is_established;
    enum { INPUT_OPEN, INPUT_ENDED, INPUT_BROKEN } input;
    bool output_is_broken;
    struct tls_session *tls; /* NULL for cleartext */
    bool tls_has_failed;
    int error; /* the first errno */

    struct watch watch;
    struct chain records;
    bool has_short_backlog, has_shut_output;
};

/* One from the pool, or a new one that has begun to connect. With neither, the attempt has failed
 * and this gives NULL. */
struct upstream_connection *upstream_connect(struct attempt *attempt,
                                             void (*ready)(struct attempt *, short));

/* Its attempt is over. The connection goes to the pool, or is closed. */
void upstream_release_connection(struct upstream_connection *connection, bool may_reuse);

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
void upstream_keep_backlog_short(struct upstream_connection *connection);

/* Why its input ended, in words. */
const char *upstream_explain(const struct upstream_connection *connection);

/* Once its input has ended: whether the server closed it before the last `len` bytes sent came. */
enum delivery { DELIVERY_POSSIBLE, DELIVERY_NOT_YET_KNOWN, DELIVERY_DISPROVED };
enum delivery upstream_delivery(const struct upstream_connection *connection, size_t len);
