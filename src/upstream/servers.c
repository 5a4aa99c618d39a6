/* Keeps an upstream's endpoints in step with its settings and with DNS, on the control thread.
 * A server that a reload leaves as it was keeps its endpoints, and with them their health and
 * their connections. */
#include "local.h"
#include "lookup.h"

#include "linkd/base/log.h"

#include <stdlib.h>

#define LOOKUP_RETRY SECOND /* for a name that has no address yet */

struct server {
    struct link link;
    struct arena arena;
    struct upstream *upstream;
    struct server_settings settings;
    struct trust *trust;
    char *tls_name; /* NULL for its own */
    struct list endpoints;

    /* What is dialled: the server, or its proxy, which then looks up the server's name itself. */
    const char *proxy, *host;
    uint16_t port;

    /* For one that has a name. */
    struct timer timer;
    struct lookup *lookup;
    nanos looked_up_at; /* when the last lookup ended; 0 during the first */
    bool lookup_failed;
};

static struct server *server_at(const struct link *link)
{
    return CONTAINER_OF(link, struct server, link);
}

static struct endpoint *endpoint_at(const struct link *link)
{
    return CONTAINER_OF(link, struct endpoint, link);
}

static bool has_both_families(const struct server *server)
{
    LIST_FOR_EACH (link, &server->endpoints)
        if (endpoint_at(link)->address.storage.ss_family !=
            endpoint_at(list_first(&server->endpoints))->address.storage.ss_family)
            return true;
    return false;
}

static struct roster draw_up_roster(const struct upstream *upstream)
{
    size_t count = 0;
    LIST_FOR_EACH (server, &upstream->servers)
        LIST_FOR_EACH (endpoint, &server_at(server)->endpoints)
            count++;
    struct roster roster = {.seats = xcalloc(count + 1, sizeof *roster.seats)};
    LIST_FOR_EACH (server, &upstream->servers) {
        const struct server_settings *settings = &server_at(server)->settings;
        LIST_FOR_EACH (link, &server_at(server)->endpoints) {
            roster.seats[roster.count] = (struct seat){
                .member = &endpoint_at(link)->member,
                .hash = endpoint_at(link)->hash,
                .weight = settings->weight,
                .priority = settings->backup,
                .place = (unsigned)roster.count,
                .is_draining = settings->state == SERVER_DRAINING,
            };
            roster.count++;
        }
    }
    qsort(roster.seats, roster.count, sizeof *roster.seats, seat_compare);
    return roster;
}

/* Shows the loops the endpoints as they now are. Only then may those that are gone be retired. */
static void publish(struct upstream *upstream)
{
    const struct roster roster = draw_up_roster(upstream), former = upstream->roster;
    bool awaits_addresses = false, both_families = false;
    LIST_FOR_EACH (link, &upstream->servers) {
        const struct server *server = server_at(link);
        awaits_addresses |= server->lookup && !server->looked_up_at;
        both_families |= has_both_families(server);
    }

    pthread_mutex_lock(&upstream->lock);
    upstream->roster = roster;
    for (size_t i = 0; i < roster.count; i++)
        roster.seats[i].member->index = i;
    upstream->awaits_addresses = awaits_addresses;
    upstream->has_both_families = both_families;
    locals_outdate(upstream);
    pthread_mutex_unlock(&upstream->lock);
    free(former.seats);
}

static void retire_all(struct list *endpoints)
{
    LIST_FOR_EACH (link, endpoints)
        endpoint_retire(endpoint_at(link));
}

static void add_endpoint(struct server *server, const struct address *address)
{
    struct endpoint *endpoint = endpoint_create(server->upstream, &server->settings, address,
                                                server->trust, server->tls_name, server->proxy);
    list_append(&server->endpoints, &endpoint->link);
}

static void keep_or_add_endpoint(struct server *server, struct list *former, const struct ip *ip)
{
    struct address address;
    address_from_ip(ip, server->port, &address);
    LIST_FOR_EACH (link, former) {
        if (address_equal(&endpoint_at(link)->address, &address)) {
            link_remove(link);
            list_append(&server->endpoints, link);
            return;
        }
    }
    add_endpoint(server, &address);
}

static void schedule_lookup(struct server *server)
{
    nanos wait = server->upstream->resolve_interval;
    if (list_is_empty(&server->endpoints))
        wait = MIN(wait, LOOKUP_RETRY);
    timer_set(&server->timer, server->looked_up_at + wait);
}

static void log_lookup(const struct server *server, const char *error)
{
    const char *upstream = server->upstream->name, *name = server->host;
    const bool has_addresses = !list_is_empty(&server->endpoints);
    if (error && !server->lookup_failed)
        log_warning("upstream %s: cannot resolve %s: %s%s", upstream, name, error,
                    has_addresses ? "; keeping its last addresses" : "");
    else if (!error && server->lookup_failed)
        log_info("upstream %s: %s resolves now", upstream, name);
}

static void on_addresses(const struct lookup_result *result, void *context)
{
    struct server *server = context;
    log_lookup(server, result->error);
    server->lookup = NULL;
    server->looked_up_at = clock_now();
    server->lookup_failed = result->error != NULL;

    struct list former;
    list_init(&former);
    if (!result->error)
        list_take_all(&former, &server->endpoints);
    for (size_t i = 0; i < result->count; i++)
        keep_or_add_endpoint(server, &former, &result->ips[i]);
    publish(server->upstream);
    retire_all(&former);
    schedule_lookup(server);
}

static void on_lookup_due(struct timer *timer)
{
    struct server *server = CONTAINER_OF(timer, struct server, timer);
    server->lookup = lookup_start(server->upstream->control, server->host, on_addresses, server);
}

static void find_addresses(struct server *server)
{
    const struct server_settings *settings = &server->settings;
    struct address address;
    struct ip ip;
    if (settings->socket_path) {
        const struct slice path = slice_of(settings->socket_path);
        if (address_parse(ARENA_JOIN(&server->arena, SLICE("unix:"), path), &address))
            add_endpoint(server, &address);
    } else if (ip_parse(slice_of(server->host), &ip)) {
        address_from_ip(&ip, server->port, &address);
        add_endpoint(server, &address);
    } else {
        on_lookup_due(&server->timer);
    }
}

static void set_tls(struct server *server, const struct upstream_plan *plan)
{
    if (!server->settings.tls)
        return;
    trust_release(server->trust);
    free(server->tls_name);
    server->trust = trust_retain(plan->trust);
    server->tls_name = plan->settings->tls_name ? xstrdup(plan->settings->tls_name) : NULL;
}

static struct server *make_server(struct upstream *upstream, const struct server_settings *settings,
                                  const struct upstream_plan *plan)
{
    const struct upstream_settings *upstream_settings = plan->settings;
    struct server *server = xcalloc(1, sizeof *server);
    server->upstream = upstream;
    server->settings = *settings;
    server->settings.url = arena_strdup(&server->arena, settings->url);
    server->settings.host = arena_strdup(&server->arena, settings->host);
    server->settings.socket_path = arena_strdup(&server->arena, settings->socket_path);
    server->proxy = arena_strdup(&server->arena, upstream_settings->proxy);
    server->host = arena_strdup(&server->arena,
                                server->proxy ? upstream_settings->proxy_host : settings->host);
    server->port = server->proxy ? upstream_settings->proxy_port : settings->port;
    set_tls(server, plan);
    list_init(&server->endpoints);
    timer_init(&server->timer, upstream->control, "a name lookup", on_lookup_due);
    find_addresses(server);
    return server;
}

static void destroy_all(struct list *servers)
{
    LIST_FOR_EACH (link, servers) {
        struct server *server = server_at(link);
        retire_all(&server->endpoints);
        lookup_cancel(server->lookup);
        timer_cancel(&server->timer);
        trust_release(server->trust);
        free(server->tls_name);
        arena_free(&server->arena);
        free(server);
    }
}

static bool is_same_text(const char *a, const char *b)
{
    return slice_equal(slice_of(a), slice_of(b));
}

static struct server *take_same(struct list *former, const struct server_settings *settings,
                                const char *proxy)
{
    LIST_FOR_EACH (link, former) {
        struct server *server = server_at(link);
        if (is_same_text(server->settings.url, settings->url) &&
            is_same_text(server->proxy, proxy)) {
            link_remove(link);
            return server;
        }
    }
    return NULL;
}

/* Returns whether they differ from those before. */
static bool set_checks(struct upstream *upstream, const struct health_check_settings *given)
{
    const struct health_check_settings checks = given ? *given : (struct health_check_settings){0};
    struct health_check_settings *own = &upstream->checks;
    if (is_same_text(own->path, checks.path) && is_same_text(own->host, checks.host) &&
        own->interval == checks.interval && own->timeout == checks.timeout)
        return false;
    /* A check that is under way has sent its request, or is restarted before it can. */
    arena_free(&upstream->check_arena);
    *own = checks;
    own->path = arena_strdup(&upstream->check_arena, checks.path);
    own->host = arena_strdup(&upstream->check_arena, checks.host);
    return true;
}

static void set_policy(struct upstream *upstream, const struct upstream_settings *settings)
{
    upstream->resolve_interval = settings->resolve_interval;
    pthread_mutex_lock(&upstream->lock);
    upstream->policy = (struct upstream_policy){
        .client = settings->client,
        .connect_timeout = settings->connect_timeout,
        .max_idle_time = settings->max_idle_time,
        .max_lifetime = settings->max_lifetime,
        .tcp_keepalive = settings->tcp_keepalive,
        .max_idle_connections = settings->max_idle_connections,
        .retries = settings->retries,
    };
    pthread_mutex_unlock(&upstream->lock);
}

/* What was verified in another way must not be reused or resumed, but the addresses still hold. */
static void follow_tls(struct server *server, const struct upstream_plan *plan, struct list *gone)
{
    if (!server->settings.tls ||
        (server->trust == plan->trust && is_same_text(server->tls_name, plan->settings->tls_name)))
        return;
    set_tls(server, plan);
    struct list former;
    list_take_all(&former, &server->endpoints);
    LIST_FOR_EACH (link, &former) {
        add_endpoint(server, &endpoint_at(link)->address);
        link_remove(link);
        list_append(gone, link);
    }
}

static void update_server(struct server *server, const struct server_settings *settings,
                          bool checks_changed)
{
    server->settings.weight = settings->weight;
    server->settings.state = settings->state;
    server->settings.backup = settings->backup;
    if (server->looked_up_at && !server->lookup)
        schedule_lookup(server);
    if (checks_changed)
        LIST_FOR_EACH (link, &server->endpoints)
            health_checks_restart(endpoint_at(link));
}

void servers_configure(struct upstream *upstream, const struct upstream_plan *plan)
{
    const bool checks_changed = set_checks(upstream, plan->settings->health_check);
    set_policy(upstream, plan->settings);

    struct list former, gone;
    list_take_all(&former, &upstream->servers);
    list_init(&gone);
    for (size_t i = 0; i < plan->settings->servers.count; i++) {
        const struct server_settings *settings = &plan->settings->servers.items[i];
        struct server *server = take_same(&former, settings, plan->settings->proxy);
        if (server)
            update_server(server, settings, checks_changed);
        else
            server = make_server(upstream, settings, plan);
        follow_tls(server, plan, &gone);
        list_append(&upstream->servers, &server->link);
    }
    publish(upstream);
    retire_all(&gone);
    destroy_all(&former);
}

void servers_clear(struct upstream *upstream)
{
    struct list former;
    list_take_all(&former, &upstream->servers);
    pthread_mutex_lock(&upstream->lock);
    upstream->is_retired = true;
    pthread_mutex_unlock(&upstream->lock);
    publish(upstream);
    destroy_all(&former);
}
