/* A connection's bytes, to and from its socket and through TLS. ALPN, or else the first of
 * them, chooses the protocol. A failure here only marks the connection as ending. */
#include "internal.h"

#include "linkd/base/log.h"
#include "linkd/net/certificate.h"
#include "linkd/net/socket.h"
#include "linkd/net/tls_session.h"

#include <errno.h>
#include <linux/sockios.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/ioctl.h>

#define TLS_HANDSHAKE_RECORD 0x16

/* Enough of HTTP/2's preface to tell it from any request in HTTP/1. */
static const struct slice http2_preface = SLICE_INIT("PRI ");

static void note_gone(struct connection *connection)
{
    connection_end(connection, ENDING_RESET, REASON_CLIENT_CLOSED);
}

static void note_end_of_input(struct connection *connection)
{
    connection->peer_has_ended = connection->input_has_ended = true;
}

/* The protocol that ALPN chose, or NULL if it chose none. */
static const struct session_ops *negotiated_session(const struct connection *connection)
{
    const unsigned char *name = NULL;
    unsigned len = 0;
    if (connection->tls)
        SSL_get0_alpn_selected(tls_session_ssl(connection->tls), &name, &len);
    if (len == 0)
        return NULL;
    const bool is_http2 = slice_equal((struct slice){(const char *)name, len}, SLICE("h2"));
    return is_http2 ? &http2_session : &http1_session;
}

/* The protocol that the first bytes show, or NULL while all that came is a part of the preface. */
static const struct session_ops *detected_session(const struct connection *connection,
                                                  struct slice text)
{
    const struct slice missing = slice_from(http2_preface, connection->preface_len);
    if (text.len < missing.len && slice_starts_with(missing, text))
        return NULL;
    const bool is_http2 = slice_starts_with(text, missing) && !connection->lacks_tls;
    return is_http2 ? &http2_session : &http1_session;
}

/* Returns whether there is now a session. */
static bool choose_session(struct connection *connection, struct slice text)
{
    if (connection->tls && tls_is_challenge(tls_session_ssl(connection->tls))) {
        connection_end(connection, ENDING_CLOSE, REASON_CLIENT_CLOSED);
        return false;
    }
    connection->ops = negotiated_session(connection);
    if (!connection->ops)
        connection->ops = detected_session(connection, text);
    if (!connection->ops) {
        connection->preface_len += (uint8_t)text.len;
        return false;
    }
    if (connection->authorities && connection->tls)
        connection->peer.identity =
            certificate_holder(SSL_get0_peer_certificate(tls_session_ssl(connection->tls)));
    connection->session = connection->ops->create(connection);
    if (connection->preface_len > 0)
        connection->ops->receive(connection->session,
                                 slice_upto(http2_preface, connection->preface_len));
    return true;
}

static void deliver(struct connection *connection, struct slice text)
{
    if (!connection->ending && (connection->session || choose_session(connection, text)))
        connection->ops->receive(connection->session, text);
}

static void end_handshake(struct connection *connection)
{
    tls_context_release(connection->tls_context);
    connection->tls_context = NULL;
}

static void decrypt_records(struct connection *connection, struct slice records)
{
    struct server *server = connection->server;
    const bool was_established = tls_session_is_established(connection->tls);
    enum tls_status status;
    size_t len;
    do {
        len = 0;
        status = tls_session_decrypt(connection->tls, &records, server->text_buffer,
                                     sizeof server->text_buffer, &len);
        if (len > 0)
            deliver(connection, (struct slice){server->text_buffer, len});
    } while (status == TLS_OPEN && len > 0);

    if (status == TLS_CLOSED)
        note_end_of_input(connection);
    if (status == TLS_FAILED) {
        log_limited(LEVEL_DEBUG, "TLS with a client failed: %s",
                    tls_session_failure(connection->tls));
        server->counters.tls_failures++;
        chain_clear(&connection->output); /* only the alert is left to send */
        connection->sent_close_notify = true;
        connection_end(connection, ENDING_CLOSE, REASON_CLIENT_CLOSED);
    } else if (!was_established && tls_session_is_established(connection->tls)) {
        server->counters.tls_handshakes++;
        end_handshake(connection);
        if (!connection->session)
            connection->due =
                connection_idle_due(connection, loop_now(), connection->limits->head_timeout);
    }
}

static void choose_tls(struct connection *connection, char first_byte)
{
    connection->peer.is_tls = first_byte == TLS_HANDSHAKE_RECORD;
    connection->lacks_tls = !connection->peer.is_tls;
    if (connection->peer.is_tls)
        connection->tls =
            tls_session_create(tls_context_accept(connection->tls_context), &connection->records);
    else
        end_handshake(connection);
}

/* One read, into a buffer that the next read reuses. */
static struct slice read_socket(struct connection *connection, size_t most, int flags)
{
    char *buffer = connection->server->read_buffer;
    const ssize_t got = recv(connection->watch.fd, buffer, most, flags);
    if (got == 0)
        note_end_of_input(connection);
    else if (got < 0 && errno != EAGAIN)
        note_gone(connection);
    return (struct slice){buffer, (size_t)MAX(got, 0)};
}

/* A Unix socket has no SO_LINGER, and resets its peer only if it is closed with input unread. So
 * the last byte of a request that may need a reset is read, but left in the socket. */
static void take_peeked(struct connection *connection, size_t len)
{
    connection->keeps_a_byte = connection->may_need_reset && connection->has_whole_request;
    if (len > connection->keeps_a_byte)
        read_socket(connection, len - connection->keeps_a_byte, 0);
}

void wire_release_kept_byte(struct connection *connection)
{
    if (connection->keeps_a_byte)
        read_socket(connection, 1, 0);
    connection->keeps_a_byte = false;
}

static void take_bytes(struct connection *connection, struct slice bytes)
{
    if (connection->proxy_header)
        proxy_protocol_receive(connection, &bytes);
    if (bytes.len == 0)
        return;
    if (connection->tls_context && !connection->tls)
        choose_tls(connection, bytes.at[0]);
    if (connection->tls)
        decrypt_records(connection, bytes);
    else
        deliver(connection, bytes);
}

void wire_receive(struct connection *connection)
{
    const bool peeks = connection->peer.is_unix && connection->may_need_reset;
    /* Whatever is read must be kept, so this is how far each client can overdraw the budget. */
    const size_t most = block_store_share(connection->loop_context->store);
    const struct slice bytes = read_socket(connection, MIN(most, READ_SIZE), peeks ? MSG_PEEK : 0);
    if (bytes.len == 0)
        return;
    take_bytes(connection, bytes);
    if (peeks)
        take_peeked(connection, bytes.len);
}

void wire_discard(struct connection *connection)
{
    read_socket(connection, READ_SIZE, 0);
}

static bool encrypt_records(struct connection *connection)
{
    if (connection->output.len > 0 && !tls_session_encrypt(connection->tls, &connection->output))
        return false;
    if (connection->ending && !connection->sent_close_notify) {
        connection->sent_close_notify = true;
        tls_session_close(connection->tls);
    }
    return true;
}

/* What the kernel has taken, and the peer has yet to acknowledge. */
size_t wire_unacknowledged(const struct connection *connection)
{
    int queued = 0;
    ioctl(connection->watch.fd, SIOCOUTQ, &queued);
    return (size_t)queued;
}

/* The kernel makes room only in large steps, so what it takes says little of a slow reader. */
void wire_count_progress(struct connection *connection)
{
    const size_t before = connection->unacknowledged;
    connection->unacknowledged = wire_unacknowledged(connection);
    const size_t acknowledged = before - MIN(connection->unacknowledged, before);
    pace_count(&connection->send_pace, acknowledged, connection->limits, loop_now());
}

void wire_send(struct connection *connection, bool close_follows)
{
    if (connection->tls && !encrypt_records(connection)) {
        note_gone(connection);
        return;
    }
    struct chain *bytes = connection->tls ? &connection->records : &connection->output;
    size_t total = 0;
    if (!(close_follows ? socket_send_last : socket_send)(connection->watch.fd, bytes, &total))
        note_gone(connection);

    if (bytes->len == 0) {
        connection->send_pace = (struct pace){0};
    } else if (total > 0 || !connection->send_pace.waiting_since) {
        connection->unacknowledged += total;
        wire_count_progress(connection);
        pace_set_waiting(&connection->send_pace, true, loop_now());
    }
}

void wire_check_peer(struct connection *connection)
{
    struct pollfd socket = {.fd = connection->watch.fd, .events = POLLRDHUP};
    if (poll(&socket, 1, 0) <= 0)
        return;
    if (socket.revents & (POLLERR | POLLHUP))
        note_gone(connection);
    connection->peer_has_ended = true;
}

size_t wire_unsent(const struct connection *connection)
{
    return connection->output.len + connection->records.len;
}

bool wire_has_unread(const struct connection *connection)
{
    int unread = 0;
    return ioctl(connection->watch.fd, FIONREAD, &unread) == 0 && unread > 0;
}

bool wire_is_in_handshake(const struct connection *connection)
{
    return connection->tls_context != NULL;
}
