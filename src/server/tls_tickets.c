/* The keys of session tickets. They are the whole process's, so a client can resume on any loop and
 * after a reload. They are replaced as they age, so a stolen one opens only a few hours' traffic.
 *
 * Any loop may touch `keys`, under `lock`. */
#include "tls_internal.h"

#include <openssl/core_names.h>
#include <openssl/rand.h>
#include <pthread.h>

/* What OpenSSL is told. */
enum { TICKET_FAILED = -1, TICKET_UNKNOWN = 0, TICKET_SEALED = 1, TICKET_OPENED_RENEW = 2 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ticket_key keys[2]; /* the newer is first */

static void replace_old_keys(nanos now)
{
    if (now >= keys[0].seals_until) {
        keys[1] = keys[0];
        ASSERT(RAND_priv_bytes((unsigned char *)&keys[0], sizeof keys[0]) == 1);
        keys[0].seals_until = now + TICKET_LIFETIME;
    }
    if (now >= keys[1].seals_until + TICKET_LIFETIME)
        keys[1] = (struct ticket_key){0};
}

bool ticket_key_find(const unsigned char *name, nanos now, struct ticket_key *key)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    replace_old_keys(now);
    for (size_t i = 0; i < COUNT_OF(keys) && !found; i++) {
        *key = keys[i];
        found = key->seals_until && (!name || memcmp(name, key->name, sizeof key->name) == 0);
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static bool use_key(struct ticket_key *key, const unsigned char *iv, EVP_CIPHER_CTX *cipher,
                    EVP_MAC_CTX *mac, int is_sealing)
{
    char digest[] = "SHA256";
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_octet_string(OSSL_MAC_PARAM_KEY, key->mac, sizeof key->mac),
        OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, digest, 0),
        OSSL_PARAM_construct_end(),
    };
    return EVP_CipherInit_ex(cipher, EVP_aes_256_cbc(), NULL, key->cipher, iv, is_sealing) &&
           EVP_MAC_CTX_set_params(mac, parameters);
}

static int on_ticket(SSL *ssl, unsigned char *name, unsigned char *iv, EVP_CIPHER_CTX *cipher,
                     EVP_MAC_CTX *mac, int is_sealing)
{
    (void)ssl;
    struct ticket_key key;
    if (!ticket_key_find(is_sealing ? NULL : name, clock_now(), &key))
        return TICKET_UNKNOWN;
    if (is_sealing) {
        memcpy(name, key.name, sizeof key.name);
        ASSERT(RAND_bytes(iv, EVP_MAX_IV_LENGTH) == 1);
    }
    if (!use_key(&key, iv, cipher, mac, is_sealing))
        return TICKET_FAILED;
    return is_sealing ? TICKET_SEALED : TICKET_OPENED_RENEW; /* clients use a ticket once */
}

bool tickets_enable(SSL_CTX *ssl)
{
    SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_timeout(ssl, TICKET_LIFETIME / SECOND);
    return SSL_CTX_set_num_tickets(ssl, 1) && SSL_CTX_set_tlsext_ticket_key_evp_cb(ssl, on_ticket);
}
