/* Accepts connections from the listeners, for as long as the group has room for them. */
#include "internal.h"

#include "linkd/base/log.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>

#define ACCEPTS_PER_TURN 64
#define PAUSE_WHEN_FULL (20 * MILLISECOND)
#define PAUSE_WHILE_DISPLACING MILLISECOND

/* A connection wakes every loop that watches its listener, so few do. One can feed this many. */
#define LOOPS_PER_ACCEPTOR 8

static void set_accepting(struct server *server, bool accepting)
{
    LIST_FOR_EACH (link, &server->acceptors)
        watch_set(&CONTAINER_OF(link, struct acceptor, link)->watch, accepting ? EV_READ : 0);
}

/* New connections wait in the kernel's backlog meanwhile. */
static void pause_acceptor(struct acceptor *acceptor, nanos pause)
{
    watch_set(&acceptor->watch, 0);
    timer_set(&acceptor->server->pause, loop_now() + pause);
}

static void on_pause_over(struct timer *timer)
{
    set_accepting(CONTAINER_OF(timer, struct server, pause), true);
}

static void await_room(struct acceptor *acceptor)
{
    struct server *server = acceptor->server;
    if (group_can_make_room(server)) {
        pause_acceptor(acceptor, PAUSE_WHILE_DISPLACING);
        return;
    }
    server->group->crowded_at = loop_now();
    log_limited(LEVEL_WARNING, "all %u connections are in use; new ones wait to be accepted",
                group_limit(server));
    pause_acceptor(acceptor, PAUSE_WHEN_FULL);
}

/* An operator always gets in. */
static struct server *choose_server(const struct acceptor *acceptor)
{
    return acceptor->accept_info.peer.is_admin ? acceptor->server : group_choose(acceptor->server);
}

/* Asking is far cheaper than an accept that fails, for which the kernel first makes a socket. */
static bool has_backlog(const struct acceptor *acceptor)
{
    return poll(&(struct pollfd){.fd = acceptor->watch.fd, .events = POLLIN}, 1, 0) > 0;
}

/* Returns whether there is another. */
static bool accept_one(struct acceptor *acceptor, struct server *chosen)
{
    struct address remote = {.len = sizeof remote.storage};
    const int fd = accept4(acceptor->watch.fd, (struct sockaddr *)&remote.storage, &remote.len,
                           SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        const int cause = errno;
        if (cause == EMFILE || cause == ENFILE) {
            log_limited(LEVEL_WARNING,
                        "cannot accept a connection: %m; closing idle ones to make room");
            group_lower_ceiling(acceptor->server);
        }
        if (cause != EAGAIN && cause != ECONNABORTED)
            pause_acceptor(acceptor, PAUSE_WHEN_FULL);
        return false;
    }
    struct accept_info accept_info = acceptor->accept_info;
    /* A connection takes the option from its listener, if that had it when the client came. */
    if (address_ip(&remote, &accept_info.peer.ip) && acceptor->is_inherited)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    group_admit(acceptor->server, chosen, fd, accept_info);
    return has_backlog(acceptor);
}

static void on_acceptable(struct watch *watch, short events)
{
    (void)events;
    struct acceptor *acceptor = CONTAINER_OF(watch, struct acceptor, watch);
    ASSERT(acceptor->server);
    struct server *chosen = choose_server(acceptor);
    if (!chosen)
        await_room(acceptor);
    for (unsigned count = 0; chosen && count < ACCEPTS_PER_TURN; count++)
        chosen = accept_one(acceptor, chosen) ? choose_server(acceptor) : NULL;
}

static struct peer describe_listener(const struct listener_plan *plan)
{
    struct address local = {.len = sizeof local.storage};
    getsockname(plan->fd, (struct sockaddr *)&local.storage, &local.len);
    return (struct peer){
        .local_port = address_port(&local),
        .is_unix = local.storage.ss_family == AF_UNIX,
        .is_admin = plan->is_admin,
        .listener = slice_of(plan->name),
    };
}

static void add_acceptor(struct server *server, const struct listener_plan *plan)
{
    struct peer peer = describe_listener(plan);
    struct acceptor *acceptor = xmalloc(sizeof *acceptor + peer.listener.len);
    peer.listener.at = memcpy(acceptor + 1, peer.listener.at, peer.listener.len);
    *acceptor = (struct acceptor){
        .server = server,
        .accept_info =
            {
                .peer = peer,
                .tls = plan->tls ? tls_context_retain(plan->tls) : NULL,
                .listener_fd = plan->fd,
                .has_proxy_protocol = plan->has_proxy_protocol,
            },
        .is_inherited = plan->is_inherited,
    };
    watch_init(&acceptor->watch, server->loop_context.loop, plan->fd, "accepting", on_acceptable);
    list_append(&server->acceptors, &acceptor->link);
}

static void remove_acceptor(struct acceptor *acceptor)
{
    watch_set(&acceptor->watch, 0);
    link_remove(&acceptor->link);
    if (acceptor->accept_info.tls)
        tls_context_release(acceptor->accept_info.tls);
    free(acceptor);
}

void accept_stop(struct server *server, bool even_admin)
{
    LIST_FOR_EACH (link, &server->acceptors) {
        struct acceptor *acceptor = CONTAINER_OF(link, struct acceptor, link);
        if (even_admin || !acceptor->accept_info.peer.is_admin)
            remove_acceptor(acceptor);
    }
}

static bool is_planned(int listener_fd, const struct server_plan *plan)
{
    for (size_t i = 0; i < plan->listener_count; i++)
        if (plan->listeners[i].fd == listener_fd)
            return true;
    return false;
}

/* Closing a listener would reset the connections in its backlog. */
static void empty_backlog(struct acceptor *acceptor)
{
    struct server *chosen;
    while ((chosen = choose_server(acceptor)) && accept_one(acceptor, chosen))
        continue;
}

/* A client that showed a certificate to other authorities finishes its requests, and comes again.
 * So does one whose listener is gone, since this one may have taken its place. */
static void dismiss_unverified(struct server *server, const struct listener_plan *listener)
{
    const uint32_t authorities = tls_context_authorities(listener->tls);
    if (!authorities)
        return;
    LIST_FOR_EACH (link, &server->all) {
        struct connection *connection = CONTAINER_OF(link, struct connection, in_all);
        const bool is_its_own = connection->listener_fd == listener->fd;
        if (connection->authorities == authorities)
            continue;
        if (is_its_own && !connection->authorities) {
            connection_abandon(connection, REASON_CERTIFICATE_REQUIRED);
        } else if (is_its_own || connection->listener_fd < 0) {
            connection->is_distrusted = true;
            connection_drain(connection);
        }
    }
}

/* A later listener may get the same descriptor, and must not take these for its own. */
static void disown_connections(struct server *server, const struct server_plan *plan)
{
    LIST_FOR_EACH (link, &server->all) {
        struct connection *connection = CONTAINER_OF(link, struct connection, in_all);
        if (!is_planned(connection->listener_fd, plan))
            connection->listener_fd = -1;
    }
}

void server_listen(struct server *server, const struct server_plan *plan)
{
    LIST_FOR_EACH (link, &server->acceptors) {
        struct acceptor *acceptor = CONTAINER_OF(link, struct acceptor, link);
        if (!is_planned(acceptor->watch.fd, plan))
            empty_backlog(acceptor);
    }
    accept_stop(server, true);
    /* Every loop takes operators, so that one which is stuck does not keep them out. */
    for (size_t i = 0; i < plan->listener_count; i++)
        if (plan->listeners[i].is_admin || server->index % LOOPS_PER_ACCEPTOR == 0)
            add_acceptor(server, &plan->listeners[i]);
    disown_connections(server, plan);
    for (size_t i = 0; i < plan->listener_count; i++)
        dismiss_unverified(server, &plan->listeners[i]);
    set_accepting(server, true);
}

void server_stop_accepting(struct server *server)
{
    accept_stop(server, false);
}

void accept_init(struct server *server)
{
    list_init(&server->acceptors);
    timer_init(&server->pause, server->loop_context.loop, "accepting", on_pause_over);
}
