/* Basic authentication (RFC 7617), from a file as htpasswd writes it. A password is hashed on a
 * pool of its own, and a right one is remembered, so those who are logged in never wait for that
 * pool. */
#include "base64.h"
#include "credential_cache.h"
#include "filter.h"
#include "identity.h"
#include "lines.h"
#include "password.h"
#include "proxy.h"

#include "linkd/base/utf8.h"
#include "linkd/config/config.h"
#include "linkd/config/demand.h"

#include <cjose/cjose.h>
#include <stdlib.h>

/* htpasswd takes 255 bytes of name and of password. The cost of some hashes grows with more. */
enum { MAX_ENCODED = 1024, MAX_WAITING = 4096 };

struct user {
    struct slice name;
    const char *hash; /* NULL if locked out */
    unsigned line;
};

struct users {
    struct arena arena;
    struct table by_name;
    ARRAY_OF(const char *) hashes;
    size_t capacity;
    const struct password_schemes *schemes;
    const struct live_pool *pool;
    struct credential_cache *verified;
};

/* One password on its way through the pool, whose worker writes only `is_right`. */
struct login {
    struct job_stage work;
    struct credential_cache *verified;
    struct credential_digest digest;
    const struct user *user; /* NULL if there is none of that name */
    const char *password, *hash;
    bool is_right;
};

/* NAME:HASH, and perhaps :COMMENT. A hash that starts with ! or * locks its user out. */
static bool add_user(void *object, struct slice line, unsigned number, struct error *error)
{
    struct users *users = object;
    const size_t colon = slice_find(line, ':');
    const struct slice name = slice_trim(slice_upto(line, colon));
    struct slice hash = slice_from(line, colon + 1);
    hash = slice_trim(slice_before(hash, ':'));
    if (name.len == 0 || hash.len == 0 || !is_field_value(name))
        return error_set(error, "expected NAME:HASH, as `htpasswd -B FILE NAME` writes it");
    if (!utf8_is_valid(name))
        return error_set(error, "the name is not UTF-8, which is what browsers send");

    const struct user *earlier = table_get(&users->by_name, name);
    if (earlier)
        return error_set(error, "%.*s is on line %u too; a user has one password", SLICE_ARG(name),
                         earlier->line);
    struct user *user = ARENA_NEW(&users->arena, struct user);
    *user = (struct user){name, .line = number};
    table_put(&users->by_name, name, user);
    if (hash.at[0] == '!' || hash.at[0] == '*')
        return true;

    user->hash = arena_copy(&users->arena, hash).at;
    struct error why;
    if (!password_hash_is_usable(users->schemes, user->hash, &why))
        return error_set(error, "%.*s %s; set it again with `htpasswd -B`", SLICE_ARG(name),
                         why.text);
    users->hashes.items =
        xgrow(users->hashes.items, users->hashes.count, &users->capacity, sizeof user->hash);
    users->hashes.items[users->hashes.count++] = user->hash;
    return true;
}

static void destroy_users(void *object)
{
    struct users *users = object;
    table_free(&users->by_name);
    arena_free(&users->arena);
    free(users->hashes.items);
    free(users);
}

static bool asks_for_a_password(const struct generation *generation,
                                const struct route_settings *route)
{
    (void)generation;
    return route->auth && route->auth->basic;
}

/* Routes that name the same file share its users. */
static void *load_users(struct generation *generation, const struct route_settings *route,
                        struct error *error)
{
    const char *file = route->auth->basic->file;
    struct users *users = generation_find(generation, "htpasswd", slice_of(file));
    if (users)
        return users;
    users = xcalloc(1, sizeof *users);
    generation_keep(generation, "htpasswd", slice_of(file), users, destroy_users);

    const unsigned threads = demand_password_threads(generation->config);
    users->pool = generation_add_pool(generation, PASSWORD_POOL, threads, MAX_WAITING);

    struct password_schemes *schemes = password_schemes_create();
    users->schemes = schemes;
    const bool is_valid = lines_read("basic", file, &users->arena, add_user, users, error);
    users->schemes = NULL;
    password_schemes_destroy(schemes);
    return is_valid ? users : NULL;
}

static void hold_credential_cache(struct generation *generation, void *state)
{
    ((struct users *)state)->verified = credential_cache_hold(generation, "passwords");
}

/* The name, a colon and the password, with a NUL after them. Empty if they are malformed. */
static struct slice decode_credentials(struct exchange *exchange)
{
    const struct slice encoded = request_credentials(&exchange->request, SLICE("Basic"));
    uint8_t *bytes;
    size_t len;
    if (encoded.len == 0 || encoded.len > MAX_ENCODED || !base64_is_whole(encoded) ||
        !cjose_base64_decode(encoded.at, encoded.len, &bytes, &len, NULL))
        return SLICE("");
    const struct slice text = arena_copy(&exchange->arena, (struct slice){(char *)bytes, len});
    cjose_get_dealloc()(bytes);
    return slice_has(text, ':') && !slice_has(text, '\0') ? text : SLICE("");
}

static void admit(struct exchange *exchange, const struct user *user)
{
    struct request_context *context = context_of(exchange);
    identity_set(context, arena_copy(&exchange->arena, user->name));
    if (!context->route->settings->auth->basic->pass_credentials)
        context->credential = SLICE("Authorization");
}

/* A page's requests come together, and only the first of them need be hashed. */
static void hash_password(struct job *job, struct loop *loop)
{
    (void)loop;
    struct login *login = CONTAINER_OF(job, struct login, work.job);
    login->is_right = credential_cache_has(login->verified, &login->digest, loop_now()) ||
                      (password_matches(login->password, login->hash) && login->user);
    if (login->is_right)
        credential_cache_add(login->verified, &login->digest, loop_now());
    job_finish(job, RESULT_SERVED);
}

static void take_verdict(struct stage *stage)
{
    const struct login *login = CONTAINER_OF(stage, struct login, work.stage);
    if (stage->failure || !login->is_right) {
        exchange_fail(stage->exchange, stage->failure ? stage->failure : REASON_UNAUTHORIZED);
        return;
    }
    admit(stage->exchange, login->user);
    exchange_set_deadline(stage->exchange, NEVER);
    pipeline_resume(stage->exchange);
}

static const struct user *find_unlocked(const struct users *users, struct slice name)
{
    const struct user *user = table_get(&users->by_name, name);
    return user && user->hash ? user : NULL;
}

static enum filter_result check_password(struct exchange *exchange, struct filter_state state)
{
    static const struct job_ops ops = {.start = hash_password, .done = job_stage_done};
    const struct users *users = state.route;
    const struct slice credentials = decode_credentials(exchange);
    if (credentials.len == 0 || users->hashes.count == 0) {
        exchange_fail(exchange, REASON_UNAUTHORIZED);
        return FILTER_STOP;
    }

    /* An unknown name is held against some user's hash, so that it takes as long to refuse. */
    const struct slice name = slice_before(credentials, ':');
    const struct user *user = find_unlocked(users, name);
    const char *hash =
        user ? user->hash : users->hashes.items[slice_hash(name) % users->hashes.count];
    const struct credential_digest digest =
        credential_digest_of(users->verified, user ? slice_of(hash) : SLICE(""), credentials);
    if (credential_cache_has(users->verified, &digest, loop_now()) && user) {
        admit(exchange, user);
        return FILTER_PASS;
    }

    struct login *login = ARENA_NEW(&exchange->arena, struct login);
    *login = (struct login){
        .work.job.ops = &ops,
        .verified = users->verified,
        .digest = digest,
        .user = user,
        .password = credentials.at + name.len + 1,
        .hash = hash,
    };
    exchange_set_deadline(exchange, context_of(exchange)->route->settings->deadline);
    proxy_submit_job(exchange, &login->work, users->pool, take_verdict);
    return FILTER_STOP;
}

static void add_challenge(const struct exchange *exchange, struct filter_state state,
                          struct outgoing *head)
{
    (void)state;
    if (head->origin != FROM_FAILURE || exchange->reason != REASON_UNAUTHORIZED)
        return;
    const char *realm = context_of(exchange)->route->settings->auth->basic->realm;
    headers_add(&head->response->headers, head->arena, HEADER_WWW_AUTHENTICATE,
                arena_printf(head->arena, "Basic realm=\"%s\", charset=\"UTF-8\"", realm));
}

const struct filter basic_auth_filter = {
    .applies = asks_for_a_password,
    .compile = load_users,
    .start = hold_credential_cache,
    .on_request = check_password,
    .on_head = add_challenge,
    .is_guard = true,
};
