/* What a server and its connections share. All of it belongs to the server's loop, but for the
 * counters, which any thread may read. */
#pragma once

#include "connection.h"

#include <stdatomic.h>

#define READ_SIZE (64 * KIB)
#define TLS_RECORD_SIZE (16 * KIB)

/* Any loop may touch the atomic members, and does so only as a connection opens or closes. */
struct server_group {
    struct server **servers;
    unsigned count;
    atomic_uint *open; /* each server's connections, with those on their way to it */
    atomic_uint open_in_all;
    atomic_uint ceiling; /* a lower limit on that, after descriptors ran out */
    _Atomic nanos ceiling_until;
    _Atomic nanos crowded_at;   /* when a client last had to wait for a place */
    struct block_budget budget; /* which changes only by steps */
};

/* Who connected, and to what. */
struct accept_info {
    struct peer peer;
    struct tls_context *tls;
    int listener_fd;
    bool has_proxy_protocol;
};

/* One loop's watch on a listener. */
struct acceptor {
    struct server *server;
    struct link link;
    struct watch watch;
    struct accept_info accept_info; /* but for the client's `ip` */
    bool is_inherited;
};

struct server {
    struct server_group *group;
    unsigned index; /* in the group */
    struct loop_context loop_context;
    struct limit_settings limits;
    struct timer upkeep;
    unsigned shortages; /* the budget's count, at the last upkeep */

    /* Accepting. */
    struct list acceptors;
    struct timer pause;
    unsigned max_connections;
    ARRAY_OF(struct network) trusted_proxies;
    bool trusts_unix_peers;
    atomic_uint arriving;     /* connections that are in the mail to it */
    _Atomic nanos idle_since; /* of the first in `evictable`, or NEVER */
    struct mail make_room;

    /* Connections. */
    struct list all;
    struct list evictable;  /* the one that has been so for longest is first */
    struct list handshakes; /* those that have bytes to read, and wait for their turn */
    struct mail handshake_turn;
    struct {
        atomic_uint_least64_t accepted, idle, evicted, tls_handshakes, tls_failures, proxy_failures;
    } counters;

    /* Draining. */
    nanos drain_began; /* 0 until then */
    nanos drain_grace;
    struct loop *control;
    struct mail *drained;

    /* Every connection reads into these, so an idle one needs no buffer. */
    char read_buffer[READ_SIZE];
    char text_buffer[TLS_RECORD_SIZE];
};

/* accept.c */
void accept_init(struct server *server);
void accept_stop(struct server *server, bool even_admin);

/* group.c: which loop gets a connection, and making room for it. */
void group_join(struct server_group *group, struct server *server);
unsigned group_limit(const struct server *server);
bool group_has_few_places(struct server *server);

/* The server for one more connection. NULL if there is no room, nor an idle one to displace. */
struct server *group_choose(struct server *server);

/* Whether an idle connection could be displaced, once those that are in the mail have arrived. */
bool group_can_make_room(const struct server *server);

/* From `server`'s loop, gives `chosen` the connection. */
void group_admit(struct server *server, struct server *chosen, int fd,
                 struct accept_info accept_info);
void group_count_closed(struct server *server);
void group_lower_ceiling(struct server *server);

/* server.c */
void server_check_drained(struct server *server);

/* connection.c */
/* Takes over a reference to the accept_info's `tls`. */
void connection_open(struct server *server, int fd, const struct accept_info *accept_info);
void connection_drain(struct connection *connection);
void connection_abandon(struct connection *connection, enum reason reason);
void connection_close_now(struct connection *connection, enum ending ending, enum reason reason);
bool connection_has_stalled(struct connection *connection, nanos patience, nanos now);
void connections_run_handshakes(struct mail *turn, unsigned bits);

/* proxy_protocol.c: takes what there is of the header off `bytes`, or all of them if it is bad. */
void proxy_protocol_receive(struct connection *connection, struct slice *bytes);

/* wire.c: a connection's bytes, to and from its socket and through TLS. */
void wire_receive(struct connection *connection);
void wire_send(struct connection *connection, bool close_follows);
void wire_count_progress(struct connection *connection);
void wire_release_kept_byte(struct connection *connection);
void wire_discard(struct connection *connection);
void wire_check_peer(struct connection *connection);
size_t wire_unsent(const struct connection *connection);
size_t wire_unacknowledged(const struct connection *connection);
bool wire_has_unread(const struct connection *connection);
bool wire_is_in_handshake(const struct connection *connection);
