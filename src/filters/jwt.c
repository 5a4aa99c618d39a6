/* JSON Web Tokens (RFC 7519), sent as bearer tokens (RFC 6750). A signature is checked on the loop,
 * and remembered. A token whose key is not known yet waits a little for the key set to be fetched.
 */
#include "base64.h"
#include "credential_cache.h"
#include "filter.h"
#include "identity.h"
#include "key_source.h"

#include "linkd/config/config.h"

#include <jansson.h>
#include <stdlib.h>

/* The issuer's clock may be ahead, and a token is used the moment that it is made. */
#define CLOCK_SKEW (5 * SECOND)

/* For a key that is not in the set. With no set yet, as just after an upgrade, every token depends
 * on the fetch, and waits for all of it. */
#define MAX_WAIT (2 * SECOND)

struct verifier {
    const struct jwt_settings *settings;
    struct key_set *file_keys; /* NULL for a URL, which has `source` */
    struct key_source *source;
    struct credential_cache *verified;
};

struct request_state {
    const char *objection; /* what is wrong with its token, if it has one */
};

struct key_wait {
    struct attachment attachment;
    struct exchange *exchange;
    struct filter_state state;
    struct key_waiter waiter;
    struct timer patience;
};

static bool asks_for_a_token(const struct generation *generation,
                             const struct route_settings *route)
{
    (void)generation;
    return route->auth && route->auth->jwt;
}

static void release_keys(void *keys)
{
    key_set_release(keys);
}

static struct key_set *load_keys(struct generation *generation, const char *file,
                                 struct error *error)
{
    struct key_set *keys = generation_find(generation, "jwks", slice_of(file));
    if (keys)
        return keys;
    struct arena arena = {0};
    struct slice text;
    struct error skipped, why;
    if (!config_read(file, &arena, &text, &why))
        error_set(error, "jwks: %s", why.text);
    else if (!(keys = key_set_parse(text, false, &skipped, &why)))
        error_set(error, "jwks: %s: %s", file, why.text);
    arena_free(&arena);
    if (!keys)
        return NULL;

    generation_keep(generation, "jwks", slice_of(file), keys, release_keys);
    if (key_set_count(keys) == 0) {
        error_set(error, "jwks: %s: has no usable key%s%s", file, *skipped.text ? ": " : "",
                  skipped.text);
        return NULL;
    }
    if (*skipped.text)
        log_warning("jwks: %s: %s, and is left out", file, skipped.text);
    return keys;
}

static void *compile(struct generation *generation, const struct route_settings *route,
                     struct error *error)
{
    const struct jwt_settings *settings = route->auth->jwt;
    if (route_meets_list(generation, route, settings->claim_headers.items))
        for (size_t i = 0; i < settings->claim_headers.count; i++)
            route_vouch_for(generation, route, slice_of(settings->claim_headers.items[i].name));

    struct verifier *verifier = ARENA_NEW(&generation->arena, struct verifier);
    verifier->settings = settings;
    if (names_a_file(settings->jwks) &&
        !(verifier->file_keys = load_keys(generation, settings->jwks, error)))
        return NULL;
    return verifier;
}

static void start(struct generation *generation, void *state)
{
    struct verifier *verifier = state;
    verifier->verified = credential_cache_hold(generation, "tokens");
    if (!verifier->file_keys)
        verifier->source = key_source_hold(generation, verifier->settings);
}

/* Claims */

static struct slice text_of(const json_t *value)
{
    return slice_of(json_string_value(value));
}

static bool is_among(const json_t *name, const struct strings *names)
{
    for (size_t i = 0; i < names->count; i++)
        if (slice_equal(text_of(name), slice_of(names->items[i])))
            return true;
    return false;
}

static bool is_meant_for(const json_t *named, const struct strings *audience)
{
    for (size_t i = 0; i < json_array_size(named); i++)
        if (is_among(json_array_get(named, i), audience))
            return true;
    return named ? is_among(named, audience) : audience->count == 0;
}

/* NULL if there is none. */
static const char *find_objection(const json_t *claims, const struct jwt_settings *settings)
{
    const json_t *expiry = json_object_get(claims, "exp"), *start = json_object_get(claims, "nbf");
    const json_t *subject = json_object_get(claims, "sub");
    const nanos now = clock_wall();
    if (!json_is_object(claims) || (expiry && !json_is_number(expiry)) ||
        (start && !json_is_number(start)))
        return "The token is malformed";
    if (expiry && json_number_value(expiry) <= in_seconds(now))
        return "The token has expired";
    if (json_number_value(start) > in_seconds(now + CLOCK_SKEW))
        return "The token is not valid yet";
    if (settings->issuer &&
        !slice_equal(text_of(json_object_get(claims, "iss")), slice_of(settings->issuer)))
        return "The token has another issuer";
    if (!is_meant_for(json_object_get(claims, "aud"), &settings->audience))
        return "The token has another audience";

    /* An upstream would trim the header, and so take the subject for another. */
    const struct slice name = text_of(subject);
    return is_field_value(name) && slice_trim(name).len == name.len && !json_is_array(subject) &&
                   !json_is_object(subject)
               ? NULL
               : "The token's subject can't be sent in a header";
}

/* A claim's own name may have dots, as a URL does. Otherwise they lead into objects. */
static const json_t *find_claim(const json_t *claims, const char *name)
{
    const json_t *found = json_object_get(claims, name);
    if (found)
        return found;
    struct slice rest = slice_of(name), step;
    while (slice_next(&rest, '.', &step))
        claims = json_object_getn(claims, step.at, step.len);
    return claims;
}

static bool is_list_of_words(const json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++) {
        const struct slice word = text_of(json_array_get(value, i));
        if (word.len == 0 || slice_has(word, ',') || !is_field_value(word))
            return false;
    }
    return json_is_array(value);
}

/* Text as it is, a list of words with commas between them, and all else as JSON. */
static struct slice claim_text(const json_t *value, struct arena *arena)
{
    if (!value || json_is_null(value))
        return SLICE("");
    if (json_is_string(value))
        return arena_copy(arena, text_of(value));
    if (is_list_of_words(value)) {
        struct chain words = {0};
        for (size_t i = 0; i < json_array_size(value); i++)
            chain_printf(&words, "%s%s", i ? "," : "", json_string_value(json_array_get(value, i)));
        return chain_take_text(&words, arena);
    }
    char *json = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    const struct slice text = arena_copy(arena, slice_of(json));
    free(json);
    return text;
}

static void admit(struct exchange *exchange, const json_t *claims,
                  const struct jwt_settings *settings)
{
    struct request_context *context = context_of(exchange);
    struct arena *arena = &exchange->arena;
    identity_set(context, claim_text(json_object_get(claims, "sub"), arena));
    if (!settings->pass_credentials)
        context->credential = SLICE("Authorization");

    struct headers *headers = ARENA_NEW(arena, struct headers);
    for (size_t i = 0; i < settings->claim_headers.count; i++) {
        const struct name_value *wanted = &settings->claim_headers.items[i];
        /* HTTP/2 refuses a value with spaces around it. */
        const struct slice text = slice_trim(claim_text(find_claim(claims, wanted->value), arena));
        if (text.len && is_field_value(text))
            headers_add_named(headers, arena, arena_copy(arena, slice_of(wanted->name)), text);
    }
    context->claims = headers;
}

static const char *judge_claims(struct exchange *exchange, const cjose_jws_t *token,
                                const struct jwt_settings *settings)
{
    uint8_t *payload;
    size_t len;
    cjose_err ignored;
    json_t *claims = cjose_jws_get_plaintext(token, &payload, &len, &ignored)
                         ? json_loadb((const char *)payload, len, JSON_REJECT_DUPLICATES, NULL)
                         : NULL;
    const char *objection = find_objection(claims, settings);
    if (!objection)
        admit(exchange, claims, settings);
    json_decref(claims);
    return objection;
}

/* Signatures */

enum verdict { ADMITTED, REFUSED, KEY_IS_UNKNOWN, NO_KEYS };

static enum signature check_signature(struct credential_cache *verified, const struct key_set *keys,
                                      struct slice text, cjose_jws_t *token)
{
    const struct credential_digest digest =
        credential_digest_of(verified, key_set_digest(keys), text);
    if (credential_cache_has(verified, &digest, loop_now()))
        return SIGNATURE_RIGHT;
    const enum signature signature = key_set_verify(keys, token, text);
    if (signature == SIGNATURE_RIGHT)
        credential_cache_add(verified, &digest, loop_now());
    return signature;
}

static enum verdict judge_token(struct exchange *exchange, struct filter_state state,
                                struct slice text, cjose_jws_t *token)
{
    const struct verifier *verifier = state.route;
    struct request_state *own = state.request;
    struct key_set *fetched = verifier->source ? key_source_keys(verifier->source) : NULL;
    const struct key_set *keys = fetched ? fetched : verifier->file_keys;
    if (!keys)
        return NO_KEYS;
    const enum signature signature = check_signature(verifier->verified, keys, text, token);
    key_set_release(fetched);

    own->objection = signature == SIGNATURE_RIGHT
                         ? judge_claims(exchange, token, verifier->settings)
                         : "No known key has signed the token";
    if (signature == SIGNATURE_UNKNOWN_KEY)
        return KEY_IS_UNKNOWN;
    return own->objection ? REFUSED : ADMITTED;
}

/* NULL if it is malformed. */
static cjose_jws_t *import_token(struct slice text, struct arena *arena)
{
    size_t count = 0;
    for (struct slice rest = text, part; slice_next(&rest, '.', &part); count++)
        if (part.len == 0 || !base64_is_whole(part))
            return NULL;
    cjose_err ignored;
    return count == 3 && text.at[text.len - 1] != '.'
               ? cjose_jws_import(arena_copy(arena, text).at, text.len, &ignored)
               : NULL;
}

static enum verdict judge(struct exchange *exchange, struct filter_state state)
{
    const struct slice text = request_credentials(&exchange->request, SLICE("Bearer"));
    if (text.len == 0)
        return REFUSED;
    cjose_jws_t *token = import_token(text, &exchange->arena);
    if (!token) {
        ((struct request_state *)state.request)->objection = "The token is malformed";
        return REFUSED;
    }
    const enum verdict verdict = judge_token(exchange, state, text, token);
    cjose_jws_release(token);
    return verdict;
}

static enum filter_result conclude(struct exchange *exchange, enum verdict verdict)
{
    if (verdict == ADMITTED)
        return FILTER_PASS;
    exchange_fail(exchange, verdict == NO_KEYS ? REASON_KEYS_UNAVAILABLE : REASON_UNAUTHORIZED);
    return FILTER_STOP;
}

/* Waiting for keys */

static void stop_waiting(struct attachment *attachment)
{
    struct key_wait *wait = CONTAINER_OF(attachment, struct key_wait, attachment);
    timer_cancel(&wait->patience);
    key_source_leave(&wait->waiter);
}

static void judge_again(struct key_wait *wait)
{
    struct exchange *exchange = wait->exchange;
    stop_waiting(&wait->attachment);
    if (!exchange_is_decided(exchange) &&
        conclude(exchange, judge(exchange, wait->state)) == FILTER_PASS)
        pipeline_resume(exchange);
    exchange_advance(exchange);
}

static void on_fetch_ended(struct mail *mail, unsigned bits)
{
    (void)bits;
    judge_again(CONTAINER_OF(mail, struct key_wait, waiter.mail));
}

static void on_patience_ended(struct timer *timer)
{
    judge_again(CONTAINER_OF(timer, struct key_wait, patience));
}

/* False if there is nothing to wait for. */
static bool await_keys(struct exchange *exchange, struct filter_state state, nanos until)
{
    const struct verifier *verifier = state.route;
    struct loop *loop = exchange->loop_context->loop;
    struct key_wait *wait = ARENA_NEW(&exchange->arena, struct key_wait);
    *wait = (struct key_wait){
        .exchange = exchange,
        .state = state,
        .waiter = {loop, .mail = {.name = "checking a token again", .deliver = on_fetch_ended}},
    };
    if (!key_source_await(verifier->source, &wait->waiter))
        return false;
    timer_init(&wait->patience, loop, wait->waiter.mail.name, on_patience_ended);
    timer_set(&wait->patience, until);
    exchange_attach(exchange, &wait->attachment, stop_waiting);
    return true;
}

static enum filter_result check_token(struct exchange *exchange, struct filter_state state)
{
    const struct verifier *verifier = state.route;
    const enum verdict verdict = judge(exchange, state);
    if (!verifier->source || verdict == ADMITTED || verdict == REFUSED)
        return conclude(exchange, verdict);
    if (await_keys(exchange, state, verdict == NO_KEYS ? NEVER : loop_now() + MAX_WAIT))
        return FILTER_STOP;
    return conclude(exchange, judge(exchange, state)); /* a fetch may have ended just now */
}

static void add_challenge(const struct exchange *exchange, struct filter_state state,
                          struct outgoing *head)
{
    if (head->origin != FROM_FAILURE || exchange->reason != REASON_UNAUTHORIZED)
        return;
    const char *objection = ((const struct request_state *)state.request)->objection;
    const struct slice challenge =
        objection
            ? arena_printf(head->arena, "Bearer error=\"invalid_token\", error_description=\"%s\"",
                           objection)
            : SLICE("Bearer");
    headers_add(&head->response->headers, head->arena, HEADER_WWW_AUTHENTICATE, challenge);
}

const struct filter jwt_filter = {
    .applies = asks_for_a_token,
    .compile = compile,
    .start = start,
    .on_request = check_token,
    .on_head = add_challenge,
    .request_size = sizeof(struct request_state),
    .is_guard = true,
};
