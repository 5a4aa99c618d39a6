/* The certificates and TLS settings of one listener. */
#pragma once

#include "linkd/config/settings.h"

struct ssl_st;
struct tls_context;

/* Reads the files, so never on a loop. An error starts `FILE:LINE:` and names the file at fault. */
struct tls_context *tls_context_create(const struct config *config,
                                       const struct listener_settings *listener,
                                       struct error *error);

/* It is counted, since handshakes under way outlive a reload. Any thread may call these. */
struct tls_context *tls_context_retain(struct tls_context *context);
void tls_context_release(struct tls_context *context);

/* The server's side of a new connection. The context must outlast its handshake. */
struct ssl_st *tls_context_accept(struct tls_context *context);

/* Tells one `client_ca` from another. It is 0 without one, and for a NULL context. */
uint32_t tls_context_authorities(const struct tls_context *context);

/* The hosts whose certificates it expects from managed.h. There are none for a NULL context. */
struct strings tls_context_managed_hosts(const struct tls_context *context);

/* Whether the handshake was an authority's TLS-ALPN-01, which must carry no request. */
bool tls_is_challenge(const struct ssl_st *ssl);

/* When the certificate at `index` of the listener's `tls` expires, in seconds since the epoch. */
int64_t tls_context_expiry(const struct tls_context *context, size_t index);
