#include "x509.h"

#include "encoding.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <time.h>

#define ACME_IDENTIFIER_OID "1.3.6.1.5.5.7.1.31"
#define DAY_SECONDS (24L * 3600)

static EVP_PKEY *make_key(void)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    ASSERT(key);
    return key;
}

/* A host has no comma, nor anything else with a meaning in OpenSSL's notation. */
static X509_EXTENSION *alternative_name(const char *host, const char *flags)
{
    struct arena arena = {0};
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(
        NULL, NULL, NID_subject_alt_name, arena_printf(&arena, "%sDNS:%s", flags, host).at);
    ASSERT(extension);
    arena_free(&arena);
    return extension;
}

static struct slice key_as_pem(const EVP_PKEY *key, struct arena *arena)
{
    BIO *out = BIO_new(BIO_s_mem());
    ASSERT(out && PEM_write_bio_PrivateKey(out, key, NULL, NULL, 0, NULL, NULL));
    char *text;
    const long len = BIO_get_mem_data(out, &text);
    const struct slice pem = arena_copy(arena, (struct slice){text, (size_t)len});
    BIO_free(out);
    return pem;
}

/* It has no subject, as a common name holds only 64 bytes. */
void x509_make_request(const char *host, struct arena *arena, struct slice *key,
                       struct slice *request)
{
    EVP_PKEY *pair = make_key();
    X509_REQ *draft = X509_REQ_new();
    STACK_OF(X509_EXTENSION) *extensions = sk_X509_EXTENSION_new_null();
    ASSERT(draft && sk_X509_EXTENSION_push(extensions, alternative_name(host, "critical,")) > 0 &&
           X509_REQ_add_extensions(draft, extensions) && X509_REQ_set_pubkey(draft, pair) &&
           X509_REQ_sign(draft, pair, EVP_sha256()) > 0);
    unsigned char *der = NULL;
    const int len = i2d_X509_REQ(draft, &der);
    ASSERT(len > 0);
    *request = base64url(der, (size_t)len, arena);
    *key = key_as_pem(pair, arena);

    OPENSSL_free(der);
    sk_X509_EXTENSION_pop_free(extensions, X509_EXTENSION_free);
    X509_REQ_free(draft);
    EVP_PKEY_free(pair);
}

static X509_EXTENSION *acme_identifier(struct slice key_authorization)
{
    unsigned char der[2 + SHA256_DIGEST_LENGTH] = {V_ASN1_OCTET_STRING, SHA256_DIGEST_LENGTH};
    SHA256((const unsigned char *)key_authorization.at, key_authorization.len, der + 2);
    ASN1_OBJECT *oid = OBJ_txt2obj(ACME_IDENTIFIER_OID, true);
    ASN1_OCTET_STRING *value = ASN1_OCTET_STRING_new();
    ASSERT(oid && value && ASN1_OCTET_STRING_set(value, der, sizeof der));
    X509_EXTENSION *extension = X509_EXTENSION_create_by_OBJ(NULL, oid, true, value);
    ASN1_OCTET_STRING_free(value);
    ASN1_OBJECT_free(oid);
    return extension;
}

static void add_extension(X509 *leaf, X509_EXTENSION *extension)
{
    ASSERT(extension && X509_add_ext(leaf, extension, -1));
    X509_EXTENSION_free(extension);
}

struct certificate *x509_make_alpn_certificate(const char *host, struct slice key_authorization)
{
    struct certificate *certificate = xmalloc(sizeof *certificate);
    *certificate = (struct certificate){.leaf = X509_new(), .key = make_key()};
    X509 *leaf = certificate->leaf;
    ASSERT(leaf && X509_set_version(leaf, X509_VERSION_3) &&
           ASN1_INTEGER_set(X509_get_serialNumber(leaf), 1) &&
           X509_gmtime_adj(X509_getm_notBefore(leaf), -DAY_SECONDS) &&
           X509_gmtime_adj(X509_getm_notAfter(leaf), DAY_SECONDS) &&
           X509_NAME_add_entry_by_NID(X509_get_subject_name(leaf), NID_commonName, MBSTRING_ASC,
                                      (const unsigned char *)"ACME challenge", -1, -1, 0) &&
           X509_set_issuer_name(leaf, X509_get_subject_name(leaf)) &&
           X509_set_pubkey(leaf, certificate->key));
    add_extension(leaf, alternative_name(host, ""));
    add_extension(leaf, acme_identifier(key_authorization));
    ASSERT(X509_sign(leaf, certificate->key, EVP_sha256()) > 0);
    return certificate;
}

struct certificate *x509_load(const char *path, const char *host, struct error *error)
{
    struct certificate *certificate = xcalloc(1, sizeof *certificate);
    SSL_CTX *ssl = SSL_CTX_new(TLS_server_method());
    ASSERT(ssl);
    const bool is_valid = certificate_load(certificate, path, path, ssl, error) &&
                          (X509_check_host(certificate->leaf, host, 0, 0, NULL) == 1 ||
                           error_set(error, "%s is not for %s", path, host));
    SSL_CTX_free(ssl);
    ERR_clear_error();
    if (is_valid)
        return certificate;
    x509_destroy(certificate);
    return NULL;
}

void x509_destroy(const struct certificate *certificate)
{
    if (certificate)
        certificate_free((struct certificate *)certificate);
    free((void *)certificate);
}

/* The serial number as DER has it, without the tag and the length. */
static struct slice serial_of(const X509 *leaf, struct arena *arena)
{
    unsigned char *der = NULL;
    long len = i2d_ASN1_INTEGER(X509_get0_serialNumber(leaf), &der);
    const unsigned char *content = der;
    int tag, class;
    ASSERT(len > 0 && ASN1_get_object(&content, &len, &tag, &class, len) == 0);
    const struct slice text = base64url(content, (size_t)len, arena);
    OPENSSL_free(der);
    return text;
}

struct slice x509_id(const struct certificate *certificate, struct arena *arena)
{
    const ASN1_OCTET_STRING *issuer = X509_get0_authority_key_id(certificate->leaf);
    const int len = issuer ? ASN1_STRING_length(issuer) : 0;
    return ARENA_JOIN(
        arena, len ? base64url(ASN1_STRING_get0_data(issuer), (size_t)len, arena) : SLICE(""),
        SLICE("."), serial_of(certificate->leaf, arena));
}

double x509_start(const struct certificate *certificate)
{
    struct tm start;
    return ASN1_TIME_to_tm(X509_get0_notBefore(certificate->leaf), &start) ? (double)timegm(&start)
                                                                           : 0;
}
