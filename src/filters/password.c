#include "password.h"

#include <cjose/cjose.h>
#include <crypt.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/md5.h>
#include <openssl/sha.h>
#include <regex.h>
#include <stdlib.h>

#define APR1 "$apr1$"

static bool same_secret(struct slice a, struct slice b)
{
    return a.len == b.len && CRYPTO_memcmp(a.at, b.at, a.len) == 0;
}

static bool digest(const EVP_MD *type, const struct slice *pieces, size_t count, unsigned char *out)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool is_done = context && EVP_DigestInit_ex(context, type, NULL);
    for (size_t i = 0; i < count; i++)
        is_done = is_done && EVP_DigestUpdate(context, pieces[i].at, pieces[i].len);
    is_done = is_done && EVP_DigestFinal_ex(context, out, NULL);
    EVP_MD_CTX_free(context);
    return is_done;
}

#define DIGEST(type, out, ...) \
    digest(type, (struct slice[]){__VA_ARGS__}, COUNT_OF(((struct slice[]){__VA_ARGS__})), out)

/* apr1 is FreeBSD's MD5 scheme under another prefix. That goes into the digest, so libcrypt's own
 * can't stand in. The steps have no reason but that they are the format. */
static bool apr1_digest(const EVP_MD *md5, struct slice password, struct slice salt,
                        unsigned char *out)
{
    const struct slice last = {(const char *)out, MD5_DIGEST_LENGTH}, none = SLICE("");
    if (!DIGEST(md5, out, password, salt, password))
        return false;

    char *filler = xmalloc(2 * password.len + 1);
    size_t len = 0;
    for (; len < password.len; len++)
        filler[len] = last.at[len % last.len];
    for (size_t bits = password.len; bits; bits >>= 1)
        filler[len++] = (char)(bits & 1 ? '\0' : password.at[0]);
    bool is_done = DIGEST(md5, out, password, SLICE(APR1), salt, {filler, len});
    free(filler);

    for (unsigned round = 0; round < 1000 && is_done; round++)
        is_done = DIGEST(md5, out, round % 2 ? password : last, round % 3 ? salt : none,
                         round % 7 ? password : none, round % 2 ? last : password);
    return is_done;
}

static bool apr1_matches(const char *password, const char *hash)
{
    static const char alphabet[] =
        "./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    static const uint8_t order[] = {12, 6, 0, 13, 7, 1, 14, 8, 2, 15, 9, 3, 5, 10, 4, 11};
    struct slice wanted = slice_of(hash + strlen(APR1)), salt = SLICE("");
    slice_next(&wanted, '$', &salt);

    unsigned char bytes[MD5_DIGEST_LENGTH];
    EVP_MD *md5 = EVP_MD_fetch(NULL, "MD5", NULL);
    const bool is_done = md5 && apr1_digest(md5, slice_of(password), salt, bytes);
    EVP_MD_free(md5);
    if (!is_done)
        return false;

    /* Six bits to a character, lowest first, of the bytes in that order. */
    char text[howmany(8 * sizeof order, 6)];
    for (size_t i = 0; i < sizeof text; i++) {
        const size_t at = 6 * i / 8;
        const unsigned next = at + 1 < sizeof order ? bytes[order[at + 1]] : 0;
        text[i] = alphabet[(next << 8 | bytes[order[at]]) >> 6 * i % 8 & 63];
    }
    return same_secret((struct slice){text, sizeof text}, wanted);
}

/* In base64, the SHA-1 of the password and the salt, and then the salt, which {SHA} lacks. */
static bool sha1_matches(const char *password, const char *hash)
{
    const char *text = strchr(hash, '}') + 1;
    uint8_t *bytes;
    size_t len;
    if (!cjose_base64_decode(text, strlen(text), &bytes, &len, NULL))
        return false;
    const struct slice stored = {(const char *)bytes, len};
    unsigned char own[SHA_DIGEST_LENGTH];
    const bool matches =
        DIGEST(EVP_sha1(), own, slice_of(password), slice_from(stored, sizeof own)) &&
        same_secret((struct slice){(const char *)own, sizeof own}, slice_upto(stored, sizeof own));
    cjose_get_dealloc()(bytes);
    return matches;
}

static bool plain_matches(const char *password, const char *hash)
{
    return same_secret(slice_of(password), slice_of(strchr(hash, '}') + 1));
}

static bool crypt_matches(const char *password, const char *hash)
{
    struct crypt_data *data = xcalloc(1, sizeof *data);
    const bool matches = same_secret(slice_of(crypt_r(password, hash, data)), slice_of(hash));
    OPENSSL_cleanse(data, sizeof *data);
    free(data);
    return matches;
}

#define DIGIT "[./0-9A-Za-z]"
#define BASE64 "[+/0-9A-Za-z]"
#define BASE64_END "(" BASE64 "{4}|" BASE64 "{3}=|" BASE64 "{2}==)" /* see base64.h */
#define SHA_CRYPT_SALT "(rounds=[1-9][0-9]{3,8}\\$)?[^$=*!;\\ ]{0,16}\\$"

static const struct scheme {
    const char *name, *prefix;
    const char *form; /* of the whole hash */
    bool (*matches)(const char *password, const char *hash);
    const char *probe; /* a cheap setting, which libcrypt refuses if it lacks the scheme */
} known[] = {
    {"apr1", APR1, "^\\$apr1\\$[^$]{0,8}\\$" DIGIT "{22}$", apr1_matches, NULL},
    {"SHA-1", "{SHA}", "^.SHA." BASE64 "{27}=$", sha1_matches, NULL},
    {"salted SHA-1", "{SSHA}", "^.SSHA.(" BASE64 "{4}){6,}" BASE64_END "$", sha1_matches, NULL},
    {"plain", "{PLAIN}", "^.PLAIN..", plain_matches, NULL},
    {"bcrypt", "$2", "^\\$2[aby]\\$(0[4-9]|[12][0-9]|3[01])\\$" DIGIT "{53}$", crypt_matches,
     "$2y$04$......................"},
    {"SHA-256", "$5$", "^\\$5\\$" SHA_CRYPT_SALT DIGIT "{43}$", crypt_matches, "$5$rounds=1000$"},
    {"SHA-512", "$6$", "^\\$6\\$" SHA_CRYPT_SALT DIGIT "{86}$", crypt_matches, "$6$rounds=1000$"},
    {"MD5", "$1$", "^\\$1\\$[^$]{0,8}\\$" DIGIT "{22}$", crypt_matches, "$1$"},
    {"yescrypt", "$y$", "^\\$y\\$" DIGIT "+\\$" DIGIT "*\\$" DIGIT "{43}$", crypt_matches,
     "$y$j/.$"},
    {"DES", "", "^" DIGIT "{13}$", crypt_matches, ".."}, /* last, since it has no prefix */
};

struct password_schemes {
    regex_t forms[COUNT_OF(known)];
    bool is_offered[COUNT_OF(known)];
};

struct password_schemes *password_schemes_create(void)
{
    struct password_schemes *schemes = xmalloc(sizeof *schemes);
    struct crypt_data *data = xcalloc(1, sizeof *data);
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        ASSERT(regcomp(&schemes->forms[i], known[i].form, REG_EXTENDED | REG_NOSUB) == 0);
        const char *probe = known[i].probe;
        schemes->is_offered[i] =
            !probe || slice_starts_with(slice_of(crypt_r("", probe, data)), slice_of(probe));
    }
    free(data);
    return schemes;
}

void password_schemes_destroy(struct password_schemes *schemes)
{
    for (size_t i = 0; i < COUNT_OF(known); i++)
        regfree(&schemes->forms[i]);
    free(schemes);
}

static const struct scheme *scheme_of(const char *hash)
{
    const struct scheme *scheme = known;
    while (!slice_starts_with(slice_of(hash), slice_of(scheme->prefix)))
        scheme++;
    return scheme;
}

bool password_hash_is_usable(const struct password_schemes *schemes, const char *hash,
                             struct error *error)
{
    const struct scheme *scheme = scheme_of(hash);
    if (regexec(&schemes->forms[scheme - known], hash, 0, NULL, 0) == 0)
        return schemes->is_offered[scheme - known] ||
               error_set(error, "has a %s hash, which this system's libcrypt lacks", scheme->name);
    if (*scheme->prefix)
        return error_set(error, "has a %s hash that is damaged or cut short", scheme->name);
    return error_set(error, "has a hash of an unknown kind, or a plain password without {PLAIN} "
                            "before it");
}

bool password_matches(const char *password, const char *hash)
{
    return scheme_of(hash)->matches(password, hash);
}
