/* `lock` guards the list of trusts, their references, and `system_trust`. */
#include "trust.h"

#include "linkd/base/address.h"
#include "linkd/base/list.h"
#include "linkd/net/certificate.h"
#include "linkd/net/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <stdlib.h>

struct trust {
    struct link link;
    unsigned references;
    uint8_t digest[SHA256_DIGEST_LENGTH]; /* of its files */
    X509_STORE *store;                    /* NULL to accept any certificate */
    struct certificate own;               /* whose `leaf` is NULL if linkd shows none */
    SSL_CTX *context;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list trusts = {{&trusts.ends, &trusts.ends}};
static struct trust *system_trust;

/* NULL if the text holds no certificate. */
static X509_STORE *parse_store(BIO *input)
{
    STACK_OF(X509_INFO) *entries = PEM_X509_INFO_read_bio(input, NULL, NULL, "");
    X509_STORE *store = X509_STORE_new();
    ASSERT(store);
    X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN); /* an intermediate may be the anchor */

    bool has_any = false;
    for (int i = 0; i < sk_X509_INFO_num(entries); i++) {
        X509 *certificate = sk_X509_INFO_value(entries, i)->x509;
        has_any |= certificate && X509_STORE_add_cert(store, certificate);
    }
    sk_X509_INFO_pop_free(entries, X509_INFO_free);
    ERR_clear_error();
    if (has_any)
        return store;
    X509_STORE_free(store);
    return NULL;
}

static struct trust *find_same(const struct trust *wanted)
{
    struct trust *found = NULL;
    pthread_mutex_lock(&lock);
    LIST_FOR_EACH (link, &trusts) {
        struct trust *trust = CONTAINER_OF(link, struct trust, link);
        if (memcmp(trust->digest, wanted->digest, sizeof trust->digest) == 0)
            found = trust;
    }
    if (found)
        found->references++;
    pthread_mutex_unlock(&lock);
    return found;
}

static bool set_certificates(SSL_CTX *context, const struct trust *trust)
{
    const struct certificate *own = &trust->own;
    return SSL_CTX_set1_verify_cert_store(context, trust->store) &&
           (!own->leaf || SSL_CTX_use_cert_and_key(context, own->leaf, own->key, own->chain, 1));
}

static SSL_CTX *make_context(const struct trust *trust)
{
    static const unsigned char spoken[] = "\10http/1.1";
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    ASSERT(context);
    SSL_CTX_set_options(context, SSL_OP_NO_COMPRESSION);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_alpn_protos(context, spoken, sizeof spoken - 1);
    SSL_CTX_set_verify(context, trust->store ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
    ASSERT(set_certificates(context, trust));
    return context;
}

static struct trust *add_trust(const struct trust *wanted)
{
    struct trust *trust = xmalloc(sizeof *trust);
    *trust = *wanted;
    trust->references = 1;
    trust->context = make_context(trust);
    pthread_mutex_lock(&lock);
    list_append(&trusts, &trust->link);
    pthread_mutex_unlock(&lock);
    return trust;
}

static struct trust *trust_from_pem(const struct pem *pem)
{
    struct trust wanted = {0};
    SHA256((const uint8_t *)pem->text.at, pem->text.len, wanted.digest);
    struct trust *trust = find_same(&wanted);
    if (trust)
        return trust;
    wanted.store = parse_store(pem->input);
    return wanted.store ? add_trust(&wanted) : NULL;
}

struct trust *trust_anyone(void)
{
    const struct trust wanted = {0};
    struct trust *trust = find_same(&wanted);
    return trust ? trust : add_trust(&wanted);
}

static void digest_with_own(struct trust *wanted, const struct trust *base)
{
    STACK_OF(X509) *shown = sk_X509_dup(wanted->own.chain);
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    ASSERT(shown && sk_X509_unshift(shown, wanted->own.leaf) && digest &&
           EVP_DigestInit(digest, EVP_sha256()) &&
           EVP_DigestUpdate(digest, base->digest, sizeof base->digest));
    certificates_digest(shown, digest);
    ASSERT(EVP_DigestFinal(digest, wanted->digest, NULL));
    EVP_MD_CTX_free(digest);
    sk_X509_free(shown);
}

struct trust *trust_with_certificate(const struct trust *base, const char *cert, const char *key,
                                     struct error *error)
{
    struct trust wanted = {.store = base->store};
    struct trust *same = NULL;
    const bool is_loaded = certificate_load(&wanted.own, cert, key, base->context, error);
    ERR_clear_error();
    if (is_loaded) {
        digest_with_own(&wanted, base);
        same = find_same(&wanted);
    }
    if (same || !is_loaded) {
        certificate_free(&wanted.own);
        return same;
    }
    ASSERT(!wanted.store || X509_STORE_up_ref(wanted.store));
    return add_trust(&wanted);
}

bool trust_verifies(const struct trust *trust)
{
    return trust->store != NULL;
}

/* A session is copied, since OpenSSL marks one as spent when its connection ends badly. */
SSL *trust_connect(const struct trust *trust, const char *name, const SSL_SESSION *resumed)
{
    SSL *ssl = SSL_new(trust->context);
    ASSERT(ssl);
    SSL_set_connect_state(ssl);
    struct ip ip;
    if (ip_parse(slice_of(name), &ip)) {
        X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), name);
    } else {
        const size_t len = strlen(name);
        char *plain = xstrdup(name);
        plain[len - (name[len - 1] == '.')] = '\0';
        SSL_set_tlsext_host_name(ssl, plain);
        SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
        const int is_set = SSL_set1_host(ssl, plain);
        ASSERT(is_set);
        free(plain);
    }
    SSL_SESSION *copy = resumed ? SSL_SESSION_dup(resumed) : NULL;
    if (copy)
        SSL_set_session(ssl, copy);
    SSL_SESSION_free(copy);
    return ssl;
}

static const char *system_file(void)
{
    const char *chosen = getenv(X509_get_default_cert_file_env());
    const char *built_in = curl_version_info(CURLVERSION_NOW)->cainfo;
    if (chosen && *chosen)
        return chosen;
    return built_in ? built_in : X509_get_default_cert_file();
}

static void keep_as_system(struct trust *trust)
{
    pthread_mutex_lock(&lock);
    struct trust *before = system_trust;
    system_trust = trust;
    pthread_mutex_unlock(&lock);
    trust_release(before);
}

struct trust *trust_load(const char *file, struct error *error)
{
    libcurl_start();
    const char *library = curl_version_info(CURLVERSION_NOW)->ssl_version;
    if (!slice_starts_with(slice_of(library), SLICE("OpenSSL"))) {
        error_set(error, "https needs a libcurl that is built with OpenSSL");
        return NULL;
    }

    const char *path = file ? file : system_file();
    struct pem pem;
    if (!pem_open(&pem, path, error))
        return NULL;
    struct trust *trust = trust_from_pem(&pem);
    if (!trust)
        error_set(error, "%s holds no valid PEM certificate%s", path, pem_advice(&pem));
    pem_close(&pem);
    if (trust && !file)
        keep_as_system(trust_retain(trust));
    return trust;
}

struct trust *trust_retain(struct trust *trust)
{
    if (!trust)
        return NULL;
    pthread_mutex_lock(&lock);
    trust->references++;
    pthread_mutex_unlock(&lock);
    return trust;
}

void trust_release(struct trust *trust)
{
    if (!trust)
        return;
    pthread_mutex_lock(&lock);
    if (--trust->references == 0) {
        link_remove(&trust->link);
        SSL_CTX_free(trust->context);
        X509_STORE_free(trust->store);
        certificate_free(&trust->own);
        free(trust);
    }
    pthread_mutex_unlock(&lock);
}

void trust_forget_system(void)
{
    keep_as_system(NULL);
}

/* libcurl edits and caches a context's main store, but leaves its verification store alone. */
static CURLcode on_tls_context(CURL *easy, void *context, void *trust)
{
    (void)easy;
    return set_certificates(context, trust) ? CURLE_OK : CURLE_SSL_CACERT_BADFILE;
}

void trust_apply(const struct trust *trust, CURL *easy)
{
    curl_easy_setopt(easy, CURLOPT_CAINFO, NULL);
    curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    /* A resumed session skips verification, and libcurl would share it between trusts. */
    curl_easy_setopt(easy, CURLOPT_SSL_SESSIONID_CACHE, 0L);
    curl_easy_setopt(easy, CURLOPT_SSL_CTX_FUNCTION, on_tls_context);
    curl_easy_setopt(easy, CURLOPT_SSL_CTX_DATA, trust);
    if (!trust->store) {
        curl_easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, 0L);
        curl_easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, 0L);
    }
}
