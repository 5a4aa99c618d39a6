/* Spreads connections over the loops, and keeps to the limit on all of them together.
 *
 * The loop that accepts a connection gives it to the loop that has fewest, by mail if that is
 * another. At the limit it goes to the loop with the longest idle connection, and displaces that.
 */
#include "internal.h"

#include <stdlib.h>

/* A connection younger than this is probably about to send its request. */
#define MIN_IDLE_TO_EVICT (250 * MILLISECOND)

/* Connections in the mail have yet to displace any, so this is how far they can pass the limit. */
#define MAX_DISPLACING 32

/* How long running out of descriptors lowers the limit on connections. */
#define CEILING_LASTS (10 * SECOND)

/* A connection on its way to another loop. */
struct handoff {
    struct mail mail;
    struct server *server;
    int fd;
    struct accept_info accept_info;
    char listener[];
};

struct server_group *server_group_create(unsigned count)
{
    struct server_group *group = xcalloc(1, sizeof *group);
    group->servers = xcalloc(count, sizeof(struct server *));
    group->open = xcalloc(count, sizeof *group->open);
    return group;
}

void server_group_destroy(struct server_group *group)
{
    free(group->servers);
    free(group->open);
    free(group);
}

unsigned group_limit(const struct server *server)
{
    const struct server_group *group = server->group;
    return loop_now() < group->ceiling_until ? MIN(group->ceiling, server->max_connections)
                                             : server->max_connections;
}

bool group_has_few_places(struct server *server)
{
    const unsigned limit = group_limit(server);
    return server->group->open_in_all >= limit - limit / 8;
}

static struct connection *longest_idle(struct server *server)
{
    LIST_FOR_EACH (link, &server->evictable) {
        struct connection *connection = CONTAINER_OF(link, struct connection, in_evictable);
        if (loop_now() - connection->listed_since < MIN_IDLE_TO_EVICT)
            break;
        if (!wire_has_unread(connection))
            return connection;
    }
    return NULL;
}

static void evict_excess(struct server *server)
{
    struct connection *victim;
    while (server->group->open_in_all > group_limit(server) + server->arriving &&
           (victim = longest_idle(server))) {
        server->counters.evicted++;
        connection_abandon(victim, REASON_CLIENT_TIMEOUT);
    }
}

static void on_make_room(struct mail *mail, unsigned bits)
{
    (void)bits;
    evict_excess(CONTAINER_OF(mail, struct server, make_room));
}

void group_join(struct server_group *group, struct server *server)
{
    server->group = group;
    server->index = group->count;
    server->idle_since = NEVER;
    server->make_room = (struct mail){.name = "closing idle connections", .deliver = on_make_room};
    group->servers[group->count++] = server;
    block_store_join(server->loop_context.store, &group->budget);
}

/* Clients must not have every descriptor, or their requests could not go upstream. */
void group_lower_ceiling(struct server *server)
{
    struct server_group *group = server->group;
    const unsigned open = group->open_in_all;
    group->ceiling = MAX(open - open / 8, 1);
    group->ceiling_until = loop_now() + CEILING_LASTS;
    for (unsigned i = 0; i < group->count; i++)
        mail_post(group->servers[i]->loop_context.loop, &group->servers[i]->make_room, 1);
}

/* Among equals it is `server` itself, which saves waking another. */
static struct server *least_loaded(struct server *server)
{
    const struct server_group *group = server->group;
    unsigned best = server->index, fewest = group->open[best];
    for (unsigned i = 0; i < group->count; i++) {
        const unsigned open = group->open[i];
        if (open < fewest) {
            best = i;
            fewest = open;
        }
    }
    return group->servers[best];
}

static struct server *with_longest_idle(const struct server_group *group)
{
    struct server *best = NULL;
    nanos earliest = loop_now() - MIN_IDLE_TO_EVICT;
    for (unsigned i = 0; i < group->count; i++) {
        const nanos since = group->servers[i]->idle_since;
        if (since <= earliest) {
            best = group->servers[i];
            earliest = since;
        }
    }
    return best;
}

bool group_can_make_room(const struct server *server)
{
    return with_longest_idle(server->group) != NULL;
}

struct server *group_choose(struct server *server)
{
    if (server->group->open_in_all < group_limit(server))
        return least_loaded(server);
    struct server *chosen = with_longest_idle(server->group);
    return chosen && chosen->arriving < MIN(chosen->counters.idle, MAX_DISPLACING) ? chosen : NULL;
}

static void take_connection(struct server *server, int fd, const struct accept_info *accept_info)
{
    server->counters.accepted++;
    connection_open(server, fd, accept_info);
    evict_excess(server);
}

static void on_handoff(struct mail *mail, unsigned bits)
{
    (void)bits;
    struct handoff *handoff = CONTAINER_OF(mail, struct handoff, mail);
    handoff->server->arriving--;
    take_connection(handoff->server, handoff->fd, &handoff->accept_info);
    free(handoff);
}

void group_admit(struct server *server, struct server *chosen, int fd,
                 struct accept_info accept_info)
{
    server->group->open_in_all++;
    server->group->open[chosen->index]++;
    if (accept_info.tls)
        tls_context_retain(accept_info.tls);
    if (chosen == server) {
        take_connection(server, fd, &accept_info);
        return;
    }
    const struct slice name = accept_info.peer.listener;
    struct handoff *handoff = xmalloc(sizeof *handoff + name.len);
    *handoff = (struct handoff){
        .mail = {.name = "accepting", .deliver = on_handoff},
        .server = chosen,
        .fd = fd,
        .accept_info = accept_info,
    };
    handoff->accept_info.peer.listener.at = memcpy(handoff->listener, name.at, name.len);
    chosen->arriving++;
    mail_post(chosen->loop_context.loop, &handoff->mail, 1);
}

void group_count_closed(struct server *server)
{
    server->group->open_in_all--;
    server->group->open[server->index]--;
}
