#include "linkd/net/certificate.h"

#include "linkd/net/pem.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <time.h>

static const char *last_openssl_error(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    return reason ? reason : "unknown error";
}

/* Without this, OpenSSL would wait for somebody to type one. */
static int refuse_passphrase(char *passphrase, int size, int is_writing, void *was_asked)
{
    (void)passphrase, (void)size, (void)is_writing;
    if (was_asked)
        *(bool *)was_asked = true;
    return -1;
}

static bool add_certificate(STACK_OF(X509) *all, X509 *certificate)
{
    ASSERT(!certificate || sk_X509_push(all, certificate) > 0);
    return certificate != NULL;
}

static bool add_bundle(STACK_OF(X509) *all, PKCS7 *bundle)
{
    const bool is_valid = bundle && PKCS7_type_is_signed(bundle) && bundle->d.sign &&
                          X509_add_certs(all, bundle->d.sign->cert, X509_ADD_FLAG_UP_REF);
    PKCS7_free(bundle);
    return is_valid;
}

/* Keys, parameters and whatever else a block may hold are passed over. */
static bool add_block(STACK_OF(X509) *all, const char *label, const unsigned char *der, long len)
{
    if (strcmp(label, PEM_STRING_X509) == 0 || strcmp(label, PEM_STRING_X509_OLD) == 0 ||
        strcmp(label, PEM_STRING_X509_TRUSTED) == 0)
        return add_certificate(all, d2i_X509_AUX(NULL, &der, len));
    if (strcmp(label, PEM_STRING_PKCS7) == 0)
        return add_bundle(all, d2i_PKCS7(NULL, &der, len));
    return true;
}

static bool add_blocks(STACK_OF(X509) *all, BIO *input)
{
    char *label, *headers;
    unsigned char *der;
    long len;
    bool is_valid = true;
    while (is_valid && PEM_read_bio(input, &label, &headers, &der, &len)) {
        is_valid = add_block(all, label, der, len);
        OPENSSL_free(label);
        OPENSSL_free(headers);
        OPENSSL_clear_free(der, (size_t)len);
    }
    return is_valid && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
}

STACK_OF(X509) *certificates_read(const char *path, struct error *error)
{
    struct pem pem;
    if (!pem_open(&pem, path, error))
        return NULL;
    STACK_OF(X509) *all = sk_X509_new_null();
    const bool is_valid = add_blocks(all, pem.input);
    const bool has_any = is_valid && sk_X509_num(all) > 0;
    if (!is_valid)
        error_set(error, "%s is damaged or cut short (%s)%s", path, last_openssl_error(),
                  pem_advice(&pem));
    else if (!has_any)
        error_set(error, "%s holds no certificate in PEM format%s", path, pem_advice(&pem));
    pem_close(&pem);
    if (has_any)
        return all;
    sk_X509_pop_free(all, X509_free);
    return NULL;
}

/* The leaf is the one that the key belongs to, wherever the file has it. */
static bool take_leaf(struct certificate *certificate)
{
    for (int i = 0; i < sk_X509_num(certificate->chain) && !certificate->leaf; i++)
        if (X509_check_private_key(sk_X509_value(certificate->chain, i), certificate->key))
            certificate->leaf = sk_X509_delete(certificate->chain, i);
    return certificate->leaf != NULL;
}

/* TLS 1.2 needs each certificate to follow the one that it signed. Any others stay at the end. */
static void sort_chain(struct certificate *certificate)
{
    STACK_OF(X509) *chain = certificate->chain;
    X509 *subject = certificate->leaf;
    for (int sorted = 0, i = 0; i < sk_X509_num(chain); i++) {
        if (X509_check_issued(sk_X509_value(chain, i), subject) != X509_V_OK)
            continue;
        subject = sk_X509_delete(chain, i);
        ASSERT(sk_X509_insert(chain, subject, sorted) > 0);
        i = sorted++;
    }
}

static bool read_key(struct certificate *certificate, const char *path, struct error *error)
{
    struct pem pem;
    struct error cause;
    if (!pem_open(&pem, path, &cause))
        return error_set(error, "key: %s", cause.text);
    bool is_encrypted = false;
    certificate->key = PEM_read_bio_PrivateKey(pem.input, NULL, refuse_passphrase, &is_encrypted);
    if (is_encrypted)
        error_set(error, "key: %s needs a passphrase; `openssl pkey` can remove it", path);
    else if (!certificate->key)
        error_set(error, "key: %s holds no private key in PEM format%s", path, pem_advice(&pem));
    pem_close(&pem);
    return certificate->key && !is_encrypted;
}

bool certificate_use(const struct certificate *certificate, SSL *ssl)
{
    return SSL_use_cert_and_key(ssl, certificate->leaf, certificate->key, certificate->chain, 1);
}

/* OpenSSL would otherwise refuse a weak key or signature only at a handshake. */
static bool is_usable(const struct certificate *certificate, SSL_CTX *context)
{
    SSL *ssl = SSL_new(context);
    const bool usable = ssl && certificate_use(certificate, ssl);
    SSL_free(ssl);
    return usable;
}

bool certificate_load(struct certificate *certificate, const char *cert, const char *key,
                      SSL_CTX *ssl, struct error *error)
{
    struct error cause;
    certificate->chain = certificates_read(cert, &cause);
    if (!certificate->chain)
        return error_set(error, "cert: %s", cause.text);
    if (!read_key(certificate, key, error))
        return false;
    if (!take_leaf(certificate))
        return error_set(error, "key: %s does not match any certificate in %s", key, cert);
    sort_chain(certificate);

    struct tm expiry;
    if (!ASN1_TIME_to_tm(X509_get0_notAfter(certificate->leaf), &expiry))
        return error_set(error, "cert: %s has no valid date of expiry", cert);
    certificate->expiry = timegm(&expiry);
    return is_usable(certificate, ssl) ||
           error_set(error, "cert: %s cannot be used: %s", cert, last_openssl_error());
}

void certificate_free(struct certificate *certificate)
{
    X509_free(certificate->leaf);
    sk_X509_pop_free(certificate->chain, X509_free);
    EVP_PKEY_free(certificate->key);
}

static struct slice lower_copy(struct arena *arena, const ASN1_STRING *name)
{
    const char *text = (const char *)ASN1_STRING_get0_data(name);
    return arena_copy_lower(arena, (struct slice){text, (size_t)ASN1_STRING_length(name)});
}

size_t certificate_names(const struct certificate *certificate, struct arena *arena,
                         struct slice **names)
{
    GENERAL_NAMES *others = X509_get_ext_d2i(certificate->leaf, NID_subject_alt_name, NULL, NULL);
    const int other_count = others ? sk_GENERAL_NAME_num(others) : 0;
    *names = ARENA_ARRAY(arena, struct slice, (size_t)other_count + 1);

    size_t count = 0;
    for (int i = 0; i < other_count; i++) {
        const GENERAL_NAME *other = sk_GENERAL_NAME_value(others, i);
        if (other->type == GEN_DNS)
            (*names)[count++] = lower_copy(arena, other->d.dNSName);
    }
    GENERAL_NAMES_free(others);

    const X509_NAME *subject = X509_get_subject_name(certificate->leaf);
    const int common_name = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (count == 0 && common_name >= 0)
        (*names)[count++] =
            lower_copy(arena, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, common_name)));
    return count;
}

void certificates_digest(const STACK_OF(X509) *certificates, EVP_MD_CTX *digest)
{
    for (int i = 0; i < sk_X509_num(certificates); i++) {
        unsigned char fingerprint[EVP_MAX_MD_SIZE];
        unsigned len;
        ASSERT(X509_digest(sk_X509_value(certificates, i), EVP_sha256(), fingerprint, &len) &&
               EVP_DigestUpdate(digest, fingerprint, len));
    }
}

/* NULL for a name that a header would cut short or trim, and so turn into another's. */
static char *copy_if_plain(const ASN1_STRING *name)
{
    unsigned char *utf8 = NULL;
    const int len = ASN1_STRING_to_UTF8(&utf8, name);
    bool is_plain = len > 0 && utf8[0] != ' ' && utf8[len - 1] != ' ';
    for (int i = 0; i < len; i++)
        is_plain &= utf8[i] >= ' ' && utf8[i] != 0x7f;
    char *copy = is_plain ? memcpy(xcalloc((size_t)len + 1, 1), utf8, (size_t)len) : NULL;
    OPENSSL_free(utf8);
    return copy;
}

static char *first_alternative_name(const X509 *certificate)
{
    GENERAL_NAMES *others = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    char *name = NULL;
    for (int i = 0; i < sk_GENERAL_NAME_num(others) && !name; i++) {
        int type;
        const void *value = GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(others, i), &type);
        if (type == GEN_URI || type == GEN_DNS || type == GEN_EMAIL)
            name = copy_if_plain(value);
    }
    GENERAL_NAMES_free(others);
    return name;
}

static char *spell_fingerprint(const X509 *certificate)
{
    unsigned char fingerprint[EVP_MAX_MD_SIZE];
    unsigned len;
    ASSERT(X509_digest(certificate, EVP_sha256(), fingerprint, &len));
    const size_t size = 3 * (size_t)len;
    char *text = xmalloc(size);
    ASSERT(OPENSSL_buf2hexstr_ex(text, size, NULL, fingerprint, len, ':'));
    return text;
}

/* Of several common names, the last is the most specific. */
char *certificate_holder(const X509 *certificate)
{
    const X509_NAME *subject = X509_get_subject_name(certificate);
    int last = -1;
    for (int next; (next = X509_NAME_get_index_by_NID(subject, NID_commonName, last)) >= 0;)
        last = next;
    char *name = last < 0
                     ? NULL
                     : copy_if_plain(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, last)));
    if (!name)
        name = first_alternative_name(certificate);
    return name ? name : spell_fingerprint(certificate);
}
