#include "connection.h"

#include "linkd/net/socket.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* One for each loop. The text of a read may include a record that earlier reads began. */
struct read_buffers {
    char raw[UPSTREAM_READ_SIZE];
    char text[UPSTREAM_READ_SIZE + 2 * (size_t)SSL3_RT_MAX_PLAIN_LENGTH];
};

static void *read_buffers_create(struct loop *loop)
{
    (void)loop;
    return xmalloc(sizeof(struct read_buffers));
}

static struct loop_local read_buffers = {.create = read_buffers_create, .destroy = free};

static struct upstream_connection *connection_of(struct pooled_connection *pooled)
{
    return CONTAINER_OF(pooled, struct upstream_connection, pooled);
}

static bool is_tcp(const struct upstream_connection *connection)
{
    return connection->pooled.endpoint->address.storage.ss_family != AF_UNIX;
}

static void set_option(const struct upstream_connection *connection, int level, int name, int value)
{
    setsockopt(connection->watch.fd, level, name, &value, sizeof value);
}

/* Moving bytes */

static void note_error(struct upstream_connection *connection)
{
    if (!connection->error)
        connection->error = errno;
}

size_t upstream_send(struct upstream_connection *connection)
{
    struct chain *bytes = connection->tls ? &connection->records : &connection->output;
    size_t sent = 0;
    if (connection->tls && !tls_session_encrypt(connection->tls, &connection->output)) {
        connection->output_is_broken = true;
    } else if (!connection->output_is_broken && !socket_send(connection->watch.fd, bytes, &sent)) {
        note_error(connection);
        connection->output_is_broken = true;
    }
    if (connection->output_is_broken) {
        chain_clear(&connection->output);
        chain_clear(&connection->records);
    }
    return sent;
}

bool upstream_has_unsent(const struct upstream_connection *connection)
{
    return connection->output.len + connection->records.len > 0;
}

/* A reset is reported once. If a write met it first, the read finds what looks like a clean end. */
static size_t note_read(struct upstream_connection *connection, ssize_t got, size_t asked)
{
    connection->may_have_more = got == (ssize_t)asked;
    if (got < 0 && errno != EAGAIN) {
        note_error(connection);
        connection->input = INPUT_BROKEN;
    } else if (got == 0) {
        const bool was_reset = connection->error && connection->error != EPIPE;
        connection->input = was_reset ? INPUT_BROKEN : INPUT_ENDED;
    }
    return (size_t)MAX(got, 0);
}

static struct slice decrypt_records(struct upstream_connection *connection, struct slice records,
                                    struct read_buffers *buffers)
{
    size_t total = 0, len;
    enum tls_status status;
    do {
        status = tls_session_decrypt(connection->tls, &records, buffers->text + total,
                                     sizeof buffers->text - total, &len);
        total += len;
    } while (status == TLS_OPEN && len > 0);

    connection->tls_has_failed = status == TLS_FAILED;
    if (status != TLS_OPEN)
        connection->input = status == TLS_CLOSED ? INPUT_ENDED : INPUT_BROKEN;
    return (struct slice){buffers->text, total};
}

struct slice upstream_read(struct upstream_connection *connection, size_t most)
{
    struct read_buffers *buffers = loop_local(connection->watch.loop, &read_buffers);
    const ssize_t got = recv(connection->watch.fd, buffers->raw, MIN(most, UPSTREAM_READ_SIZE), 0);
    const struct slice bytes = {buffers->raw,
                                note_read(connection, got, MIN(most, UPSTREAM_READ_SIZE))};
    /* Many servers leave out close_notify, but none that has finished stops within a record. */
    if (got == 0 && connection->tls && SSL_has_pending(tls_session_ssl(connection->tls)))
        connection->input = INPUT_BROKEN;
    return connection->tls && bytes.len > 0 ? decrypt_records(connection, bytes, buffers) : bytes;
}

size_t upstream_read_into(struct upstream_connection *connection, struct chain *to, size_t most)
{
    most = MIN(most, SOCKET_RECEIVE_SIZE);
    return note_read(connection, socket_receive(connection->watch.fd, to, most), most);
}

void upstream_await(struct upstream_connection *connection, bool reads)
{
    const bool writes = upstream_has_unsent(connection);
    watch_set(&connection->watch, (short)((reads ? EV_READ : 0) | (writes ? EV_WRITE : 0)));
}

/* With no close_notify, which a server would answer by closing before it has responded. */
void upstream_shut_output(struct upstream_connection *connection)
{
    if (!connection->has_shut_output)
        shutdown(connection->watch.fd, SHUT_WR);
    connection->has_shut_output = true;
}

void upstream_limit_unsent(struct upstream_connection *connection)
{
    if (!connection->limits_unsent && is_tcp(connection))
        socket_limit_unsent(connection->watch.fd);
    connection->limits_unsent = true;
}

const char *upstream_error_text(const struct upstream_connection *connection, struct arena *arena)
{
    if (!connection->tls_has_failed)
        return connection->error ? strerror(connection->error) : "it closed the connection";
    const long verdict = SSL_get_verify_result(tls_session_ssl(connection->tls));
    if (verdict == X509_V_OK || !trust_verifies(connection->pooled.endpoint->trust))
        return arena_printf(arena, "TLS failed: %s", tls_session_failure(connection->tls)).at;
    return arena_printf(arena, "its certificate is not trusted: %s",
                        X509_verify_cert_error_string(verdict))
        .at;
}

/* A FIN acknowledges all that came before it. So if the bytes are still unacknowledged, they came
 * after the server's close, and a reset for them shows that it was no mere half-close. A reset with
 * no FIN proves nothing: a server may abort after reading. */
enum receipt upstream_receipt(const struct upstream_connection *connection, size_t len)
{
    struct tcp_info info;
    socklen_t size = sizeof info;
    int unacknowledged;
    const int fd = connection->watch.fd;
    if (connection->input != INPUT_ENDED || !is_tcp(connection) ||
        getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 ||
        ioctl(fd, SIOCOUTQ, &unacknowledged) != 0 || (size_t)unacknowledged < len)
        return RECEIPT_POSSIBLE;
    if (info.tcpi_state != TCP_CLOSE)
        return RECEIPT_NOT_YET_KNOWN;

    /* A reset that follows a FIN is reported as EPIPE, and any other as ECONNRESET. */
    int error = connection->error;
    size = sizeof error;
    if (!error)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size);
    return error == EPIPE ? RECEIPT_DISPROVED : RECEIPT_POSSIBLE;
}

/* Connecting */

void upstream_fail_attempt(const struct upstream_connection *connection, struct attempt *attempt)
{
    if (connection->is_accepted)
        attempt_fail(attempt, REASON_UPSTREAM_TLS, upstream_error_text(connection, attempt->arena));
    else
        attempt_fail_to_connect(attempt, connection->error);
}

static void run_handshake(struct upstream_connection *connection, short events)
{
    if (events & EV_READ)
        connection->early_input = upstream_read(connection, UPSTREAM_READ_SIZE);
    upstream_send(connection);
    if (connection->input != INPUT_OPEN)
        connection->has_failed = true;
    else if (tls_session_is_established(connection->tls))
        connection->is_established = true;
    else
        upstream_await(connection, true);
}

static void finish_connecting(struct upstream_connection *connection)
{
    socklen_t size = sizeof connection->error;
    getsockopt(connection->watch.fd, SOL_SOCKET, SO_ERROR, &connection->error, &size);
    /* These two come of a server that accepted and then closed, perhaps after a response. */
    connection->is_accepted =
        !connection->error || connection->error == ECONNRESET || connection->error == EPIPE;
    if (!connection->is_accepted) {
        connection->has_failed = true;
    } else if (connection->tls) {
        tls_session_connect(connection->tls);
        run_handshake(connection, 0);
    } else {
        connection->is_established = true;
    }
}

static void on_socket(struct watch *watch, short events)
{
    struct upstream_connection *connection = CONTAINER_OF(watch, struct upstream_connection, watch);
    if (!connection->user) {
        pooled_note_closing(&connection->pooled);
        pooled_close(&connection->pooled);
        return;
    }
    if (!connection->is_accepted)
        finish_connecting(connection);
    else if (!connection->is_established)
        run_handshake(connection, events);
    if (connection->is_established || connection->has_failed)
        connection->ready(connection->user, events);
}

static void set_tcp_options(const struct upstream_connection *connection, nanos keepalive)
{
    set_option(connection, IPPROTO_TCP, TCP_NODELAY, 1);
    if (keepalive == NEVER)
        return;
    set_option(connection, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(connection, IPPROTO_TCP, TCP_KEEPIDLE, (int)(keepalive / SECOND));
    set_option(connection, IPPROTO_TCP, TCP_KEEPINTVL, (int)(keepalive / SECOND));
}

/* A connection's life */

static void watch_on(struct upstream_connection *connection, struct loop *loop, int fd)
{
    watch_init(&connection->watch, loop, fd, "speaking to an upstream", on_socket);
}

static void prepare_tls(struct upstream_connection *connection, const struct attempt *attempt,
                        enum upstream_protocol protocol)
{
    static const unsigned char h2[] = "\2h2";
    const struct endpoint *endpoint = attempt->endpoint;
    SSL *ssl = trust_connect(endpoint->trust, endpoint->tls_name,
                             attempt->local ? attempt->local->tls_session : NULL);
    if (protocol == UPSTREAM_HTTP2)
        SSL_set_alpn_protos(ssl, h2, sizeof h2 - 1);
    connection->tls = tls_session_create(ssl, &connection->records);
}

bool upstream_open(struct upstream_connection *connection, struct attempt *attempt,
                   const struct pooled_ops *ops, enum upstream_protocol protocol)
{
    const int fd = socket_connect(&attempt->endpoint->address);
    if (fd < 0) {
        attempt_fail_to_connect(attempt, errno);
        return false;
    }
    pooled_init(&connection->pooled, ops, attempt);
    watch_on(connection, attempt->loop, fd);
    watch_set(&connection->watch, EV_WRITE);
    if (is_tcp(connection))
        set_tcp_options(connection, attempt->policy->tcp_keepalive);
    if (attempt->endpoint->trust)
        prepare_tls(connection, attempt, protocol);
    return true;
}

void upstream_close(struct upstream_connection *connection, bool is_clean)
{
    if (connection->tls) {
        if (is_clean) {
            tls_session_close(connection->tls);
            upstream_send(connection);
        }
        tls_session_destroy(connection->tls);
    }
    chain_clear(&connection->output);
    chain_clear(&connection->records);
    watch_set(&connection->watch, 0);
    close(connection->watch.fd);
}

void upstream_save_tls_session(const struct upstream_connection *connection,
                               struct local_endpoint *local)
{
    if (!connection->tls || !local)
        return;
    const SSL_SESSION *session = SSL_get0_session(tls_session_ssl(connection->tls));
    SSL_SESSION_free(local->tls_session);
    local->tls_session =
        session && SSL_SESSION_is_resumable(session) ? SSL_SESSION_dup(session) : NULL;
}

/* One attempt at a time */

static bool is_clean(struct pooled_connection *pooled)
{
    const struct upstream_connection *connection = connection_of(pooled);
    return (!connection->may_have_more && watch_was_just_quiet(&connection->watch)) ||
           socket_is_quiet(connection->watch.fd);
}

static void close_connection(struct pooled_connection *pooled)
{
    struct upstream_connection *connection = connection_of(pooled);
    upstream_close(connection, !connection->user);
    free(connection);
}

static const struct pooled_ops pooled_ops = {.is_clean = is_clean, .close = close_connection};

static struct upstream_connection *open_connection(struct attempt *attempt)
{
    struct upstream_connection *connection = xcalloc(1, sizeof *connection);
    if (!upstream_open(connection, attempt, &pooled_ops, UPSTREAM_HTTP1)) {
        free(connection);
        return NULL;
    }
    attempt->ops->connecting(attempt);
    return connection;
}

struct upstream_connection *upstream_connect(struct attempt *attempt)
{
    struct pooled_connection *idle = connection_pool_take(attempt, &pooled_ops);
    struct upstream_connection *connection = idle ? connection_of(idle) : open_connection(attempt);
    if (!connection)
        return NULL;
    if (!connection->watch.events) /* it was pinned */
        watch_on(connection, attempt->loop, connection->watch.fd);
    connection->output.store = connection->records.store = attempt->arena->store;
    return connection;
}

static bool is_at_rest(const struct upstream_connection *connection)
{
    return connection->input == INPUT_OPEN && !connection->output_is_broken &&
           !connection->has_shut_output && !upstream_has_unsent(connection) &&
           !(connection->tls && SSL_has_pending(tls_session_ssl(connection->tls)));
}

void upstream_release_connection(struct upstream_connection *connection,
                                 const struct attempt *attempt, bool may_reuse)
{
    if (!attempt->is_reused && attempt->has_heard)
        upstream_save_tls_session(connection, attempt->local);
    if (!may_reuse || !is_at_rest(connection)) {
        pooled_close(&connection->pooled);
        return;
    }
    connection->user = NULL;
    connection->output.store = connection->records.store = NULL;
    upstream_await(connection, !attempt->affinity);
    connection_pool_put(attempt, &connection->pooled);
}
