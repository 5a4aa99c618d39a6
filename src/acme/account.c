#include "account.h"

#include "storage.h"

#include "linkd/base/json.h"
#include "linkd/config/config.h"

#include <errno.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <unistd.h>

static struct slice digest_of(struct slice text, size_t len, struct arena *arena)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)text.at, text.len, digest);
    return base64url(digest, len, arena);
}

/* The host is for people, and the digest tells two directories on it apart. */
static const char *folder_for(struct account *account)
{
    enum { DIGEST_BYTES = 6, MOST_OF_HOST = 100 };
    const char *host = account->directory + strlen("https://");
    const int len = (int)MIN(strcspn(host, ":/?"), MOST_OF_HOST);
    const struct slice digest =
        digest_of(slice_of(account->directory), DIGEST_BYTES, &account->arena);
    return arena_printf(&account->arena, "%s/%.*s-%s", account->storage, len, host, digest.at).at;
}

static const char *key_path(const struct account *account, struct arena *arena)
{
    return arena_printf(arena, "%s/account.jwk", account->folder).at;
}

/* The key that is in use, or else a new one. */
static bool store_key_if_missing(const struct account *account, const char *path,
                                 struct error *error)
{
    if (access(path, F_OK) == 0 || errno != ENOENT)
        return true;
    cjose_err ignored;
    cjose_jwk_t *key = account->key ? cjose_jwk_retain(account->key, &ignored)
                                    : cjose_jwk_create_EC_random(CJOSE_JWK_EC_P_256, &ignored);
    char *text = cjose_jwk_to_json(key, true, &ignored);
    ASSERT(text);
    const bool is_written = storage_write(path, slice_of(text), error);
    cjose_get_dealloc()(text);
    cjose_jwk_release(key);
    return is_written;
}

/* cjose takes an empty one for none, and aborts on some base64. */
static bool has_number(const json_t *members, const char *name)
{
    enum { DIGITS_OF_256_BITS = 43 };
    const struct slice text = slice_of(json_text(members, name));
    return text.len == DIGITS_OF_256_BITS && is_base64url(text);
}

/* cjose works the public part out anew, so a damaged private one would be another account's. */
static bool has_public_part(const cjose_jwk_t *key, const json_t *members)
{
    json_t *public = jwk_public(key);
    const bool is_same = text_equal(json_text(public, "x"), json_text(members, "x")) &&
                         text_equal(json_text(public, "y"), json_text(members, "y"));
    json_decref(public);
    return is_same;
}

static bool load_key(struct account *account, struct error *error)
{
    struct arena *arena = &account->arena;
    const char *path = key_path(account, arena);
    struct slice text;
    if (!config_read(path, arena, &text, error))
        return false;

    cjose_err ignored;
    json_t *members = json_loads(text.at, 0, NULL);
    if (text_equal(json_text(members, "kty"), "EC") &&
        text_equal(json_text(members, "crv"), "P-256") && has_number(members, "d") &&
        has_number(members, "x") && has_number(members, "y"))
        account->key = cjose_jwk_import_json(members, &ignored);
    const bool is_whole = account->key && has_public_part(account->key, members);
    json_decref(members);
    if (!is_whole)
        return error_set(error,
                         "%s holds no private P-256 key; restore it, or remove it to "
                         "start a new account",
                         path);
    account->thumbprint =
        digest_of(json_canonical(jwk_public(account->key), arena), SHA256_DIGEST_LENGTH, arena);
    return true;
}

/* Replicas that start together must come to one key. */
bool account_prepare_storage(const struct account *account, struct error *error)
{
    if (!storage_make_folder(account->storage, error))
        return false;
    struct arena arena = {0};
    int lock = storage_lock(arena_printf(&arena, "%s/lock", account->storage).at, true, error);
    const bool is_ready =
        lock >= 0 && storage_claim(account->storage, error) &&
        storage_make_folder(arena_printf(&arena, "%s/hosts", account->folder).at, error) &&
        storage_make_folder(arena_printf(&arena, "%s/challenges", account->folder).at, error) &&
        store_key_if_missing(account, key_path(account, &arena), error);
    storage_unlock(&lock);
    arena_free(&arena);
    return is_ready;
}

struct account *account_open(const struct acme_settings *settings, struct error *error)
{
    struct account *account = xcalloc(1, sizeof *account);
    struct arena *arena = &account->arena;
    account->directory = arena_strdup(arena, settings->directory);
    account->ca_file = arena_strdup(arena, settings->ca_file);
    account->email = arena_strdup(arena, settings->email);
    if (settings->external_account) {
        account->binding_id = arena_strdup(arena, settings->external_account->key_id);
        account->binding_secret = arena_strdup(arena, settings->external_account->hmac_key);
    }
    account->storage = storage_folder(settings, arena);
    account->folder = folder_for(account);
    if (account_prepare_storage(account, error) && load_key(account, error))
        return account;
    account_close(account);
    return NULL;
}

void account_close(struct account *account)
{
    if (!account)
        return;
    if (account->key)
        cjose_jwk_release(account->key);
    free(account->url);
    arena_free(&account->arena);
    free(account);
}

bool account_matches(const struct account *account, const struct acme_settings *settings)
{
    const struct external_account_settings none = {0};
    const struct external_account_settings *binding =
        settings->external_account ? settings->external_account : &none;
    struct arena arena = {0};
    const bool matches = account && text_equal(account->directory, settings->directory) &&
                         text_equal(account->ca_file, settings->ca_file) &&
                         text_equal(account->email, settings->email) &&
                         text_equal(account->binding_id, binding->key_id) &&
                         text_equal(account->binding_secret, binding->hmac_key) &&
                         text_equal(account->storage, storage_folder(settings, &arena));
    arena_free(&arena);
    return matches;
}

json_t *account_contact(const struct account *account)
{
    return account->email ? json_pack("[s+]", "mailto:", account->email) : json_array();
}

/* RFC 8555, 7.3.4. The file's reader has checked the secret. */
static json_t *binding_for(const struct account *account, const char *url)
{
    cjose_err ignored;
    uint8_t *secret;
    size_t len;
    ASSERT(cjose_base64url_decode(account->binding_secret, strlen(account->binding_secret), &secret,
                                  &len, &ignored));
    cjose_jwk_t *key = cjose_jwk_create_oct_spec(secret, len, &ignored);
    struct arena arena = {0};
    json_t *binding = jws_sign(key,
                               json_pack("{s:s, s:s, s:s}", "alg", "HS256", "kid",
                                         account->binding_id, "url", url ? url : ""),
                               json_canonical(jwk_public(account->key), &arena));
    arena_free(&arena);
    cjose_jwk_release(key);
    cjose_get_dealloc()(secret);
    return binding;
}

json_t *account_application(const struct account *account, const char *url)
{
    return json_pack("{s:b, s:o*, s:o*}", "termsOfServiceAgreed", true, "contact",
                     account->email ? account_contact(account) : NULL, "externalAccountBinding",
                     account->binding_id ? binding_for(account, url) : NULL);
}
