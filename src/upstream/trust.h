/* The certificate authorities that an https server's certificate must come from, and any
 * certificate that linkd shows it in turn.
 *
 * They are parsed once, ahead of any connection, so a handshake reads no file. A trust never
 * changes, and any thread may retain, use or release one. */
#pragma once

#include "linkd/base/core.h"

#include <curl/curl.h>
#include <openssl/ssl.h>

struct trust;

/* On the control thread, before libcurl is used. It takes megabytes that most set-ups never need.
 */
void libcurl_start(void);

/* Never on a client loop or a worker. `file` is PEM, or NULL for the system's authorities.
 * Files with the same content give the same trust, so a pointer tells whether it has changed. */
struct trust *trust_load(const char *file, struct error *error);

/* For `tls_verify: false`. */
struct trust *trust_anyone(void);
bool trust_verifies(const struct trust *trust);

/* Another like `base`, which also shows this certificate. An error starts with `cert:` or `key:`.
 */
struct trust *trust_with_certificate(const struct trust *base, const char *cert, const char *key,
                                     struct error *error);

/* The client's side of a connection to the server of this name or address. `resumed` may be NULL.
 */
SSL *trust_connect(const struct trust *trust, const char *name, const SSL_SESSION *resumed);

/* Both take NULL. */
struct trust *trust_retain(struct trust *trust);
void trust_release(struct trust *trust);

/* Lets go of the system's authorities, which are otherwise kept for their next user. */
void trust_forget_system(void);

/* Makes `easy` go by `trust`, which must outlive it. */
void trust_apply(const struct trust *trust, CURL *easy);
