/* A listener's TLS: what it will negotiate, and which certificates it shows for a name. */
#include "tls_internal.h"

#include <stdlib.h>

/* Forward secrecy and authenticated encryption only, which is also what HTTP/2 requires. */
#define TLS_1_2_CIPHERS "ECDHE+AES128+AESGCM:ECDHE+AESGCM:ECDHE+CHACHA20"
#define TLS_1_3_CIPHERS "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_len,
                           const unsigned char *offered, unsigned offered_len, void *unused)
{
    (void)ssl, (void)unused;
    static const unsigned char spoken[] = "\2h2\10http/1.1\10http/1.0";
    const int outcome = SSL_select_next_proto((unsigned char **)chosen, chosen_len, spoken,
                                              sizeof spoken - 1, offered, offered_len);
    return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static const struct offer *find_offer(const struct tls_context *context, struct slice asked)
{
    char lower[TLSEXT_MAXLEN_host_name];
    if (asked.len && asked.at[asked.len - 1] == '.')
        asked.len--;
    const struct slice name = {lower, MIN(asked.len, sizeof lower)};
    for (size_t i = 0; i < name.len; i++)
        lower[i] = ascii_lower(asked.at[i]);

    const struct offer *offer = table_get(&context->offers, name);
    const size_t dot = slice_find(name, '.');
    if (!offer && dot > 0 && dot < name.len) {
        lower[dot - 1] = '*';
        offer = table_get(&context->offers, slice_from(name, dot - 1));
    }
    return offer ? offer : context->default_offer;
}

/* OpenSSL then picks the one whose type of key suits the client. */
static int choose_certificates(SSL *ssl, void *context)
{
    const struct slice name = slice_of(SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name));
    for (const struct offer *offer = find_offer(context, name); offer; offer = offer->next)
        if (!certificate_use(offer->certificate, ssl))
            return 0;
    return 1;
}

/* The system's own policy may be stricter. */
static bool raise_min_version(SSL_CTX *ssl)
{
    return SSL_CTX_get_min_proto_version(ssl) >= TLS1_2_VERSION ||
           SSL_CTX_set_min_proto_version(ssl, TLS1_2_VERSION);
}

static bool set_policy(struct tls_context *context)
{
    SSL_CTX *ssl = context->ssl;
    SSL_CTX_set_options(ssl, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION |
                                 SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_alpn_select_cb(ssl, choose_protocol, NULL);
    SSL_CTX_set_cert_cb(ssl, choose_certificates, context);
    return raise_min_version(ssl) && SSL_CTX_set_cipher_list(ssl, TLS_1_2_CIPHERS) &&
           SSL_CTX_set_ciphersuites(ssl, TLS_1_3_CIPHERS) && tickets_enable(ssl);
}

/* Of two certificates for the same name and type of key, the earlier stays. */
static struct offer *add_to_offer(struct offer *first, const struct certificate *certificate,
                                  struct arena *arena)
{
    for (const struct offer *offer = first; offer; offer = offer->next)
        if (EVP_PKEY_get_base_id(offer->certificate->key) == EVP_PKEY_get_base_id(certificate->key))
            return first;
    struct offer *added = ARENA_NEW(arena, struct offer);
    *added = (struct offer){certificate, first};
    return added;
}

/* The default is the first certificate, with those that share its first name. */
static void make_offers(struct tls_context *context)
{
    struct arena *arena = &context->arena;
    struct slice default_name = SLICE("");
    for (size_t i = 0; i < context->certificate_count; i++) {
        const struct certificate *certificate = &context->certificates[i];
        struct slice *names;
        const size_t count = certificate_names(certificate, arena, &names);
        for (size_t n = 0; n < count; n++)
            table_put(&context->offers, names[n],
                      add_to_offer(table_get(&context->offers, names[n]), certificate, arena));
        if (i == 0 && count > 0)
            default_name = names[0];
    }
    context->default_offer = table_get(&context->offers, default_name);
    if (!context->default_offer)
        context->default_offer = add_to_offer(NULL, &context->certificates[0], arena);
}

static bool load_certificates(struct tls_context *context, const struct listener_settings *listener,
                              struct error *error)
{
    context->certificates = ARENA_ARRAY(&context->arena, struct certificate, listener->tls.count);
    context->certificate_count = listener->tls.count;
    for (size_t i = 0; i < listener->tls.count; i++) {
        const struct certificate_settings *files = &listener->tls.items[i];
        if (!certificate_load(&context->certificates[i], files->cert, files->key, context->ssl,
                              error))
            return error_locate(error, files->position);
        if (context->certificates[i].expiry < clock_wall() / SECOND)
            log_warning("%s:%u: cert: %s has expired", POSITION_ARG(files->position), files->cert);
    }
    make_offers(context);
    return !listener->client_ca ||
           clients_require_certificate(context, listener->client_ca, error) ||
           error_locate(error, listener->client_ca_position);
}

struct tls_context *tls_context_create(const struct listener_settings *listener,
                                       struct error *error)
{
    ASSERT(listener->tls.count > 0);
    struct tls_context *context = xcalloc(1, sizeof *context);
    atomic_init(&context->references, 1);
    context->ssl = SSL_CTX_new(TLS_server_method());

    bool is_ready = context->ssl && set_policy(context);
    if (is_ready)
        is_ready = load_certificates(context, listener, error);
    else
        error_set(error, "%s:%u: tls: OpenSSL is not set up to serve TLS 1.2 and 1.3",
                  POSITION_ARG(listener->tls.items[0].position));
    ERR_clear_error();
    if (is_ready)
        return context;
    tls_context_release(context);
    return NULL;
}

struct tls_context *tls_context_retain(struct tls_context *context)
{
    context->references++;
    return context;
}

void tls_context_release(struct tls_context *context)
{
    if (--context->references > 0)
        return;
    for (size_t i = 0; i < context->certificate_count; i++)
        certificate_free(&context->certificates[i]);
    SSL_CTX_free(context->ssl);
    table_free(&context->offers);
    arena_free(&context->arena);
    free(context);
}

SSL *tls_context_accept(struct tls_context *context)
{
    SSL *ssl = SSL_new(context->ssl);
    ASSERT(ssl);
    SSL_set_accept_state(ssl);
    return ssl;
}

int64_t tls_context_expiry(const struct tls_context *context, size_t index)
{
    ASSERT(index < context->certificate_count);
    return context->certificates[index].expiry;
}
