/* A certificate, its chain and its key, read from PEM files. */
#include "tls_internal.h"

#include <openssl/x509v3.h>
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

static bool add_blocks(STACK_OF(X509) *all, FILE *file)
{
    char *label, *headers;
    unsigned char *der;
    long len;
    bool is_valid = true;
    while (is_valid && PEM_read(file, &label, &headers, &der, &len)) {
        is_valid = add_block(all, label, der, len);
        OPENSSL_free(label);
        OPENSSL_free(headers);
        OPENSSL_clear_free(der, (size_t)len);
    }
    return is_valid && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
}

static bool read_chain(struct certificate *certificate, const char *path, struct error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return error_set(error, "cert: cannot read %s: %m", path);
    certificate->chain = sk_X509_new_null();
    const bool is_valid = add_blocks(certificate->chain, file);
    fclose(file);

    if (!is_valid)
        return error_set(error, "cert: %s is damaged or cut short (%s)", path,
                         last_openssl_error());
    return sk_X509_num(certificate->chain) > 0 ||
           error_set(error, "cert: %s holds no certificate in PEM format", path);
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
    FILE *file = fopen(path, "re");
    if (!file)
        return error_set(error, "key: cannot read %s: %m", path);
    bool is_encrypted = false;
    certificate->key = PEM_read_PrivateKey(file, NULL, refuse_passphrase, &is_encrypted);
    fclose(file);

    if (is_encrypted)
        return error_set(error, "key: %s needs a passphrase; `openssl pkey` can remove it", path);
    return certificate->key || error_set(error, "key: %s holds no private key in PEM format", path);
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

bool certificate_load(struct certificate *certificate, const struct certificate_settings *files,
                      SSL_CTX *ssl, struct error *error)
{
    if (!read_chain(certificate, files->cert, error) || !read_key(certificate, files->key, error))
        return false;
    if (!take_leaf(certificate))
        return error_set(error, "key: %s does not match any certificate in %s", files->key,
                         files->cert);
    sort_chain(certificate);

    struct tm expiry;
    if (!ASN1_TIME_to_tm(X509_get0_notAfter(certificate->leaf), &expiry))
        return error_set(error, "cert: %s has no valid date of expiry", files->cert);
    certificate->expiry = timegm(&expiry);
    return is_usable(certificate, ssl) ||
           error_set(error, "cert: %s cannot be used: %s", files->cert, last_openssl_error());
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
