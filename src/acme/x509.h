/* The keys, requests and certificates that ACME has linkd make or read. */
#pragma once

#include "linkd/net/certificate.h"

/* Makes a new key, in PEM, and a request for a certificate with it, in base64url. */
void x509_make_request(const char *host, struct arena *arena, struct slice *key,
                       struct slice *request);

/* What answers TLS-ALPN-01 (RFC 8737). */
struct certificate *x509_make_alpn_certificate(const char *host, struct slice key_authorization);

/* From one file with a key and a chain, which must be for `host`. NULL if it is not. */
struct certificate *x509_load(const char *path, const char *host, struct error *error);

/* NULL is allowed. */
void x509_destroy(const struct certificate *certificate);

/* As RFC 9773 names it. */
struct slice x509_id(const struct certificate *certificate, struct arena *arena);

/* When it became valid, in seconds since the epoch. */
double x509_start(const struct certificate *certificate);
