/* Keeps an upstream's roster in step with its settings and its sources, on the control thread. */
#include "local.h"
#include "server_entry.h"

#include <stdlib.h>

static struct server_entry *server_entry_at(const struct link *link)
{
    return CONTAINER_OF(link, struct server_entry, link);
}

static bool has_both_families(const struct server_entry *entry)
{
    LIST_FOR_EACH (link, &entry->endpoints)
        if (endpoint_at(link)->address.storage.ss_family !=
            endpoint_at(list_first(&entry->endpoints))->address.storage.ss_family)
            return true;
    return false;
}

static struct roster_entry roster_entry_for(struct endpoint *endpoint,
                                            const struct server_settings *settings, size_t place)
{
    return (struct roster_entry){
        .member = &endpoint->member,
        .hash = endpoint->hash,
        .weight = settings->weight * endpoint->finding.weight,
        .priority = (settings->backup ? UINT16_MAX + 1U : 0) + endpoint->finding.priority,
        .place = (unsigned)place,
        .is_draining = settings->state == SERVER_DRAINING || endpoint->finding.is_draining,
    };
}

static struct roster draw_up_roster(const struct upstream *upstream)
{
    size_t count = 0;
    LIST_FOR_EACH (entry, &upstream->servers)
        LIST_FOR_EACH (endpoint, &server_entry_at(entry)->endpoints)
            count++;
    struct roster roster = {.entries = xcalloc(count + 1, sizeof *roster.entries)};
    LIST_FOR_EACH (entry, &upstream->servers) {
        const struct server_settings *settings = &server_entry_at(entry)->settings;
        LIST_FOR_EACH (link, &server_entry_at(entry)->endpoints) {
            roster.entries[roster.count] =
                roster_entry_for(endpoint_at(link), settings, roster.count);
            roster.count++;
        }
    }
    qsort(roster.entries, roster.count, sizeof *roster.entries, roster_entry_compare);
    return roster;
}

/* Shows the loops the endpoints as they now are. Only then may those that are gone be retired. */
static void publish(struct upstream *upstream)
{
    const struct roster roster = draw_up_roster(upstream), former = upstream->roster;
    bool awaits_addresses = false, both_families = false;
    const char *trouble = NULL;
    LIST_FOR_EACH (link, &upstream->servers) {
        const struct server_entry *entry = server_entry_at(link);
        awaits_addresses |= entry->discovery && !entry->has_heard;
        trouble = trouble ? trouble : entry->trouble;
        both_families |= has_both_families(entry);
    }

    pthread_mutex_lock(&upstream->lock);
    upstream->roster = roster;
    for (size_t i = 0; i < roster.count; i++)
        roster.entries[i].member->index = i;
    upstream->awaits_addresses = awaits_addresses;
    upstream->has_both_families = both_families;
    upstream->discovery_changes += upstream->changes_to_publish;
    upstream->changes_to_publish = 0;
    text_replace(&upstream->trouble, trouble);
    locals_outdate(upstream);
    pthread_mutex_unlock(&upstream->lock);
    free(former.entries);
    timer_cancel(&upstream->publish_timer);
    LIST_FOR_EACH (link, &upstream->leaving)
        endpoint_retire(endpoint_at(link));
}

static void on_publish_timer(struct timer *timer)
{
    publish(CONTAINER_OF(timer, struct upstream, publish_timer));
}

void servers_publish_soon(struct upstream *upstream)
{
    timer_set(&upstream->publish_timer, 0);
}

/* Returns whether they differ from those before. */
static bool set_checks(struct upstream *upstream, const struct health_check_settings *given)
{
    const struct health_check_settings checks = given ? *given : (struct health_check_settings){0};
    struct health_check_settings *own = &upstream->checks;
    if (text_equal(own->path, checks.path) && text_equal(own->host, checks.host) &&
        text_equal(own->service, checks.service) && own->interval == checks.interval &&
        own->timeout == checks.timeout)
        return false;
    /* A check that is under way has sent its request, or is restarted before it can. */
    arena_free(&upstream->check_arena);
    *own = checks;
    own->path = arena_strdup(&upstream->check_arena, checks.path);
    own->host = arena_strdup(&upstream->check_arena, checks.host);
    own->service = arena_strdup(&upstream->check_arena, checks.service);
    return true;
}

static void set_policy(struct upstream *upstream, const struct upstream_settings *settings)
{
    pthread_mutex_lock(&upstream->lock);
    upstream->policy = (struct upstream_policy){
        .client = settings->client,
        .connect_timeout = settings->connect_timeout,
        .max_idle_time = settings->max_idle_time,
        .max_lifetime = settings->max_lifetime,
        .tcp_keepalive = settings->tcp_keepalive,
        .max_idle_connections = settings->max_idle_connections,
        .retries = settings->retries,
        .protocol = settings->protocol,
    };
    pthread_mutex_unlock(&upstream->lock);
}

static void destroy_all(struct list *servers)
{
    LIST_FOR_EACH (link, servers)
        server_entry_destroy(server_entry_at(link));
}

static struct server_entry *keep_entry(struct server_entry *entry,
                                       const struct server_settings *settings,
                                       const struct upstream_plan *plan, bool checks_changed)
{
    link_remove(&entry->link);
    server_entry_configure(entry, settings, plan);
    if (checks_changed)
        LIST_FOR_EACH (link, &entry->endpoints)
            health_checks_restart(endpoint_at(link));
    return entry;
}

void servers_init(struct upstream *upstream)
{
    list_init(&upstream->servers);
    list_init(&upstream->leaving);
    timer_init(&upstream->publish_timer, upstream->control, "changing an upstream's servers",
               on_publish_timer);
}

void servers_configure(struct upstream *upstream, const struct upstream_plan *plan)
{
    const bool checks_changed = set_checks(upstream, plan->settings->health_check);
    set_policy(upstream, plan->settings);

    struct list former;
    struct table by_url = {0};
    list_take_all(&former, &upstream->servers);
    LIST_FOR_EACH (link, &former)
        if (text_equal(server_entry_at(link)->proxy, plan->settings->proxy))
            table_put(&by_url, slice_of(server_entry_at(link)->settings.url),
                      server_entry_at(link));
    for (size_t i = 0; i < plan->settings->servers.count; i++) {
        const struct server_settings *settings = &plan->settings->servers.items[i];
        struct server_entry *entry = table_get(&by_url, slice_of(settings->url));
        entry = entry ? keep_entry(entry, settings, plan, checks_changed)
                      : server_entry_create(upstream, settings, plan);
        list_append(&upstream->servers, &entry->link);
    }
    table_free(&by_url);
    destroy_all(&former);
    publish(upstream);
}

void upstream_visit_supplies(const struct upstream *upstream, supply_visitor *visit, void *context)
{
    LIST_FOR_EACH (link, &upstream->servers) {
        const struct server_entry *entry = server_entry_at(link);
        struct supply supply = {entry->settings.url, SUPPLY_IN_HAND};
        if (list_is_empty(&entry->endpoints))
            supply.state = entry->has_heard ? SUPPLY_FAILED : SUPPLY_AWAITED;
        if (entry->discovery)
            visit(context, supply);
    }
}

void servers_clear(struct upstream *upstream)
{
    destroy_all(&upstream->servers);
    pthread_mutex_lock(&upstream->lock);
    upstream->is_retired = true;
    pthread_mutex_unlock(&upstream->lock);
    publish(upstream);
}
