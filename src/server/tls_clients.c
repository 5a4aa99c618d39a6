/* A listener's `client_ca`: every client must show a certificate from one of these authorities. */
#include "tls_internal.h"

/* Each resumption gives a new ticket, so a chain of them could outlast the certificate. */
static SSL_TICKET_RETURN check_ticket(SSL *ssl, SSL_SESSION *session, const unsigned char *key_name,
                                      size_t key_name_len, SSL_TICKET_STATUS status, void *unused)
{
    (void)ssl, (void)key_name, (void)key_name_len, (void)unused;
    const bool is_open = status == SSL_TICKET_SUCCESS || status == SSL_TICKET_SUCCESS_RENEW;
    const X509 *certificate = is_open ? SSL_SESSION_get0_peer(session) : NULL;
    return certificate && X509_cmp_current_time(X509_get0_notAfter(certificate)) > 0
               ? SSL_TICKET_RETURN_USE_RENEW
               : SSL_TICKET_RETURN_IGNORE_RENEW;
}

static bool trust_authorities(SSL_CTX *ssl, const STACK_OF(X509) *authorities)
{
    X509_STORE *store = SSL_CTX_get_cert_store(ssl);
    X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN); /* an intermediate may be the anchor */
    for (int i = 0; i < sk_X509_num(authorities); i++) {
        X509 *authority = sk_X509_value(authorities, i);
        if (!X509_STORE_add_cert(store, authority) || !SSL_CTX_add_client_CA(ssl, authority))
            return false;
    }
    return true;
}

/* All listeners share the keys of their tickets. This has one resume only where the same
 * authorities are trusted. */
static bool bind_tickets(struct tls_context *context, const STACK_OF(X509) *authorities)
{
    unsigned char bytes[SSL_MAX_SID_CTX_LENGTH];
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    ASSERT(digest && EVP_DigestInit(digest, EVP_sha256()));
    certificates_digest(authorities, digest);
    ASSERT(EVP_DigestFinal(digest, bytes, NULL));
    EVP_MD_CTX_free(digest);
    memcpy(&context->authorities, bytes, sizeof context->authorities);
    context->authorities |= 1;
    return SSL_CTX_set_session_id_context(context->ssl, bytes, sizeof bytes) &&
           SSL_CTX_set_session_ticket_cb(context->ssl, NULL, check_ticket, NULL);
}

bool clients_require_certificate(struct tls_context *context, const char *client_ca,
                                 struct error *error)
{
    struct error cause;
    STACK_OF(X509) *authorities = certificates_read(client_ca, &cause);
    if (!authorities)
        return error_set(error, "client_ca: %s", cause.text);
    SSL_CTX_set_verify(context->ssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    const bool is_set =
        trust_authorities(context->ssl, authorities) && bind_tickets(context, authorities);
    sk_X509_pop_free(authorities, X509_free);
    return is_set || error_set(error, "client_ca: %s cannot be used", client_ca);
}

uint32_t tls_context_authorities(const struct tls_context *context)
{
    return context ? context->authorities : 0;
}
