/* A server's life: its settings, its memory, and its drain. */
#include "internal.h"

#include "linkd/base/log.h"

#include <stdlib.h>

#define UPKEEP_INTERVAL SECOND

/* When buffers run out, this is all the patience that linkd has for a client that holds some. */
#define PATIENCE_WHEN_SPENT SECOND

/* When connections run out and none is idle, it has this fraction of `body_timeout`. */
#define PATIENCE_DIVISOR_WHEN_CROWDED 10

static bool has_few_buffers(struct server *server)
{
    return block_store_has_used(server->loop_context.store, 6);
}

/* Each pass has half the patience of the last, so those that have stalled longest go first. */
static void cut_stalled_clients(struct server *server, bool (*is_short)(struct server *),
                                nanos least_patience, const char *limit)
{
    const nanos now = loop_now();
    for (nanos patience = 8 * least_patience; patience >= least_patience; patience /= 2) {
        LIST_FOR_EACH (link, &server->all) {
            struct connection *connection = CONTAINER_OF(link, struct connection, in_all);
            if (!connection_has_stalled(connection, patience, now))
                continue;
            if (!is_short(server))
                return;
            log_limited(LEVEL_WARNING, "%s is used up; closing stalled clients", limit);
            connection_close_now(connection, ENDING_RESET, REASON_CLIENT_TIMEOUT);
        }
    }
}

/* A request that is refused for it gives its memory back, so the shortage may already be over. */
static bool has_run_out_of_buffers(struct server *server)
{
    const unsigned before = server->shortages;
    server->shortages = server->group->budget.shortages;
    return server->shortages != before || block_store_is_spent(server->loop_context.store);
}

static void on_upkeep(struct timer *timer)
{
    struct server *server = CONTAINER_OF(timer, struct server, upkeep);
    if (has_run_out_of_buffers(server))
        cut_stalled_clients(server, has_few_buffers, PATIENCE_WHEN_SPENT, "limits.buffer_memory");
    if (loop_now() - server->group->crowded_at <= UPKEEP_INTERVAL)
        cut_stalled_clients(server, group_has_few_places,
                            server->limits.body_timeout / PATIENCE_DIVISOR_WHEN_CROWDED,
                            "max_connections");
    block_store_trim(server->loop_context.store);
    timer_set(timer, loop_now() + UPKEEP_INTERVAL);
}

struct server *server_create(struct server_group *group, struct loop *loop,
                             const struct exchange_handler *handler, void *context)
{
    struct server *server = xcalloc(1, sizeof *server);
    server->loop_context = (struct loop_context){
        .loop = loop,
        .store = block_store_create(),
        .handler = handler,
        .context = context,
    };
    list_init(&server->all);
    list_init(&server->evictable);
    list_init(&server->handshakes);
    server->handshake_turn =
        (struct mail){.name = "TLS handshakes", .deliver = connections_run_handshakes};
    timer_init(&server->upkeep, loop, "freeing spare memory", on_upkeep);
    accept_init(server);
    group_join(group, server);
    return server;
}

void server_destroy(struct server *server)
{
    /* An operator may have connected since the drain ended. */
    accept_stop(server, true);
    LIST_FOR_EACH (link, &server->all)
        connection_close_now(CONTAINER_OF(link, struct connection, in_all), ENDING_CLOSE,
                             REASON_DRAINING);
    timer_cancel(&server->pause);
    timer_cancel(&server->upkeep);
    mail_withdraw(server->loop_context.loop, &server->handshake_turn);
    mail_withdraw(server->loop_context.loop, &server->make_room);

    const size_t leaked = block_store_destroy(server->loop_context.store);
    if (leaked > 0)
        log_error("%s leaked %zu bytes of buffers", loop_name(server->loop_context.loop), leaked);
    free(server->trusted_proxies.items);
    free(server);
}

static void copy_trusted_proxies(struct server *server, const struct server_plan *plan)
{
    free(server->trusted_proxies.items);
    server->trusted_proxies.items = xcalloc(plan->trusted_proxy_count + 1, sizeof(struct network));
    server->trusted_proxies.count = plan->trusted_proxy_count;
    for (size_t i = 0; i < plan->trusted_proxy_count; i++)
        server->trusted_proxies.items[i] = plan->trusted_proxies[i];
    server->trusts_unix_peers = plan->trusts_unix_peers;
}

void server_set_limits(struct server *server, const struct server_plan *plan)
{
    block_store_adopt(server->loop_context.store);
    server->limits = plan->limits;
    server->max_connections = plan->max_connections;
    copy_trusted_proxies(server, plan);
    block_budget_set(&server->group->budget, plan->limits.buffer_memory);
    timer_set(&server->upkeep, MIN(server->upkeep.due, loop_now() + UPKEEP_INTERVAL));
}

void server_check_drained(struct server *server)
{
    if (!server->drained || !list_is_empty(&server->all) || server->loop_context.live > 0)
        return;
    mail_post(server->control, server->drained, 1);
    server->drained = NULL;
}

static void on_last_exchange(struct loop_context *loop_context)
{
    server_check_drained(CONTAINER_OF(loop_context, struct server, loop_context));
}

void server_drain(struct server *server, nanos grace, struct loop *control, struct mail *drained)
{
    server->drain_began = loop_now();
    server->drain_grace = grace;
    server->control = control;
    server->drained = drained;
    server->loop_context.on_empty = on_last_exchange;
    LIST_FOR_EACH (link, &server->all)
        connection_drain(CONTAINER_OF(link, struct connection, in_all));
    server_check_drained(server);
}

void server_abandon(struct server *server)
{
    accept_stop(server, true);
    LIST_FOR_EACH (link, &server->all)
        connection_abandon(CONTAINER_OF(link, struct connection, in_all), REASON_DRAINING);
}

void server_stats(struct server *server, struct client_stats *clients, struct block_stats *memory)
{
    clients->accepted += server->counters.accepted;
    clients->open += server->group->open[server->index];
    clients->idle += server->counters.idle;
    clients->evicted += server->counters.evicted;
    clients->tls_handshakes += server->counters.tls_handshakes;
    clients->tls_failures += server->counters.tls_failures;
    clients->proxy_failures += server->counters.proxy_failures;
    block_store_stats(server->loop_context.store, memory);
}
