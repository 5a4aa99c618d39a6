/* What a server and its connections share. All of it belongs to the server's loop, but for the
 * counters, which any thread may read. */
#pragma once

#include "connection.h"

#include <stdatomic.h>

#define READ_SIZE (64 * KIB)
#define TLS_RECORD_SIZE (16 * KIB)

/* One loop's watch on a listener, whose socket all loops share. */
struct acceptor {
    struct server *server;
    struct link link;
    struct watch watch;
    char *name;
    struct tls_context *tls;
    bool is_admin;
};

struct server {
    struct exchange_home home;
    struct limit_settings limits;
    struct timer upkeep;

    /* Accepting. */
    struct list acceptors;
    struct timer pause;
    unsigned max_connections, loops;
    unsigned accepts_owed; /* after a pause, however many more than its share this loop has */
    bool is_crowded;       /* since the last upkeep, a client has had to wait for a place */

    /* Connections. */
    struct list all;
    struct list expendable; /* the one that has been so for longest is first */
    struct list handshakes; /* those that have bytes to read, and wait for their turn */
    struct mail handshake_turn;
    struct {
        atomic_uint_least64_t accepted, open, idle, evicted, tls_handshakes, tls_failures;
    } counters;

    /* Draining. */
    nanos drain_began; /* 0 until then */
    struct loop *control;
    struct mail *drained;

    /* Every connection reads into these, so an idle one needs no buffer. */
    char read_buffer[READ_SIZE];
    char text_buffer[TLS_RECORD_SIZE];
};

/* accept.c */
void accept_init(struct server *server);
void accept_configure(struct server *server, const struct listener_plan *plans, size_t count);
void accept_stop(struct server *server, bool even_admin);
void accept_count_closed(struct server *server);
bool accept_has_few_places(struct server *server);

/* server.c */
void server_check_drained(struct server *server);

/* connection.c */
void connection_open(const struct acceptor *acceptor, int fd, const struct peer *peer);
void connection_drain(struct connection *connection);
void connection_abandon(struct connection *connection, enum reason reason);
void connection_close_now(struct connection *connection, enum ending ending, enum reason reason);
bool connection_has_stalled(struct connection *connection, nanos patience, nanos now);
void connections_shake_hands(struct mail *turn, unsigned bits);

/* wire.c: a connection's bytes, to and from its socket and through TLS. */
void wire_receive(struct connection *connection);
void wire_send(struct connection *connection);
void wire_discard(struct connection *connection);
void wire_check_peer(struct connection *connection);
size_t wire_unsent(const struct connection *connection);
bool wire_has_unread(const struct connection *connection);
bool wire_is_shaking_hands(const struct connection *connection);
