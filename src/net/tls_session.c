/* OpenSSL reads and writes through a BIO that is only a view of the connection's own buffers. */
#include "linkd/net/tls_session.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdlib.h>

#define RECORD_SIZE ((size_t)SSL3_RT_MAX_PLAIN_LENGTH)

/* A run of text this long is worth a record of its own, which saves copying it. */
#define LONG_RUN (12 * KIB)

struct tls_session {
    SSL *ssl;
    bool is_established;
    const char *failure;
    struct chain *wire;
    struct slice unread; /* during tls_session_decrypt() */
};

static BIO_METHOD *view_method;

static int view_read(BIO *view, char *to, size_t most, size_t *len)
{
    struct tls_session *session = BIO_get_data(view);
    BIO_clear_retry_flags(view);
    *len = MIN(most, session->unread.len);
    if (*len == 0) {
        BIO_set_retry_read(view);
        return 0;
    }
    memcpy(to, session->unread.at, *len);
    session->unread = slice_from(session->unread, *len);
    return 1;
}

static int view_write(BIO *view, const char *bytes, size_t len, size_t *written)
{
    const struct tls_session *session = BIO_get_data(view);
    chain_append(session->wire, (struct slice){bytes, len});
    *written = len;
    return 1;
}

static long view_control(BIO *view, int command, long number, void *pointer)
{
    (void)view, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static void make_view_method(void)
{
    view_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "linkd connection");
    ASSERT(view_method);
    BIO_meth_set_read_ex(view_method, view_read);
    BIO_meth_set_write_ex(view_method, view_write);
    BIO_meth_set_ctrl(view_method, view_control);
}

struct tls_session *tls_session_create(SSL *ssl, struct chain *wire)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_view_method);

    struct tls_session *session = xmalloc(sizeof *session);
    *session = (struct tls_session){.ssl = ssl, .wire = wire};
    BIO *view = BIO_new(view_method);
    ASSERT(session->ssl && view);
    BIO_set_data(view, session);
    BIO_set_init(view, 1);
    SSL_set_bio(session->ssl, view, view);
    return session;
}

void tls_session_destroy(struct tls_session *session)
{
    SSL_free(session->ssl);
    free(session);
}

bool tls_session_is_established(const struct tls_session *session)
{
    return session->is_established;
}

SSL *tls_session_ssl(const struct tls_session *session)
{
    return session->ssl;
}

const char *tls_session_failure(const struct tls_session *session)
{
    return session->failure ? session->failure : "no reason given";
}

void tls_session_connect(struct tls_session *session)
{
    SSL_do_handshake(session->ssl);
    ERR_clear_error();
}

static enum tls_status status_after_no_text(struct tls_session *session)
{
    const int error = SSL_get_error(session->ssl, 0);
    if (error == SSL_ERROR_WANT_READ)
        return TLS_OPEN;
    if (error == SSL_ERROR_ZERO_RETURN)
        return TLS_CLOSED;
    session->failure = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return TLS_FAILED;
}

enum tls_status tls_session_decrypt(struct tls_session *session, struct slice *records, char *to,
                                    size_t most, size_t *len)
{
    *len = 0;
    if (records->len == 0 && SSL_pending(session->ssl) == 0)
        return TLS_OPEN;

    /* What another user of OpenSSL has left on this thread would be taken for this session's. */
    if (ERR_peek_error())
        ERR_clear_error();
    session->unread = *records;
    const bool has_text = SSL_read_ex(session->ssl, to, most, len);
    const enum tls_status status = has_text ? TLS_OPEN : status_after_no_text(session);
    *records = session->unread;
    session->unread = SLICE("");

    session->is_established = session->is_established || SSL_is_init_finished(session->ssl);
    return status;
}

bool tls_session_encrypt(struct tls_session *session, struct chain *text)
{
    char gathered[RECORD_SIZE];
    while (text->len > 0) {
        struct slice run = slice_upto(chain_peek(text), RECORD_SIZE);
        if (run.len < MIN(text->len, LONG_RUN))
            run = (struct slice){gathered, chain_copy(text, 0, gathered, sizeof gathered)};
        size_t written;
        if (!SSL_write_ex(session->ssl, run.at, run.len, &written)) {
            ERR_clear_error();
            return false;
        }
        chain_drop(text, written);
    }
    return true;
}

void tls_session_close(struct tls_session *session)
{
    if (tls_session_is_established(session) && SSL_shutdown(session->ssl) < 0)
        ERR_clear_error();
}
