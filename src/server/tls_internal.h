/* What the parts of TLS share. A context never changes once made, so any loop may use it. */
#pragma once

#include "linkd/base/table.h"
#include "linkd/net/certificate.h"
#include "linkd/server/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdatomic.h>

/* The certificates for one name, at most one for each type of key. */
struct offer {
    const struct certificate *certificate;
    struct offer *next;
};

struct tls_context {
    atomic_uint references;
    SSL_CTX *ssl;
    struct arena arena;
    struct certificate *certificates;
    size_t certificate_count;
    struct table offers; /* by name, in lower case, such as `example.com` or `*.example.com` */
    struct offer *default_offer;  /* NULL if there are no files */
    struct strings managed_hosts; /* for `auto`; the table has the same */
    struct table managed;
    uint32_t authorities;
};

/* tls.c. The files that are for `name`, which is in lower case, or NULL. */
const struct offer *context_find_offer(const struct tls_context *context, struct slice name);

/* tls_managed.c. The first comes after the files have been loaded. */
bool managed_find_hosts(struct tls_context *context, const struct config *config,
                        const struct listener_settings *listener, struct error *error);
bool managed_show(struct slice host, bool is_challenge, SSL *ssl);

/* tls_clients.c */
bool clients_require_certificate(struct tls_context *context, const char *client_ca,
                                 struct error *error);

/* tls_tickets.c */

/* A key seals tickets for one lifetime, and opens them for one more. */
#define TICKET_LIFETIME (2 * HOUR)

struct ticket_key {
    unsigned char name[16], cipher[32], mac[32];
    nanos seals_until; /* 0 if there is no key */
};

/* Any thread. Copies the key called `name`, or the newest if that is NULL. */
bool ticket_key_find(const unsigned char *name, nanos now, struct ticket_key *key);

bool tickets_enable(SSL_CTX *ssl);
