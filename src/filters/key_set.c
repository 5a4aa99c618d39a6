#include "key_set.h"

#include "base64.h"

#include "linkd/base/json.h"
#include "linkd/base/utf8.h"

#include <jansson.h>
#include <openssl/err.h>
#include <openssl/sha.h>
#include <stdatomic.h>
#include <stdlib.h>

/* A token that names no key is tried against them all, on a loop. */
enum { MAX_KEYS = 256 };

/* RFC 7518, section 3. A key's type decides what it may check, whatever a token claims. */
static const struct algorithm {
    const char *name;
    cjose_jwk_kty_t type;
    size_t least_bits, most_bits;
} algorithms[] = {
    {"RS256", CJOSE_JWK_KTY_RSA, 2048, 8192},    {"RS384", CJOSE_JWK_KTY_RSA, 2048, 8192},
    {"RS512", CJOSE_JWK_KTY_RSA, 2048, 8192},    {"PS256", CJOSE_JWK_KTY_RSA, 2048, 8192},
    {"PS384", CJOSE_JWK_KTY_RSA, 2048, 8192},    {"PS512", CJOSE_JWK_KTY_RSA, 2048, 8192},
    {"ES256", CJOSE_JWK_KTY_EC, 256, 256},       {"ES384", CJOSE_JWK_KTY_EC, 384, 384},
    {"ES512", CJOSE_JWK_KTY_EC, 521, 528},       {"HS256", CJOSE_JWK_KTY_OCT, 256, SIZE_MAX},
    {"HS384", CJOSE_JWK_KTY_OCT, 384, SIZE_MAX}, {"HS512", CJOSE_JWK_KTY_OCT, 512, SIZE_MAX},
};

struct signing_key {
    cjose_jwk_t *jwk;
    unsigned algorithms; /* a bit for each that it may check */
};

struct key_set {
    atomic_size_t references;
    unsigned char digest[SHA256_DIGEST_LENGTH];
    size_t count;
    struct signing_key keys[];
};

static unsigned algorithms_of(const cjose_jwk_t *jwk, const char *only)
{
    const size_t bits = cjose_jwk_get_keysize(jwk, NULL);
    unsigned fitting = 0;
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        const struct algorithm *each = &algorithms[i];
        if (each->type == cjose_jwk_get_kty(jwk, NULL) && bits >= each->least_bits &&
            bits <= each->most_bits && (!only || strcmp(only, each->name) == 0))
            fitting |= 1u << i;
    }
    return fitting;
}

static bool is_for_signatures(const json_t *key)
{
    const json_t *operations = json_object_get(key, "key_ops");
    bool verifies = !operations;
    for (size_t i = 0; i < json_array_size(operations); i++)
        verifies |= slice_equal(slice_of(json_string_value(json_array_get(operations, i))),
                                SLICE("verify"));
    const char *use = json_text(key, "use");
    return verifies && (!use || strcmp(use, "sig") == 0);
}

static cjose_jwk_t *import_key(json_t *key)
{
    static const char *const encoded[] = {"n", "e", "d", "p", "q", "dp", "dq", "qi", "x", "y", "k"};
    for (size_t i = 0; i < COUNT_OF(encoded); i++)
        if (!base64_is_whole(slice_of(json_text(key, encoded[i]))))
            return NULL;
    cjose_err ignored;
    cjose_jwk_t *jwk = cjose_jwk_import_json(key, &ignored);
    ERR_clear_error();
    return jwk;
}

/* NULL if it was added, or else why not. */
static const char *add_key(struct key_set *set, json_t *key, bool is_published)
{
    if (!is_for_signatures(key))
        return "is not for checking signatures";
    if (is_published && slice_equal(slice_of(json_text(key, "kty")), SLICE("oct")))
        return "is a shared secret, which only a file may hold";
    cjose_jwk_t *jwk = import_key(key);
    if (!jwk)
        return "is not a valid RSA, EC or oct key";
    const unsigned fitting = algorithms_of(jwk, json_text(key, "alg"));
    if (!fitting) {
        cjose_jwk_release(jwk);
        return "has an unknown alg, or the wrong size (RSA needs 2048 bits, and a secret 256)";
    }
    set->keys[set->count++] = (struct signing_key){jwk, fitting};
    return NULL;
}

static struct key_set *import(json_t *document, bool is_published, struct error *skipped,
                              struct error *error)
{
    const json_t *keys = json_object_get(document, "keys");
    const bool is_one_key = !keys && json_text(document, "kty");
    const size_t count = is_one_key ? 1 : json_array_size(keys);
    if (!is_one_key && !json_is_array(keys)) {
        error_set(error, "has no list of \"keys\"%s",
                  json_text(document, "jwks_uri") ? "; give the URL that is in its jwks_uri" : "");
        return NULL;
    }
    if (count > MAX_KEYS) {
        error_set(error, "has over %d keys", MAX_KEYS);
        return NULL;
    }

    struct key_set *set = xcalloc(1, sizeof *set + count * sizeof *set->keys);
    atomic_init(&set->references, 1);
    for (size_t i = 0; i < count; i++) {
        const char *why =
            add_key(set, is_one_key ? document : json_array_get(keys, i), is_published);
        if (why && !*skipped->text)
            error_set(skipped, "key %zu %s", i + 1, why);
    }
    return set;
}

struct key_set *key_set_parse(struct slice text, bool is_published, struct error *skipped,
                              struct error *error)
{
    *skipped->text = '\0';
    text = utf8_skip_mark(text);
    json_error_t where;
    json_t *document = json_loadb(text.at, text.len, JSON_REJECT_DUPLICATES, &where);
    if (!document) {
        /* jansson's own message would quote the text, which may be a secret. */
        if (slice_contains(text, SLICE("-----BEGIN")))
            error_set(error, "is PEM; expected a JSON Web Key Set");
        else
            error_set(error, "is not valid JSON in UTF-8, at line %d, column %d", where.line,
                      where.column);
        return NULL;
    }
    struct key_set *set = import(document, is_published, skipped, error);
    json_decref(document);
    if (set)
        ASSERT(SHA256((const unsigned char *)text.at, text.len, set->digest));
    return set;
}

struct key_set *key_set_retain(struct key_set *set)
{
    if (set)
        atomic_fetch_add_explicit(&set->references, 1, memory_order_relaxed);
    return set;
}

void key_set_release(struct key_set *set)
{
    if (!set || atomic_fetch_sub(&set->references, 1) > 1)
        return;
    for (size_t i = 0; i < set->count; i++)
        cjose_jwk_release(set->keys[i].jwk);
    free(set);
}

size_t key_set_count(const struct key_set *set)
{
    return set->count;
}

struct slice key_set_digest(const struct key_set *set)
{
    return (struct slice){(const char *)set->digest, sizeof set->digest};
}

static unsigned algorithm_bit(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++)
        if (slice_equal(name, slice_of(algorithms[i].name)))
            return 1u << i;
    return 0;
}

/* cjose takes a signature's size on trust, and goes past the end of one that is too short. */
static size_t signature_size(const cjose_jwk_t *jwk, unsigned bit)
{
    const struct algorithm *algorithm = &algorithms[__builtin_ctz(bit)];
    if (algorithm->type == CJOSE_JWK_KTY_OCT)
        return algorithm->least_bits / 8; /* that of its hash */
    const size_t bytes = howmany(cjose_jwk_get_keysize(jwk, NULL), 8);
    return algorithm->type == CJOSE_JWK_KTY_EC ? 2 * bytes : bytes;
}

enum signature key_set_verify(const struct key_set *set, cjose_jws_t *token, struct slice text)
{
    for (struct slice part; slice_has(text, '.');)
        slice_next(&text, '.', &part);
    const size_t size = base64_size(text);
    const json_t *header = cjose_jws_get_protected(token);
    const unsigned algorithm = algorithm_bit(slice_of(json_text(header, "alg")));
    const char *wanted = json_text(header, "kid");
    if (!algorithm || json_object_get(header, "crit")) /* linkd knows no extension */
        return SIGNATURE_WRONG;

    bool is_known = false;
    for (const struct signing_key *key = set->keys; key < set->keys + set->count; key++) {
        const char *id = cjose_jwk_get_kid(key->jwk, NULL);
        if (wanted && id && strcmp(wanted, id) != 0)
            continue;
        is_known |= wanted && id;
        cjose_err ignored;
        if (key->algorithms & algorithm && size == signature_size(key->jwk, algorithm) &&
            cjose_jws_verify(token, key->jwk, &ignored))
            return SIGNATURE_RIGHT;
        ERR_clear_error(); /* this thread's TLS would take them for its own */
    }
    return is_known ? SIGNATURE_WRONG : SIGNATURE_UNKNOWN_KEY;
}
