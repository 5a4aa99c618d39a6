#include "../../src/acme/x509.h"
#include "linkd/config/config.h"
#include "linkd/server/managed.h"
#include "linkd/server/tls.h"
#include "unit.h"

#include <openssl/ssl.h>

#define HOST "shop.example.test"

static void offer(SSL *client, struct slice protocols)
{
    ck_assert(
        !SSL_set_alpn_protos(client, (const unsigned char *)protocols.at, (unsigned)protocols.len));
}

/* The server lacks the group that the client tries first, and so asks for a second hello. */
static SSL *client_of(SSL *server)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *client = SSL_new(context);
    SSL_CTX_free(context);
    BIO *near, *far;
    ck_assert(BIO_new_bio_pair(&near, 0, &far, 0));
    SSL_set_bio(client, near, near);
    SSL_set_bio(server, far, far);
    SSL_set_connect_state(client);
    ck_assert(SSL_set_tlsext_host_name(client, HOST) &&
              SSL_set1_groups_list(client, "X25519:P-256") &&
              SSL_set1_groups_list(server, "P-256"));
    return client;
}

START_TEST(a_second_hello_cannot_turn_a_challenge_into_a_session)
{
    struct error error;
    struct config *config =
        config_parse("linkd.conf",
                     SLICE("listen: [{address: '127.0.0.1:1', tls: auto}]\n"
                           "acme: {directory: 'https://127.0.0.1:1/dir'}\n"
                           "upstreams: {app: 'http://127.0.0.1:2'}\n"
                           "routes: [{path: /*, host: " HOST ", upstream: app}]\n"),
                     SLICE(""), &error);
    ck_assert_msg(config, "%s", error.text);
    struct tls_context *context = tls_context_create(config, &config->listen.items[0], &error);
    struct managed_host host = {.alpn_certificate =
                                    x509_make_alpn_certificate(HOST, SLICE("token.print"))};
    struct table hosts = {0};
    table_put(&hosts, SLICE(HOST), &host);
    managed_choose(hosts);

    SSL *server = tls_context_accept(context), *client = client_of(server);
    offer(client, SLICE("\12acme-tls/1"));
    for (int flight = 0; flight < 3; flight++) {
        SSL_do_handshake(client);
        SSL_do_handshake(server);
        offer(client, SLICE("\2h2"));
    }
    ck_assert(!SSL_is_init_finished(server) || tls_is_challenge(server));

    SSL_free(client);
    SSL_free(server);
    managed_choose((struct table){0});
    x509_destroy(host.alpn_certificate);
    tls_context_release(context);
    config_free(config);
}
END_TEST

UNIT_MAIN(a_second_hello_cannot_turn_a_challenge_into_a_session)
