/* The client side of one loop: it accepts connections, and turns their requests into exchanges.
 * Unless a function says otherwise, it is for that loop's thread. */
#pragma once

#include "linkd/exchange/exchange.h"
#include "linkd/server/tls.h"

struct server;

/* The servers of all loops. They share the connections, and the limits on connections and memory.
 * Any thread makes it, and destroys it after its servers. */
struct server_group;
struct server_group *server_group_create(unsigned count);
void server_group_destroy(struct server_group *group);

/* A listening socket that does not block, which all loops share. Its opener closes it, once no
 * server's plan has it. Returns -1 on failure, and the error names the address.
 * `shares_port` sets SO_REUSEPORT, to bind beside a socket that is about to close. */
int listener_open(const struct address *address, bool shares_port, struct error *error);

/* Also removes a Unix socket's file. */
void listener_close(int fd, const struct address *address);

struct listener_plan {
    int fd;
    const char *name;        /* may be NULL */
    struct tls_context *tls; /* NULL for cleartext */
    bool is_admin, has_proxy_protocol;
    bool is_inherited; /* so listener_open() has not set it up */
};

struct server_plan {
    const struct listener_plan *listeners;
    size_t listener_count;
    struct limit_settings limits;
    unsigned max_connections; /* for all loops together */
    const struct network *trusted_proxies;
    size_t trusted_proxy_count;
    bool trusts_unix_peers;
};

/* Any thread, before the loop runs. `handler` serves every exchange, and is given `context`. */
struct server *server_create(struct server_group *group, struct loop *loop,
                             const struct exchange_handler *handler, void *context);

/* Any thread, once it has drained and its loop has stopped. Reports any memory still in use. */
void server_destroy(struct server *server);

/* These copy the plan's limits, and its listeners. A server that listens passes connections to the
 * others, so all need their limits first. Open connections stay, even if their listener is gone,
 * but not if its `client_ca` has changed. */
void server_set_limits(struct server *server, const struct server_plan *plan);
void server_listen(struct server *server, const struct server_plan *plan);

/* All but `admin_listen`. No server of the group may drain until all have done this. */
void server_stop_accepting(struct server *server);

/* Closes each connection once it has its responses, or has sent no request for `grace`. When no
 * connection and no exchange is left, it posts `drained` to `control`. */
void server_drain(struct server *server, nanos grace, struct loop *control, struct mail *drained);

/* Ends a drain: what is unanswered gets 503, and every connection is closed. */
void server_abandon(struct server *server);

/* Any thread. Adds this loop's figures to those given. */
void server_stats(struct server *server, struct client_stats *clients, struct block_stats *memory);
