/* TLS for one connection, as a filter that does no I/O: the connection moves the records. */
#pragma once

#include "linkd/base/chain.h"

#include <openssl/types.h>

struct tls_session;

enum tls_status { TLS_OPEN, TLS_CLOSED, TLS_FAILED };

/* Takes `ssl`, which is set to accept or to connect. All that it has to send, the handshake and
 * alerts too, it appends to `wire`. */
struct tls_session *tls_session_create(SSL *ssl, struct chain *wire);
void tls_session_destroy(struct tls_session *session);

SSL *tls_session_ssl(const struct tls_session *session);
bool tls_session_is_established(const struct tls_session *session);

/* Why it failed, as a static string. */
const char *tls_session_failure(const struct tls_session *session);

/* For the side that connects, which speaks first. */
void tls_session_connect(struct tls_session *session);

/* Takes records off `records`, carrying the handshake on as needed, and puts up to `most` bytes
 * of their text in `to`. Call it until it gives none, by when it has taken all the records. */
enum tls_status tls_session_decrypt(struct tls_session *session, struct slice *records, char *to,
                                    size_t most, size_t *len);

/* Turns all of `text` into records, as few as it can. False if the session has failed. */
bool tls_session_encrypt(struct tls_session *session, struct chain *text);

/* Says close_notify. */
void tls_session_close(struct tls_session *session);
