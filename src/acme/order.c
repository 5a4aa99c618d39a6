/* One attempt to get one host a certificate (RFC 8555, 7.4). Each on_ function takes one reply.
 *
 *   directory ─► account ─► order ─ pending ─► authorization ─► challenge ─► authorization ─┐
 *                             ▲ ├── ready ───► finalize ─┐                                  │
 *                             │ ├── processing ─► wait ──┤                                  │
 *                             │ └── valid ───► certificate                                  │
 *                             └──────────────────────────┴──────────────────────────────────┘
 *
 * The order's URL and its key are stored as soon as they exist. An attempt that follows a crash
 * enters at "order", and so orders nothing twice. */
#include "internal.h"
#include "x509.h"

#include "linkd/base/json.h"
#include "linkd/config/config.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#define ORDER_TIMEOUT (5 * MINUTE)
#define FIRST_PAUSE (250 * MILLISECOND)
#define LONGEST_PAUSE (8 * SECOND)
#define NEXT_KEY "next.key"

/* An order's URLs may be bad for good, so it is resumed only this often: for some eight minutes. */
enum { MOST_OUTAGES = 8 };

typedef void step(struct order *order);

struct order {
    struct acme_client client;
    struct host *host;
    struct arena arena;
    nanos deadline;
    int account_lock;

    bool counts; /* it has done something that the authority limits */
    bool is_resumed, is_finalized;
    char *authorization, *challenge; /* their URLs */

    struct timer timer;
    step *next;
    nanos pause;
};

static reply_handler on_order, on_authorization;
static step find_account, place_order;

static struct order *order_of(struct acme_client *client)
{
    return CONTAINER_OF(client, struct order, client);
}

/* Failing and waiting */

static void fail(struct order *order, double retry_after, const char *format, ...)
    PRINTF_LIKE(3, 4);

static void fail(struct order *order, double retry_after, const char *format, ...)
{
    struct order_failure failure = {.counts = order->counts, .retry_after = retry_after};
    va_list values;
    va_start(values, format);
    vsnprintf(failure.error.text, sizeof failure.error.text, format, values);
    va_end(values);
    host_order_ended(order->host, &failure);
}

/* The next attempt starts afresh. */
static void abandon(struct order *order)
{
    text_replace(&order->host->record.order, NULL);
}

static bool is_refusal(const struct reply *reply)
{
    return reply->status / 100 == 4 && reply->status != 429 &&
           !text_equal(reply->problem, "badNonce");
}

/* Ends the attempt if the reply is an error. */
static bool has_failed(struct order *order, const struct reply *reply)
{
    if (!reply->error)
        return false;
    if (is_refusal(reply) || order->host->record.outages >= MOST_OUTAGES) {
        abandon(order);
        text_replace(&order->host->acme->account->url, NULL); /* it may be what is gone */
    }
    fail(order, reply->retry_after, "%s", reply->error);
    return true;
}

static void on_timer(struct timer *timer)
{
    struct order *order = CONTAINER_OF(timer, struct order, timer);
    order->next(order);
}

static void after(struct order *order, nanos delay, step *next)
{
    order->next = next;
    timer_set(&order->timer, clock_now() + delay);
}

/* For what is not ready yet. A wait that is too long is left to the next attempt. */
static void poll_later(struct order *order, double retry_after, step *next)
{
    const nanos delay = MAX(order->pause, (nanos)(retry_after * SECOND));
    order->pause = MIN(2 * order->pause, LONGEST_PAUSE);
    if (clock_now() + delay < order->deadline) {
        after(order, delay, next);
        return;
    }
    if (!order->is_finalized)
        abandon(order);
    fail(order, retry_after, "the authority did not finish within %gs", in_seconds(ORDER_TIMEOUT));
}

/* The certificate */

static void on_certificate(struct acme_client *client, const struct reply *reply)
{
    struct order *order = order_of(client);
    if (has_failed(order, reply))
        return;
    const char *path = host_path(order->host, NEXT_KEY, &order->arena);
    struct slice key;
    struct error error;
    if (config_read(path, &order->arena, &key, &error) &&
        host_store(order->host, ARENA_JOIN(&order->arena, key, reply->body), &error)) {
        unlink(path);
        host_order_ended(order->host, NULL);
        return;
    }
    /* It gets a second try, in case the fault was the disk's. */
    if (!order->counts)
        abandon(order);
    order->counts = true;
    fail(order, 0, "the new certificate was not taken: %s", error.text);
}

static void finalize(struct order *order, const char *url)
{
    struct slice key, request;
    struct error error;
    x509_make_request(order->host->name, &order->arena, &key, &request);
    if (!storage_write(host_path(order->host, NEXT_KEY, &order->arena), key, &error)) {
        fail(order, 0, "%s", error.text);
        return;
    }
    order->is_finalized = true;
    order->pause = FIRST_PAUSE;
    client_post(&order->client, url, json_pack("{s:s}", "csr", request.at), on_order);
}

/* The challenge */

static void read_order(struct order *order)
{
    client_post(&order->client, order->host->record.order, NULL, on_order);
}

static void read_authorization(struct order *order)
{
    client_post(&order->client, order->authorization, NULL, on_authorization);
}

/* An authority may call a challenge pending while it validates it, and refuse to be asked twice. So
 * where an earlier attempt may have asked, only the authorization tells how it went. */
static void on_challenge(struct acme_client *client, const struct reply *reply)
{
    struct order *order = order_of(client);
    if ((order->is_resumed && is_refusal(reply)) || !has_failed(order, reply))
        poll_later(order, reply->retry_after, read_authorization);
}

/* An order is validated only once, and counted when it was placed. */
static void ask_for_validation(struct order *order)
{
    client_post(&order->client, order->challenge, json_object(), on_challenge);
}

static const json_t *challenge_with(const json_t *authorization, const char *key, const char *value)
{
    const json_t *challenges = json_object_get(authorization, "challenges");
    for (size_t i = 0; i < json_array_size(challenges); i++)
        if (text_equal(json_text(json_array_get(challenges, i), key), value))
            return json_array_get(challenges, i);
    return NULL;
}

static enum challenge other_than(enum challenge challenge)
{
    return challenge == CHALLENGE_HTTP ? CHALLENGE_ALPN : CHALLENGE_HTTP;
}

/* One that an earlier attempt set going, or else the one whose turn it is, or else the other. */
static const json_t *choose_challenge(struct order *order, const json_t *authorization)
{
    const struct acme *acme = order->host->acme;
    enum challenge *kind = &order->host->record.challenge;
    const json_t *found = challenge_with(authorization, "status", "processing");
    if (*kind == CHALLENGE_UNTRIED)
        *kind = acme->preferred;
    for (int i = 0; i < 2 && !found; i++) {
        if (*kind == CHALLENGE_ALPN || acme->can_answer_http)
            found = challenge_with(authorization, "type", challenge_names[*kind]);
        if (!found)
            *kind = other_than(*kind);
    }
    return found;
}

static void take_up_challenge(struct order *order, const json_t *authorization)
{
    const json_t *challenge = choose_challenge(order, authorization);
    const struct slice token = slice_of(json_text(challenge, "token"));
    if (!is_base64url(token) || !json_text(challenge, "url")) {
        abandon(order);
        fail(order, 0, "the authority offers no challenge that linkd's listeners can answer");
        return;
    }
    const struct slice answer =
        ARENA_JOIN(&order->arena, token, SLICE("."), order->client.account->thumbprint);
    struct error error;
    if (!challenge_publish(order->host, answer, &error)) {
        fail(order, 0, "%s", error.text);
        return;
    }
    text_replace(&order->challenge, json_text(challenge, "url"));
    const bool is_going = text_equal(json_text(challenge, "status"), "processing");
    after(order, CHALLENGE_SPREAD, is_going ? read_authorization : ask_for_validation);
}

static void fail_challenge(struct order *order, const json_t *authorization)
{
    enum challenge *kind = &order->host->record.challenge;
    const json_t *challenge = challenge_with(authorization, "status", "invalid");
    const char *type = json_text(challenge, "type");
    *kind = other_than(*kind);
    abandon(order);
    order->counts = true;
    fail(order, 0, "the %s challenge failed: %s", type ? type : "authority's",
         problem_text(json_object_get(challenge, "error"), &order->arena));
}

static void on_authorization(struct acme_client *client, const struct reply *reply)
{
    struct order *order = order_of(client);
    if (has_failed(order, reply))
        return;
    const char *status = json_text(reply->json, "status");
    if (text_equal(status, "valid")) {
        order->pause = MIN(order->pause, SECOND);
        poll_later(order, 0, read_order);
    } else if (!text_equal(status, "pending")) {
        fail_challenge(order, reply->json);
    } else if (order->challenge) {
        poll_later(order, reply->retry_after, read_authorization);
    } else {
        take_up_challenge(order, reply->json);
    }
}

/* The order */

static void on_order(struct acme_client *client, const struct reply *reply)
{
    struct order *order = order_of(client);
    if (has_failed(order, reply))
        return;
    const json_t *json = reply->json;
    const char *status = json_text(json, "status");
    if (text_equal(status, "pending")) {
        text_replace(&order->authorization,
                     json_string_value(json_array_get(json_object_get(json, "authorizations"), 0)));
        read_authorization(order);
    } else if (text_equal(status, "ready") && !order->is_finalized) {
        finalize(order, json_text(json, "finalize"));
    } else if (text_equal(status, "ready") || text_equal(status, "processing")) {
        order->is_finalized = true;
        poll_later(order, reply->retry_after, read_order);
    } else if (text_equal(status, "valid")) {
        client_post(client, json_text(json, "certificate"), NULL, on_certificate);
    } else {
        abandon(order);
        order->counts = true;
        fail(order, 0, "the order failed: %s",
             problem_text(json_object_get(json, "error"), &order->arena));
    }
}

static void on_placed(struct acme_client *client, const struct reply *reply)
{
    struct order *order = order_of(client);
    struct error error;
    if (has_failed(order, reply))
        return;
    text_replace(&order->host->record.order, reply->location);
    if (host_save_record(order->host, &error))
        on_order(client, reply);
    else
        fail(order, 0, "%s", error.text);
}

/* A renewal that says what it replaces is spared the authority's limits. The authority may refuse
 * to hear that twice, so only the first attempt says it. */
static void place_order(struct order *order)
{
    const struct host *host = order->host;
    const json_t *directory = order->client.directory;
    const bool replaces = host->record.attempts == 1 && json_text(directory, "renewalInfo");
    order->counts = true;
    client_post(&order->client, json_text(directory, "newOrder"),
                json_pack("{s:[{s:s, s:s}], s:s*}", "identifiers", "type", "dns", "value",
                          host->name, "replaces", replaces ? host->id : NULL),
                on_placed);
}

static void on_resumed(struct acme_client *client, const struct reply *reply)
{
    if (is_refusal(reply) || text_equal(json_text(reply->json, "status"), "invalid")) {
        abandon(order_of(client));
        place_order(order_of(client));
    } else {
        order_of(client)->is_resumed = true;
        on_order(client, reply);
    }
}

static void start_ordering(struct order *order)
{
    storage_unlock(&order->account_lock);
    if (order->host->record.order)
        client_post(&order->client, order->host->record.order, NULL, on_resumed);
    else
        place_order(order);
}

/* The account */

static void on_contact(struct acme_client *client, const struct reply *reply)
{
    struct order *order = order_of(client);
    if (has_failed(order, reply))
        return;
    text_replace(&order->host->acme->account->url, client->key_id);
    start_ordering(order);
}

static void on_account(struct acme_client *client, const struct reply *reply)
{
    if (has_failed(order_of(client), reply))
        return;
    text_replace(&client->key_id, reply->location);
    json_t *contact = account_contact(client->account);
    if (client->account->email && reply->status != 201 &&
        !json_equal(contact, json_object_get(reply->json, "contact")))
        client_post(client, client->key_id, json_pack("{s:O}", "contact", contact), on_contact);
    else
        on_contact(client, reply);
    json_decref(contact);
}

static void on_lookup(struct acme_client *client, const struct reply *reply)
{
    const char *url = json_text(client->directory, "newAccount");
    const json_t *meta = json_object_get(client->directory, "meta");
    if (!text_equal(reply->problem, "accountDoesNotExist"))
        on_account(client, reply);
    else if (json_is_true(json_object_get(meta, "externalAccountRequired")) &&
             !client->account->binding_id)
        fail(order_of(client), 0, "the authority needs acme.external_account");
    else
        client_post(client, url, account_application(client->account, url), on_account);
}

/* One at a time among all replicas, since an external account's key may work only once. */
static void find_account(struct order *order)
{
    struct acme_client *client = &order->client;
    if (client->account->url) {
        text_replace(&client->key_id, client->account->url);
        start_ordering(order);
        return;
    }
    struct error error;
    order->account_lock = storage_lock(
        arena_printf(&order->arena, "%s/lock", client->account->folder).at, false, &error);
    if (order->account_lock >= 0)
        client_post(client, json_text(client->directory, "newAccount"),
                    json_pack("{s:b}", "onlyReturnExisting", true), on_lookup);
    else if (order->account_lock == LOCK_BUSY && clock_now() < order->deadline)
        after(order, FIRST_PAUSE, find_account);
    else
        fail(order, 0, "%s", error.text);
}

static void on_directory(struct acme_client *client, const struct reply *reply)
{
    if (reply->error)
        fail(order_of(client), reply->retry_after, "%s", reply->error);
    else
        find_account(order_of(client));
}

struct order *order_start(struct host *host)
{
    struct order *order = xmalloc(sizeof *order);
    *order = (struct order){
        .host = host,
        .deadline = clock_now() + ORDER_TIMEOUT,
        .account_lock = LOCK_FAILED,
        .pause = FIRST_PAUSE,
    };
    timer_init(&order->timer, host->acme->loop, "ordering a certificate", on_timer);
    client_open(&order->client, host->acme->loop, host->acme->account, on_directory);
    return order;
}

bool order_counts(const struct order *order)
{
    return order->counts;
}

void order_free(struct order *order)
{
    client_close(&order->client);
    timer_cancel(&order->timer);
    storage_unlock(&order->account_lock);
    free(order->authorization);
    free(order->challenge);
    arena_free(&order->arena);
    free(order);
}
