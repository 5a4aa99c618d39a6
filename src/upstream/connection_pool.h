/* The idle connections of one loop, whichever client made them. Nothing here takes a lock. */
#pragma once

#include "client.h"

struct pooled_connection;

struct pooled_ops {
    /* Whether the server has neither closed it nor sent anything since its last response. */
    bool (*is_clean)(struct pooled_connection *connection);

    /* Frees it. A pinned connection may be closed on any thread. */
    void (*close)(struct pooled_connection *connection);
};

/* A client's connection embeds one. */
struct pooled_connection {
    const struct pooled_ops *ops;
    struct endpoint *endpoint; /* held */
    bool may_get_stray_body;   /* the client sets it: see response_parser's `omits_body` */

    /* The rest is the pool's own. */
    nanos opened_at, idle_since;
    bool is_counted;
    struct local_endpoint *idle_at; /* NULL while it is in use or pinned */
    struct link in_endpoint, in_upstream;
    struct timer expiry;
};

void connection_pool_init(struct local_upstream *upstream);

/* These close idle connections: all of an endpoint's, and the longest idle of an upstream's. */
void connection_pool_clear(struct local_endpoint *endpoint);
void connection_pool_shrink(struct local_upstream *upstream);

/* The attempt's pinned connection, or the last used one of this kind that suits it, or NULL. */
struct pooled_connection *connection_pool_take(struct attempt *attempt,
                                               const struct pooled_ops *kind);

/* After a whole request and a whole response. It is pinned, kept or closed. */
void connection_pool_put(const struct attempt *attempt, struct pooled_connection *connection);

/* For a connection that is new. */
void pooled_init(struct pooled_connection *connection, const struct pooled_ops *ops,
                 const struct attempt *attempt);

/* The attempt's request is about to go out on it. */
void pooled_begin_use(struct pooled_connection *connection, struct attempt *attempt);

/* Its server has closed it, or says that it will. If that is sooner than any server times out a
 * connection, it may be stopping, and its other connections are no place for a POST. */
void pooled_note_closing(const struct pooled_connection *connection);

/* Its server has sent more than its response. For a while, its connections rest between requests.
 */
void pooled_note_stray_bytes(const struct pooled_connection *connection);

void pooled_close(struct pooled_connection *connection);
