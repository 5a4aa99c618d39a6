/* A worker's stock of upstream connections. Each stays with the thread that made it, so nothing
 * here takes a lock. upstream_pool_hooks make one stock for each worker. */
#pragma once

#include "internal.h"

struct stock;
extern struct loop_local stock_local;

/* A connection from the stock, in use or idle. */
struct channel {
    struct outbound *connection;
    struct endpoint *endpoint;
    bool is_reused;
    bool may_get_stray_body; /* its last response announced a body, and rightly had none */

    /* What the last transfer left on the easy handle, so the next sets only what differs. */
    bool is_plain_get;
    bool has_large_buffer, expects_large_answer;

    /* The rest is the stock's own. */
    struct shelf *shelf;
    struct link link;
    nanos opened_at, idle_since;
    bool is_counted;
};

/* How much it matters that the server may be closing an idle connection just as it is used. */
enum reuse {
    REUSE_ANY,    /* the request can be sent again */
    REUSE_RECENT, /* it cannot, so only one that no server would be timing out yet */
    REUSE_NONE,
};

/* The connection to `endpoint` that was last used, or a new one. */
struct channel *stock_take(struct stock *stock, struct endpoint *endpoint, enum reuse reuse,
                           const struct upstream_settings *settings, nanos now);

/* For the counters: a request is about to go out on it. */
void channel_count_use(struct channel *channel);

/* After a whole request and a whole response. It is kept if `settings` allow. */
void channel_give_back(struct channel *channel, const struct upstream_settings *settings,
                       nanos now);
void channel_close(struct channel *channel);
