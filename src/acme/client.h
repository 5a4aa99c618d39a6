/* One conversation with the authority, a request at a time. It signs them, and sees to nonces. */
#pragma once

#include "account.h"

#include "linkd/loop/loop.h"

/* It lasts until its handler returns. */
struct reply {
    const char *error;   /* NULL for a 2xx */
    const char *problem; /* the last word of its type, such as "rateLimited"; else empty */
    unsigned status;     /* 0 if nothing came */
    json_t *json;        /* may be NULL */
    struct slice body;
    const char *location; /* may be NULL */
    double retry_after;   /* in seconds; 0 if it doesn't say */
};

struct acme_client;

/* It may send the next request, or free the client. */
typedef void reply_handler(struct acme_client *client, const struct reply *reply);

struct acme_client {
    struct loop *loop;
    const struct account *account;
    json_t *directory;
    char *key_id; /* the account's URL; while it is NULL, requests carry the key itself */
    char *nonce;

    /* The request under way. */
    struct download *download;
    reply_handler *handle;
    char *url, *payload;
    unsigned tries;
};

/* Fetches the directory, which is there once `handle` has a reply without an error. */
void client_open(struct acme_client *client, struct loop *loop, const struct account *account,
                 reply_handler *handle);
void client_close(struct acme_client *client);

/* A URL that is NULL or not https ends as an error. client_post() takes `payload`, which is NULL
 * for a POST that only reads. */
void client_get(struct acme_client *client, const char *url, reply_handler *handle);
void client_post(struct acme_client *client, const char *url, json_t *payload,
                 reply_handler *handle);

/* A problem document (RFC 8555, 6.7) in words. */
const char *problem_text(const json_t *problem, struct arena *arena);
