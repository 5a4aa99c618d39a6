/* Accepts connections, shares them between loops, and makes room for them when there is none. */
#include "internal.h"

#include "linkd/base/log.h"

#include <errno.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>

#define ACCEPTS_PER_TURN 64
#define ACCEPTS_AFTER_PAUSE 8
#define PAUSE_WHEN_FULL (20 * MILLISECOND)
#define PAUSE_WHEN_AHEAD MILLISECOND

/* A connection younger than this is probably about to send its request. */
#define MIN_IDLE_TO_EVICT (250 * MILLISECOND)

/* How long running out of descriptors lowers the limit on connections. */
#define CEILING_LASTS (10 * SECOND)

/* Descriptors are the whole process's, so all loops share these. */
static atomic_uint open_everywhere;
static atomic_uint ceiling;
static _Atomic nanos ceiling_until;

static unsigned connection_limit(const struct server *server, nanos now)
{
    return now < ceiling_until ? MIN(ceiling, server->max_connections) : server->max_connections;
}

static void set_accepting(struct server *server, bool accepting)
{
    LIST_FOR_EACH (link, &server->acceptors)
        watch_set(&CONTAINER_OF(link, struct acceptor, link)->watch, accepting ? EV_READ : 0);
}

/* New connections wait in the kernel's backlog meanwhile. */
static void pause_acceptor(struct acceptor *acceptor, nanos until)
{
    watch_set(&acceptor->watch, 0);
    timer_set(&acceptor->server->pause, until);
}

static void on_pause_over(struct timer *timer)
{
    struct server *server = CONTAINER_OF(timer, struct server, pause);
    server->accepts_owed = ACCEPTS_AFTER_PAUSE;
    set_accepting(server, true);
}

static struct connection *longest_idle(struct server *server, nanos now)
{
    LIST_FOR_EACH (link, &server->expendable) {
        struct connection *connection = CONTAINER_OF(link, struct connection, in_expendable);
        if (now - connection->listed_since < MIN_IDLE_TO_EVICT)
            break;
        if (!wire_has_unread(connection))
            return connection;
    }
    return NULL;
}

static void evict_down_to(struct server *server, unsigned most, nanos now)
{
    struct connection *victim;
    while (open_everywhere > most && (victim = longest_idle(server, now))) {
        server->counters.evicted++;
        connection_abandon(victim, REASON_CLIENT_TIMEOUT);
    }
}

/* Clients must not have every descriptor, or their requests could not go upstream. */
static void lower_ceiling(struct server *server, nanos now)
{
    log_limited(LEVEL_WARNING, "cannot accept a connection: %m; closing idle ones to make room");
    const unsigned open = open_everywhere;
    ceiling = MAX(open - open / 8, 1);
    ceiling_until = now + CEILING_LASTS;
    evict_down_to(server, ceiling, now);
}

static bool is_ahead_of_other_loops(const struct server *server)
{
    return server->counters.open > open_everywhere / server->loops + 2;
}

static struct peer describe_peer(const struct acceptor *acceptor, int fd,
                                 const struct address *remote)
{
    struct peer peer = {.is_admin = acceptor->is_admin, .listener = slice_of(acceptor->name)};
    peer.is_unix = !address_ip(remote, &peer.ip);
    struct address local = {.len = sizeof local.storage};
    if (getsockname(fd, (struct sockaddr *)&local.storage, &local.len) == 0)
        peer.local_port = address_port(&local);
    return peer;
}

static void welcome(struct acceptor *acceptor, int fd, const struct address *remote)
{
    const struct peer peer = describe_peer(acceptor, fd, remote);
    const int on = 1;
    if (!peer.is_unix)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    open_everywhere++;
    acceptor->server->counters.accepted++;
    acceptor->server->counters.open++;
    connection_open(acceptor, fd, &peer);
}

void accept_count_closed(struct server *server)
{
    open_everywhere--;
    server->counters.open--;
}

bool accept_has_few_places(struct server *server)
{
    const unsigned limit = connection_limit(server, clock_now());
    return open_everywhere >= limit - limit / 8;
}

static bool is_full(struct server *server, nanos now)
{
    return open_everywhere >= connection_limit(server, now) && !longest_idle(server, now);
}

/* When this listener may accept again, or 0 if it may now. An operator always gets in. */
static nanos held_until(struct acceptor *acceptor, nanos now)
{
    struct server *server = acceptor->server;
    if (acceptor->is_admin)
        return 0;
    if (is_full(server, now)) {
        server->is_crowded = true;
        log_limited(LEVEL_WARNING, "all %u connections are in use; new ones wait to be accepted",
                    connection_limit(server, now));
        return now + PAUSE_WHEN_FULL;
    }
    if (server->accepts_owed > 0) {
        server->accepts_owed--;
        return 0;
    }
    return is_ahead_of_other_loops(server) ? now + PAUSE_WHEN_AHEAD : 0;
}

/* Returns whether there may be another. */
static bool accept_one(struct acceptor *acceptor, nanos now)
{
    struct server *server = acceptor->server;
    const nanos until = held_until(acceptor, now);
    if (until) {
        pause_acceptor(acceptor, until);
        return false;
    }
    struct address remote = {.len = sizeof remote.storage};
    const int fd = accept4(acceptor->watch.fd, (struct sockaddr *)&remote.storage, &remote.len,
                           SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        welcome(acceptor, fd, &remote);
        evict_down_to(server, connection_limit(server, now), now);
        return !is_full(server, now); /* if one does wait, the next turn will say so */
    }
    const int cause = errno;
    if (cause == EMFILE || cause == ENFILE)
        lower_ceiling(server, now);
    if (cause != EAGAIN && cause != ECONNABORTED)
        pause_acceptor(acceptor, now + PAUSE_WHEN_FULL);
    return false;
}

static void on_acceptable(struct watch *watch, short events)
{
    (void)events;
    struct acceptor *acceptor = CONTAINER_OF(watch, struct acceptor, watch);
    const nanos now = clock_now();
    for (unsigned count = 0; count < ACCEPTS_PER_TURN; count++)
        if (!accept_one(acceptor, now))
            break;
}

static void add_acceptor(struct server *server, const struct listener_plan *plan)
{
    struct acceptor *acceptor = xmalloc(sizeof *acceptor);
    *acceptor = (struct acceptor){
        .server = server,
        .name = plan->name ? xstrdup(plan->name) : NULL,
        .tls = plan->tls ? tls_context_retain(plan->tls) : NULL,
        .is_admin = plan->is_admin,
    };
    watch_init(&acceptor->watch, server->home.loop, plan->fd, "accepting", on_acceptable);
    list_append(&server->acceptors, &acceptor->link);
}

static void remove_acceptor(struct acceptor *acceptor)
{
    watch_set(&acceptor->watch, 0);
    link_remove(&acceptor->link);
    if (acceptor->tls)
        tls_context_release(acceptor->tls);
    free(acceptor->name);
    free(acceptor);
}

void accept_stop(struct server *server, bool even_admin)
{
    LIST_FOR_EACH (link, &server->acceptors) {
        struct acceptor *acceptor = CONTAINER_OF(link, struct acceptor, link);
        if (even_admin || !acceptor->is_admin)
            remove_acceptor(acceptor);
    }
}

static bool is_planned(const struct acceptor *acceptor, const struct listener_plan *plans,
                       size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (plans[i].fd == acceptor->watch.fd)
            return true;
    return false;
}

static bool has_backlog(const struct acceptor *acceptor)
{
    return poll(&(struct pollfd){.fd = acceptor->watch.fd, .events = POLLIN}, 1, 0) > 0;
}

void accept_configure(struct server *server, const struct listener_plan *plans, size_t count)
{
    /* Closing a listener would reset the connections in its backlog. */
    const nanos now = clock_now();
    LIST_FOR_EACH (link, &server->acceptors) {
        struct acceptor *acceptor = CONTAINER_OF(link, struct acceptor, link);
        server->accepts_owed = UINT_MAX;
        while (!is_planned(acceptor, plans, count) && has_backlog(acceptor) &&
               accept_one(acceptor, now))
            continue;
    }
    server->accepts_owed = 0;
    accept_stop(server, true);
    for (size_t i = 0; i < count; i++)
        add_acceptor(server, &plans[i]);
    set_accepting(server, true);
}

void accept_init(struct server *server)
{
    list_init(&server->acceptors);
    timer_init(&server->pause, server->home.loop, "accepting", on_pause_over);
}
