#include "linkd/net/tls_session.h"
#include "unit.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

struct side {
    struct tls_session *session;
    struct chain wire;
    char text[64];
};

/* Anonymous, so that it needs no certificate. */
static void side_init(struct side *side, void (*set_role)(SSL *))
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    SSL_CTX_set_max_proto_version(context, TLS1_2_VERSION);
    ck_assert(SSL_CTX_set_cipher_list(context, "AECDH:@SECLEVEL=0"));
    SSL *ssl = SSL_new(context);
    SSL_CTX_free(context);
    set_role(ssl);
    *side = (struct side){.session = tls_session_create(ssl, &side->wire)};
}

static void carry(struct side *from, struct side *to, size_t most)
{
    char bytes[4096];
    struct slice records = {bytes, chain_read(&from->wire, bytes, MIN(most, sizeof bytes))};
    size_t len;
    ck_assert_int_eq(
        tls_session_decrypt(to->session, &records, to->text, sizeof to->text - 1, &len), TLS_OPEN);
}

START_TEST(an_error_that_another_left_on_the_thread_breaks_no_session)
{
    struct side client, server;
    side_init(&client, SSL_set_connect_state);
    side_init(&server, SSL_set_accept_state);
    tls_session_connect(client.session);
    while (client.wire.len > 0) {
        carry(&client, &server, SIZE_MAX);
        carry(&server, &client, SIZE_MAX);
    }
    ck_assert(tls_session_is_established(client.session));

    struct chain text = {0};
    chain_append(&text, SLICE("hello"));
    ck_assert(tls_session_encrypt(client.session, &text));
    ERR_raise(ERR_LIB_USER, ERR_R_INTERNAL_ERROR);
    carry(&client, &server, client.wire.len / 2);
    carry(&client, &server, SIZE_MAX);
    ck_assert_str_eq(server.text, "hello");
    tls_session_destroy(client.session);
    tls_session_destroy(server.session);
}
END_TEST

UNIT_MAIN(an_error_that_another_left_on_the_thread_breaks_no_session)
