/* A listener's TLS: what it will negotiate, and which certificates it shows for a name. */
#include "tls_internal.h"

#include <stdlib.h>

/* Forward secrecy and authenticated encryption only, which is also what HTTP/2 requires. */
#define TLS_1_2_CIPHERS "ECDHE+AES128+AESGCM:ECDHE+AESGCM:ECDHE+CHACHA20"
#define TLS_1_3_CIPHERS "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"

/* An authority offers this protocol alone (RFC 8737). The first byte is its length. */
static const struct slice challenge_offer = SLICE_INIT("\12acme-tls/1");

static bool offers_challenge(const struct tls_context *context, const unsigned char *offered,
                             size_t len)
{
    return context->managed_hosts.count > 0 &&
           slice_equal((struct slice){(const char *)offered, len}, challenge_offer);
}

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_len,
                           const unsigned char *offered, unsigned offered_len, void *context)
{
    (void)ssl;
    const struct slice spoken = offers_challenge(context, offered, offered_len)
                                    ? challenge_offer
                                    : SLICE("\2h2\10http/1.1\10http/1.0");
    const int outcome = SSL_select_next_proto((unsigned char **)chosen, chosen_len,
                                              (const unsigned char *)spoken.at,
                                              (unsigned)spoken.len, offered, offered_len);
    return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* The protocol that was chosen would not tell, as a second hello may offer another. */
bool tls_is_challenge(const SSL *ssl)
{
    return SSL_get_app_data(ssl) != NULL;
}

struct server_name {
    char text[TLSEXT_MAXLEN_host_name];
};

/* In lower case, without a final dot. */
static struct slice name_asked_for(const SSL *ssl, struct server_name *lower)
{
    struct slice asked = slice_of(SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name));
    if (asked.len && asked.at[asked.len - 1] == '.')
        asked.len--;
    asked = slice_upto(asked, sizeof lower->text);
    for (size_t i = 0; i < asked.len; i++)
        lower->text[i] = ascii_lower(asked.at[i]);
    return (struct slice){lower->text, asked.len};
}

const struct offer *context_find_offer(const struct tls_context *context, struct slice name)
{
    const struct offer *offer = table_get(&context->offers, name);
    const struct slice parent = slice_from(name, slice_find(name, '.'));
    struct server_name wildcard = {"*"};
    if (offer || parent.len == 0 || parent.len == name.len || parent.len >= sizeof wildcard.text)
        return offer;
    memcpy(wildcard.text + 1, parent.at, parent.len);
    return table_get(&context->offers, (struct slice){wildcard.text, parent.len + 1});
}

/* OpenSSL then picks the one whose type of key suits the client. */
static int choose_certificates(SSL *ssl, void *untyped)
{
    const struct tls_context *context = untyped;
    struct server_name lower;
    const struct slice name = name_asked_for(ssl, &lower);
    if (table_get(&context->managed, name))
        return managed_show(name, false, ssl);
    if (!context->default_offer)
        return managed_show(slice_of(context->managed_hosts.items[0]), false, ssl);

    const struct offer *offer = context_find_offer(context, name);
    for (offer = offer ? offer : context->default_offer; offer; offer = offer->next)
        if (!certificate_use(offer->certificate, ssl))
            return 0;
    return 1;
}

static int choose_alpn_certificate(SSL *ssl, void *unused)
{
    (void)unused;
    struct server_name lower;
    return managed_show(name_asked_for(ssl, &lower), true, ssl);
}

/* TLS 1.2 chooses the certificate before the protocol, so this looks ahead. An authority has no
 * certificate for `client_ca`, and gets no ticket. */
static int notice_challenge(SSL *ssl, int *alert, void *context)
{
    (void)alert;
    enum { LENGTH_BYTES = 2 };
    const unsigned char *list;
    size_t len;
    if (SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_application_layer_protocol_negotiation, &list,
                                  &len) &&
        len > LENGTH_BYTES && offers_challenge(context, list + LENGTH_BYTES, len - LENGTH_BYTES)) {
        ASSERT(SSL_set_app_data(ssl, context));
        SSL_set_cert_cb(ssl, choose_alpn_certificate, NULL);
        SSL_set_verify(ssl, SSL_VERIFY_NONE, NULL);
        SSL_set_options(ssl, SSL_OP_NO_TICKET);
        SSL_set_num_tickets(ssl, 0);
    }
    return SSL_CLIENT_HELLO_SUCCESS;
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
    SSL_CTX_set_alpn_select_cb(ssl, choose_protocol, context);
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
    const struct certificate *first = NULL;
    for (size_t i = 0; i < context->certificate_count; i++) {
        const struct certificate *certificate = &context->certificates[i];
        if (!certificate->leaf) /* the place of `auto` */
            continue;
        first = first ? first : certificate;
        struct slice *names;
        const size_t count = certificate_names(certificate, arena, &names);
        for (size_t n = 0; n < count; n++)
            table_put(&context->offers, names[n],
                      add_to_offer(table_get(&context->offers, names[n]), certificate, arena));
        if (certificate == first && count > 0)
            default_name = names[0];
    }
    context->default_offer = table_get(&context->offers, default_name);
    if (!context->default_offer && first)
        context->default_offer = add_to_offer(NULL, first, arena);
}

static bool load_certificates(struct tls_context *context, const struct listener_settings *listener,
                              struct error *error)
{
    context->certificates = ARENA_ARRAY(&context->arena, struct certificate, listener->tls.count);
    context->certificate_count = listener->tls.count;
    for (size_t i = 0; i < listener->tls.count; i++) {
        const struct certificate_settings *files = &listener->tls.items[i];
        if (files->source)
            continue;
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

static bool expect_managed(struct tls_context *context, const struct config *config,
                           const struct listener_settings *listener, struct error *error)
{
    if (!listener_uses_acme(listener))
        return true;
    SSL_CTX_set_client_hello_cb(context->ssl, notice_challenge, context);
    return managed_find_hosts(context, config, listener, error);
}

struct tls_context *tls_context_create(const struct config *config,
                                       const struct listener_settings *listener,
                                       struct error *error)
{
    ASSERT(listener->tls.count > 0);
    struct tls_context *context = xcalloc(1, sizeof *context);
    atomic_init(&context->references, 1);
    context->ssl = SSL_CTX_new(TLS_server_method());

    bool is_ready = context->ssl && set_policy(context);
    if (is_ready) {
        is_ready = load_certificates(context, listener, error) &&
                   expect_managed(context, config, listener, error);
    } else {
        error_set(error, "tls: OpenSSL is not set up to serve TLS 1.2 and 1.3");
        error_locate(error, listener->tls.items[0].position);
    }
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
    table_free(&context->managed);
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
