/* Certificates, with their chains and keys, as linkd shows them to clients and to upstreams. */
#pragma once

#include "linkd/base/arena.h"

#include <openssl/ssl.h>

struct certificate {
    X509 *leaf;
    STACK_OF(X509) *chain;
    EVP_PKEY *key;
    int64_t expiry;
};

/* All that a PEM file holds, of which there must be one. The caller frees them. */
STACK_OF(X509) *certificates_read(const char *path, struct error *error);

/* Reads a zeroed one from PEM files, and checks that `ssl` can use it. An error starts with `cert:`
 * or `key:`. One that failed to load must still be freed. */
bool certificate_load(struct certificate *certificate, const char *cert, const char *key,
                      SSL_CTX *ssl, struct error *error);
void certificate_free(struct certificate *certificate);
bool certificate_use(const struct certificate *certificate, SSL *ssl);

/* The host names that it is for, in lower case. Returns how many. */
size_t certificate_names(const struct certificate *certificate, struct arena *arena,
                         struct slice **names);

/* Adds the fingerprint of each to a digest. */
void certificates_digest(const STACK_OF(X509) *certificates, EVP_MD_CTX *digest);

/* Whose it is, as text that is fit for a header. The caller frees it. */
char *certificate_holder(const X509 *certificate);
