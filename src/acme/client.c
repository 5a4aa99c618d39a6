#include "client.h"

#include "storage.h"

#include "linkd/base/json.h"
#include "linkd/base/utf8.h"
#include "linkd/http/date.h"
#include "linkd/upstream/download.h"

#include <stdlib.h>

#define REQUEST_TIMEOUT (30 * SECOND)

enum { MOST_NONCE_TRIES = 20 };

typedef void download_handler(const struct download_result *result, void *client);

static void send_signed(struct acme_client *client);

/* Replies */

static const char *problem_name(const json_t *problem)
{
    const char *type = json_text(problem, "type"), *colon = type ? strrchr(type, ':') : NULL;
    return colon ? colon + 1 : "";
}

static struct slice spell_problem(const json_t *problem, struct arena *arena)
{
    const char *name = problem_name(problem), *detail = json_text(problem, "detail");
    return arena_printf(arena, "%s%s%s", name, *name ? ": " : "",
                        detail ? detail : "no reason was given");
}

const char *problem_text(const json_t *problem, struct arena *arena)
{
    const struct slice text = spell_problem(problem, arena);
    const json_t *first = json_array_get(json_object_get(problem, "subproblems"), 0);
    return (first ? ARENA_JOIN(arena, text, SLICE("; "), spell_problem(first, arena)) : text).at;
}

static const char *header_text(const struct download_result *result, const char *name,
                               struct arena *arena)
{
    const struct header *header = headers_find_named(&result->headers, slice_of(name));
    return header ? arena_copy(arena, header->value).at : NULL;
}

static double seconds_to_wait(const char *retry_after)
{
    uint64_t seconds;
    time_t date;
    double wait = 0;
    if (slice_to_u64(slice_of(retry_after), &seconds))
        wait = (double)seconds;
    else if (http_date_parse(slice_of(retry_after), &date))
        wait = (double)date - in_seconds(clock_wall());
    return MIN(MAX(wait, 0), LONGEST_RETRY_AFTER);
}

static struct reply read_reply(struct acme_client *client, const struct download_result *result,
                               struct arena *arena)
{
    client->download = NULL;
    if (result->error)
        return (struct reply){
            .error = arena_printf(arena, "no answer from the authority: %s", result->error).at,
            .problem = ""};

    const char *nonce = header_text(result, "Replay-Nonce", arena);
    if (is_base64url(slice_of(nonce)))
        text_replace(&client->nonce, nonce);
    struct reply reply = {
        .problem = "",
        .status = result->status,
        .json = json_loadb(result->body.at, result->body.len, 0, NULL),
        .body = result->body,
        .location = header_text(result, "Location", arena),
        .retry_after = seconds_to_wait(header_text(result, "Retry-After", arena)),
    };
    if (!utf8_is_valid(slice_of(reply.location)))
        reply.location = NULL;
    if (result->status / 100 != 2) {
        reply.problem = problem_name(reply.json);
        reply.error = arena_printf(arena, "the authority answered %u: %s", result->status,
                                   problem_text(reply.json, arena))
                          .at;
    }
    return reply;
}

/* Passes the reply to `check`, and then to the caller, unless `check` has sent another request. */
static void take_reply(struct acme_client *client, const struct download_result *result,
                       bool (*check)(struct acme_client *client, struct reply *reply))
{
    struct arena arena = {0};
    struct reply reply = read_reply(client, result, &arena);
    if (!check || check(client, &reply))
        client->handle(client, &reply);
    json_decref(reply.json);
    arena_free(&arena);
}

/* Requests */

static void send_request(struct acme_client *client, const char *method, const char *url,
                         struct slice body, download_handler *done)
{
    struct name_value type = {"Content-Type", "application/jose+json"};
    const bool is_https = slice_starts_with_nocase(slice_of(url), SLICE("https://"));
    const struct download_request request = {
        .url = is_https ? url : "",
        .method = method,
        .headers = {&type, body.at != NULL},
        .body = body,
        .ca_file = client->account->ca_file,
        .timeout = REQUEST_TIMEOUT,
        .max_body = MIB,
        .done = done,
        .context = client,
    };
    client->download = download_start(client->loop, &request);
}

static bool check_directory(struct acme_client *client, struct reply *reply)
{
    if (!reply->error && !json_text(reply->json, "newOrder"))
        reply->error = "acme.directory is not the URL of an ACME directory";
    client->directory = json_incref(reply->json);
    return true;
}

static void on_directory(const struct download_result *result, void *client)
{
    take_reply(client, result, check_directory);
}

void client_open(struct acme_client *client, struct loop *loop, const struct account *account,
                 reply_handler *handle)
{
    *client = (struct acme_client){.loop = loop, .account = account, .handle = handle};
    send_request(client, "GET", account->directory, (struct slice){0}, on_directory);
}

void client_close(struct acme_client *client)
{
    if (client->download)
        download_cancel(client->download);
    json_decref(client->directory);
    free(client->key_id);
    free(client->nonce);
    free(client->url);
    free(client->payload);
}

static void on_got(const struct download_result *result, void *client)
{
    take_reply(client, result, NULL);
}

void client_get(struct acme_client *client, const char *url, reply_handler *handle)
{
    client->handle = handle;
    send_request(client, "GET", url, (struct slice){0}, on_got);
}

static bool check_nonce(struct acme_client *client, struct reply *reply)
{
    if (!reply->error && !client->nonce)
        reply->error = "the authority gave no nonce";
    if (reply->error)
        return true;
    send_signed(client);
    return false;
}

static void on_nonce(const struct download_result *result, void *client)
{
    take_reply(client, result, check_nonce);
}

static bool check_post(struct acme_client *client, struct reply *reply)
{
    if (!text_equal(reply->problem, "badNonce") || ++client->tries == MOST_NONCE_TRIES)
        return true;
    send_signed(client);
    return false;
}

static void on_posted(const struct download_result *result, void *client)
{
    take_reply(client, result, check_post);
}

static void send_signed(struct acme_client *client)
{
    if (!client->nonce) {
        send_request(client, "HEAD", json_text(client->directory, "newNonce"), (struct slice){0},
                     on_nonce);
        return;
    }
    const cjose_jwk_t *key = client->account->key;
    json_t *header = json_pack("{s:s, s:s, s:s, s:s*, s:o*}", "alg", "ES256", "nonce",
                               client->nonce, "url", client->url, "kid", client->key_id, "jwk",
                               client->key_id ? NULL : jwk_public(key));
    struct arena arena = {0};
    send_request(client, "POST", client->url,
                 json_canonical(jws_sign(key, header, slice_of(client->payload)), &arena),
                 on_posted);
    arena_free(&arena);
    text_replace(&client->nonce, NULL);
}

void client_post(struct acme_client *client, const char *url, json_t *payload,
                 reply_handler *handle)
{
    struct arena arena = {0};
    text_replace(&client->url, url ? url : "");
    text_replace(&client->payload, payload ? json_canonical(payload, &arena).at : NULL);
    arena_free(&arena);
    client->handle = handle;
    client->tries = 0;
    send_signed(client);
}
