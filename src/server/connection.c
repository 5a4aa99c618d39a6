/* A connection's life: what it waits for, when it has waited too long, and how it ends. */
#include "internal.h"

#include "linkd/net/proxy_header.h"
#include "linkd/net/socket.h"
#include "linkd/net/tls_session.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

/* Past this much unsent, a session adds no more. */
#define OUTPUT_BOUND (32 * KIB)

/* Above all that a session can leave unsent, so only replies of TLS itself reach it. */
#define RECORDS_BOUND (2 * MIB)

/* So that one fast download cannot keep the loop to itself. */
#define SENDS_PER_RUN 4

/* Handshakes take a millisecond each. They get this much of a turn, and then wait for the next. */
#define HANDSHAKE_TIME_PER_TURN MILLISECOND

/* The longest silence while lingering. */
#define LINGER_QUIET (2 * SECOND)

/* More than the frames and alerts that end a connection. A client that has vanished leaves those
 * unacknowledged, and is not worth waiting for. */
#define FAREWELL_SIZE 512

/* A client that reads steadily opens its window in steps, which may be seconds apart. */
#define LEAST_READER_PATIENCE (5 * SECOND)

void connection_end(struct connection *connection, enum ending ending, enum reason reason)
{
    connection->ending = MAX(connection->ending, ending);
    if (!connection->end_reason)
        connection->end_reason = reason;
}

static void set_reset_on_close(struct connection *connection, bool resets)
{
    if (resets == connection->resets_on_close)
        return;
    const struct linger option = {.l_onoff = resets, .l_linger = 0};
    setsockopt(connection->watch.fd, SOL_SOCKET, SO_LINGER, &option, sizeof option);
    connection->resets_on_close = resets;
}

void connection_reset_on_exit(struct connection *connection)
{
    set_reset_on_close(connection, true);
}

void connection_limit_unsent(struct connection *connection)
{
    if (!connection->peer.is_unix)
        socket_limit_unsent(connection->watch.fd);
}

bool connection_has_room(const struct connection *connection)
{
    const size_t unsent = wire_unsent(connection);
    return unsent < BLOCK_SMALL ||
           (unsent < OUTPUT_BOUND && unsent < block_store_share(connection->loop_context->store));
}

bool connection_is_delivering(const struct connection *connection)
{
    const size_t in_kernel = connection->peer.is_unix ? 0 : wire_unacknowledged(connection);
    return wire_unsent(connection) + in_kernel > FAREWELL_SIZE;
}

nanos connection_idle_due(const struct connection *connection, nanos since, nanos timeout)
{
    if (!connection->is_draining)
        return since + timeout;
    const struct server *server = connection->server;
    return MIN(since + timeout, MAX(since, server->drain_began) + server->drain_grace);
}

/* Only this loop writes these, so they need no locked instruction. */
static void publish_idle(struct server *server, int change)
{
    const struct link *first = list_first(&server->evictable);
    const nanos since =
        first ? CONTAINER_OF(first, struct connection, in_evictable)->listed_since : NEVER;
    atomic_store_explicit(&server->idle_since, since, memory_order_relaxed);
    OWNER_ADD(&server->counters.idle, (uint64_t)change);
}

/* A request may come and go within one run, and its connection must still go to the back. */
static void list_as_evictable(struct connection *connection, nanos since)
{
    if (since == connection->listed_since)
        return;
    const int change = (since != NEVER) - (connection->listed_since != NEVER);
    link_remove(&connection->in_evictable);
    connection->listed_since = since;
    if (since != NEVER)
        list_append(&connection->server->evictable, &connection->in_evictable);
    publish_idle(connection->server, change);
}

static void end_session(struct connection *connection)
{
    if (connection->session)
        connection->ops->destroy(connection->session, connection->end_reason);
    connection->session = NULL;
    connection->stalled_since = connection->blocked_since = connection->due = NEVER;
}

/* The one way out, whatever the cause. */
static void destroy(struct connection *connection)
{
    struct server *server = connection->server;
    end_session(connection);
    if (connection->tls)
        tls_session_destroy(connection->tls);
    if (connection->tls_context)
        tls_context_release(connection->tls_context);
    free(connection->proxy_header);
    free((char *)connection->peer.identity);
    affinity_end(connection->affinity);
    chain_clear(&connection->output);
    chain_clear(&connection->records);

    set_reset_on_close(connection, connection->ending == ENDING_RESET);
    watch_set(&connection->watch, 0);
    close(connection->watch.fd);

    timer_cancel(&connection->timer);
    mail_withdraw(server->loop_context.loop, &connection->rerun);
    list_as_evictable(connection, NEVER);
    link_remove(&connection->in_handshakes);
    link_remove(&connection->in_all);
    free(connection);
    group_count_closed(server);
    server_check_drained(server);
}

void connection_close_now(struct connection *connection, enum ending ending, enum reason reason)
{
    connection_end(connection, ending, reason);
    if (connection->ending != ENDING_RESET && !connection->linger_until)
        wire_send(connection, false);
    if (wire_unsent(connection) > 0)
        connection->ending = ENDING_RESET;
    destroy(connection);
}

static bool is_reading(const struct connection *connection)
{
    if (connection->input_has_ended || connection->keeps_a_byte ||
        link_is_listed(&connection->in_handshakes))
        return false;
    return connection->ending ||
           (connection->wants_input && connection->records.len < RECORDS_BOUND);
}

static void await_events(struct connection *connection)
{
    /* While not reading, an edge is how a reset or a hang-up shows without spinning the loop. */
    const short input = is_reading(connection) ? EV_READ : EV_READ | EV_CLOSED | EV_ET;
    const bool has_unsent = wire_unsent(connection) > 0;
    watch_set(&connection->watch, (short)(input | (has_unsent ? EV_WRITE : 0)));

    const nanos send_due =
        pace_stalled_since(&connection->send_pace) + connection->limits->body_timeout;
    timer_set(&connection->timer, MIN(connection->due, send_due));
    list_as_evictable(connection, has_unsent ? NEVER : connection->evictable_since);
}

/* Closing a socket with unread input resets it, and the client could lose the response. */
static bool must_linger(const struct connection *connection)
{
    return !connection->input_has_ended &&
           (connection->ending == ENDING_LINGER || wire_has_unread(connection));
}

static void start_lingering(struct connection *connection)
{
    const nanos now = loop_now();
    shutdown(connection->watch.fd, SHUT_WR);
    connection->ending = ENDING_LINGER;
    connection->linger_until = now + LINGER_LIMIT;
    connection->due = now + LINGER_QUIET;
    connection->evictable_since = now;
}

/* Returns whether the connection is over. */
static bool wind_down(struct connection *connection)
{
    if (connection->ending == ENDING_RESET)
        return true;
    if (connection->linger_until)
        return connection->input_has_ended;
    end_session(connection);
    if (wire_unsent(connection) > 0)
        return false;
    wire_release_kept_byte(connection);
    if (!must_linger(connection))
        return true;
    start_lingering(connection);
    return false;
}

/* Returns whether the session may have more to send at once. */
static bool advance_and_send(struct connection *connection)
{
    if (connection->session && !connection->ending)
        connection->ops->advance(connection->session);
    else if (connection->input_has_ended)
        connection_end(connection, ENDING_CLOSE, REASON_CLIENT_CLOSED);
    if (connection->ending == ENDING_RESET || connection->linger_until)
        return false;

    const size_t unsent = wire_unsent(connection);
    wire_send(connection, connection->ending != ENDING_NONE);
    return !connection->ending && wire_unsent(connection) < unsent &&
           connection_has_room(connection);
}

void connection_run(struct connection *connection)
{
    for (unsigned sends = 1; advance_and_send(connection); sends++) {
        if (sends == SENDS_PER_RUN) {
            connection_run_soon(connection);
            break;
        }
    }
    if (!connection->has_whole_request)
        wire_release_kept_byte(connection);
    if (connection->ending && wind_down(connection))
        destroy(connection);
    else
        await_events(connection);
}

void connection_run_soon(struct connection *connection)
{
    mail_post(connection->loop_context->loop, &connection->rerun, 1);
}

static void on_rerun(struct mail *mail, unsigned bits)
{
    (void)bits;
    connection_run(CONTAINER_OF(mail, struct connection, rerun));
}

void connections_run_handshakes(struct mail *turn, unsigned bits)
{
    struct server *server = CONTAINER_OF(turn, struct server, handshake_turn);
    const nanos until = clock_now() + HANDSHAKE_TIME_PER_TURN;
    LIST_FOR_EACH (link, &server->handshakes) {
        if (clock_now() > until) {
            mail_post(server->loop_context.loop, turn, bits);
            break;
        }
        struct connection *connection = CONTAINER_OF(link, struct connection, in_handshakes);
        link_remove(link);
        wire_receive(connection);
        connection_run(connection);
    }
}

static void take_input(struct connection *connection)
{
    struct server *server = connection->server;
    if (connection->ending) {
        wire_discard(connection);
        if (connection->linger_until)
            connection->due = MIN(loop_now() + LINGER_QUIET, connection->linger_until);
    } else if (wire_is_in_handshake(connection)) {
        list_append(&server->handshakes, &connection->in_handshakes);
        mail_post(server->loop_context.loop, &server->handshake_turn, 1);
    } else {
        wire_receive(connection);
    }
}

static void on_socket(struct watch *watch, short events)
{
    struct connection *connection = CONTAINER_OF(watch, struct connection, watch);
    if (!is_reading(connection))
        wire_check_peer(connection);
    else if (events & EV_READ)
        take_input(connection);
    connection_run(connection);
}

static bool has_stopped_reading(struct connection *connection, nanos patience, nanos now)
{
    if (now - pace_stalled_since(&connection->send_pace) < patience)
        return false;
    wire_count_progress(connection);
    return now - pace_stalled_since(&connection->send_pace) >= patience;
}

bool connection_has_stalled(struct connection *connection, nanos patience, nanos now)
{
    const nanos for_readers = MAX(patience, LEAST_READER_PATIENCE);
    return now - connection->stalled_since >= patience ||
           now - connection->blocked_since >= for_readers ||
           has_stopped_reading(connection, for_readers, now);
}

static bool has_begun_handshake(const struct connection *connection)
{
    return wire_is_in_handshake(connection) &&
           (connection->tls || link_is_listed(&connection->in_handshakes));
}

/* For one with no session. A drain's grace and a linger's quiet are for clients that are idle, and
 * one that is only slow, in its handshake or in taking its response, gets longer. */
static nanos extended_due(const struct connection *connection, nanos now)
{
    if (connection->linger_until && connection_is_delivering(connection))
        return MIN(now + LINGER_QUIET, connection->linger_until);
    if (!connection->ending && connection->server->drain_began && has_begun_handshake(connection))
        return connection->evictable_since + connection->limits->handshake_timeout;
    return connection->due;
}

static void on_timer(struct timer *timer)
{
    struct connection *connection = CONTAINER_OF(timer, struct connection, timer);
    const nanos now = loop_now();
    if (now >= connection->due && !connection->session)
        connection->due = extended_due(connection, now);
    if (has_stopped_reading(connection, connection->limits->body_timeout, now)) {
        connection_end(connection, ENDING_RESET, REASON_CLIENT_TIMEOUT);
    } else if (now >= connection->due && connection->session) {
        connection->ops->time_out(connection->session);
    } else if (now >= connection->due) {
        connection->server->counters.tls_failures +=
            connection->tls && !connection->ending && !tls_session_is_established(connection->tls);
        connection_close_now(connection, ENDING_CLOSE, REASON_CLIENT_TIMEOUT);
        return;
    }
    connection_run(connection);
}

void connection_drain(struct connection *connection)
{
    connection->is_draining = true;
    if (!connection->session && !connection->ending)
        connection->due = MIN(connection->due, loop_now() + connection->server->drain_grace);
    connection_run(connection);
}

void connection_abandon(struct connection *connection, enum reason reason)
{
    if (connection->session && !connection->ending) {
        connection->ops->abandon(connection->session, reason);
        connection->ops->advance(connection->session);
    }
    if (connection->ending != ENDING_RESET)
        wire_discard(connection);
    connection_close_now(connection, ENDING_CLOSE, reason);
}

void connection_open(struct server *server, int fd, const struct accept_info *accept_info)
{
    const struct peer *peer = &accept_info->peer;
    const struct limit_settings *limits = &server->limits;
    const nanos now = loop_now();

    /* The listener's name follows the struct, since a reload may take the listener away. */
    struct connection *connection = xmalloc(sizeof *connection + peer->listener.len);
    *connection = (struct connection){
        .server = server,
        .loop_context = &server->loop_context,
        .limits = limits,
        .peer = *peer,
        .output = {.store = server->loop_context.store},
        .records = {.store = server->loop_context.store},
        .wants_input = true,
        .may_need_reset = true,
        .due = now + (accept_info->tls ? limits->handshake_timeout : limits->head_timeout),
        .evictable_since = now,
        .listed_since = NEVER,
        .stalled_since = NEVER,
        .blocked_since = NEVER,
        .tls_context = accept_info->tls,
        .proxy_header =
            accept_info->has_proxy_protocol ? xcalloc(1, sizeof(struct proxy_header)) : NULL,
        .listener_fd = accept_info->listener_fd,
        .authorities = tls_context_authorities(accept_info->tls),
        .rerun = {.name = "writing to a client", .deliver = on_rerun},
    };
    connection->peer.listener.at = memcpy(connection + 1, peer->listener.at, peer->listener.len);
    connection->peer.affinity = &connection->affinity;
    watch_init(&connection->watch, server->loop_context.loop, fd, "serving a client", on_socket);
    timer_init(&connection->timer, server->loop_context.loop, "a client's timeout", on_timer);
    list_append(&server->all, &connection->in_all);
    await_events(connection);
    if (server->drain_began)
        connection_drain(connection);
}
