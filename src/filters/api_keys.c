/* API keys, of which linkd knows only the SHA-256 digests. */
#include "filter.h"
#include "identity.h"
#include "lines.h"

#include "linkd/base/table.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdlib.h>

struct api_key {
    struct slice name;
    unsigned line;
    unsigned char digest[SHA256_DIGEST_LENGTH];
};

struct api_keys {
    struct arena arena;
    struct table by_index;
    EVP_MD *sha256; /* fetched once, since that takes locks and may read OpenSSL's settings */
};

/* A digest's first half finds its entry at a cost that does not grow with the file, and the whole
 * is then compared in constant time. How long the finding takes says nothing of any key, as it
 * depends on a keyed hash of the digest. */
static struct slice index_of(const unsigned char *digest)
{
    return (struct slice){(const char *)digest, SHA256_DIGEST_LENGTH / 2};
}

static bool parse_digest(struct slice text, unsigned char *digest)
{
    if (text.len != 2 * SHA256_DIGEST_LENGTH)
        return false;
    for (size_t i = 0; i < SHA256_DIGEST_LENGTH; i++) {
        const int high = hex_value(text.at[2 * i]), low = hex_value(text.at[2 * i + 1]);
        if (high < 0 || low < 0)
            return false;
        digest[i] = (unsigned char)(high * 16 + low);
    }
    return true;
}

static struct slice take_word(struct slice *rest)
{
    const struct slice word =
        slice_upto(*rest, MIN(slice_find(*rest, ' '), slice_find(*rest, '\t')));
    *rest = slice_trim(slice_from(*rest, word.len));
    return word;
}

/* A name and a digest in either order, and perhaps a comment. */
static bool parse_key(struct slice line, struct api_key *key)
{
    const struct slice first = take_word(&line), second = take_word(&line);
    if (parse_digest(second, key->digest))
        key->name = slice_upto(first, first.len - (first.at[first.len - 1] == ':'));
    else if (parse_digest(first, key->digest))
        key->name = second;
    return key->name.len && is_field_value(key->name) && key->name.at[0] != '#' &&
           (line.len == 0 || line.at[0] == '#');
}

/* An error never quotes the line, which may hold a key that was pasted in by mistake. */
static bool add_key(void *object, struct slice line, unsigned number, struct error *error)
{
    struct api_keys *keys = object;
    struct api_key *key = ARENA_NEW(&keys->arena, struct api_key);
    key->line = number;
    if (!parse_key(line, key))
        return error_set(error, "expected a name and a SHA-256 digest of 64 hexadecimal digits, as "
                                "`printf %%s KEY | sha256sum` prints it");

    const struct api_key *earlier = table_get(&keys->by_index, index_of(key->digest));
    if (earlier)
        return error_set(error, "line %u has the same digest; a key has one name", earlier->line);
    table_put(&keys->by_index, index_of(key->digest), key);
    return true;
}

static void destroy_keys(void *object)
{
    struct api_keys *keys = object;
    EVP_MD_free(keys->sha256);
    table_free(&keys->by_index);
    arena_free(&keys->arena);
    free(keys);
}

static bool asks_for_a_key(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return route->auth && route->auth->api_keys;
}

/* Routes that name the same file share its keys. */
static void *load_keys(struct generation *generation, const struct route_settings *route,
                       struct error *error)
{
    const char *file = route->auth->api_keys->file;
    struct api_keys *keys = generation_find(generation, "api_keys", slice_of(file));
    if (keys)
        return keys;
    keys = xcalloc(1, sizeof *keys);
    generation_keep(generation, "api_keys", slice_of(file), keys, destroy_keys);
    keys->sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
    if (!keys->sha256)
        error_set(error, "api_keys: OpenSSL offers no SHA-256");
    return keys->sha256 && lines_read("api_keys", file, &keys->arena, add_key, keys, error) ? keys
                                                                                            : NULL;
}

static bool is_bearer(const struct api_key_settings *settings)
{
    return slice_equal_nocase(slice_of(settings->header), SLICE("Authorization"));
}

static struct slice offered_key(const struct api_key_settings *settings,
                                const struct headers *headers)
{
    const struct slice name = slice_of(settings->header), scheme = SLICE("Bearer ");
    struct slice key = SLICE("");
    size_t count = 0;
    HEADERS_FOR_EACH (header, headers) {
        if (slice_equal_nocase(header->name, name)) {
            key = header->value;
            count++;
        }
    }
    if (is_bearer(settings) && slice_starts_with_nocase(key, scheme))
        key = slice_trim(slice_from(key, scheme.len));
    return count == 1 ? key : SLICE("");
}

/* The key's name. Empty if the request has none, several, or a wrong one. */
static struct slice identify(const struct api_keys *keys, const struct api_key_settings *settings,
                             const struct headers *headers)
{
    const struct slice offered = offered_key(settings, headers);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (offered.len == 0 || !EVP_Digest(offered.at, offered.len, digest, NULL, keys->sha256, NULL))
        return SLICE("");
    const struct api_key *key = table_get(&keys->by_index, index_of(digest));
    return key && CRYPTO_memcmp(key->digest, digest, sizeof digest) == 0 ? key->name : SLICE("");
}

static struct slice challenge(const struct api_key_settings *settings, struct arena *arena)
{
    if (is_bearer(settings))
        return SLICE("Bearer");
    return ARENA_JOIN(arena, SLICE("ApiKey header=\""), slice_of(settings->header), SLICE("\""));
}

static enum filter_result check_key(struct exchange *exchange, struct filter_state state)
{
    struct request_context *context = context_of(exchange);
    const struct api_key_settings *settings = context->route->settings->auth->api_keys;
    const struct slice name = identify(state.route, settings, &exchange->request.headers);
    if (name.len == 0) {
        exchange_fail(exchange, REASON_UNAUTHORIZED);
        return FILTER_STOP;
    }
    identity_set(context, arena_copy(&exchange->arena, name));
    context->credential = slice_of(settings->header);
    return FILTER_PASS;
}

static void add_challenge(const struct exchange *exchange, struct filter_state state,
                          struct outgoing *head)
{
    (void)state;
    if (head->origin == FROM_FAILURE && exchange->reason == REASON_UNAUTHORIZED)
        headers_add(&head->response->headers, head->arena, HEADER_WWW_AUTHENTICATE,
                    challenge(context_of(exchange)->route->settings->auth->api_keys, head->arena));
}

const struct filter api_keys_filter = {
    .applies = asks_for_a_key,
    .compile = load_keys,
    .on_request = check_key,
    .on_head = add_challenge,
    .is_guard = true,
};
