#include "server_entry.h"

#include "linkd/base/log.h"

#include <stdlib.h>
#include <strings.h>

/* Endpoints */

/* What a source finds has a URL of its own, for the access log and for `host_header: upstream`. */
static struct server_settings own_settings(const struct server_entry *entry,
                                           const struct finding *finding, struct arena *arena)
{
    struct server_settings own = entry->settings;
    if (own.source == SOURCE_HOST)
        return own;
    struct address_text text;
    own.host =
        arena_strdup(arena, finding->name ? finding->name : ip_format(&finding->at.ip, &text).at);
    own.port = finding->at.port;
    own.url = arena_printf(arena, "%s://%s:%u", own.tls ? "https" : "http",
                           host_with_brackets(own.host, arena), own.port)
                  .at;
    return own;
}

static void add_endpoint(struct server_entry *entry, const struct server_settings *own,
                         const struct address *address, struct finding finding)
{
    const struct endpoint_params params = {
        .listed_as = entry->settings.url,
        .server = own,
        .address = address,
        .finding = finding,
        .trust = entry->trust,
        .tls_name = entry->tls_name ? entry->tls_name : entry->settings.host,
        .proxy = entry->proxy,
    };
    list_append(&entry->endpoints, &endpoint_create(entry->upstream, &params)->link);
}

static void add_found(struct server_entry *entry, const struct finding *finding)
{
    struct arena scratch = {0};
    const struct server_settings own = own_settings(entry, finding, &scratch);
    struct address address;
    address_from_ip(&finding->at.ip, finding->at.port, &address);
    add_endpoint(entry, &own, &address, *finding);
    arena_free(&scratch);
}

static void dismiss(struct endpoint *endpoint)
{
    link_remove(&endpoint->link);
    list_append(&endpoint->upstream->leaving, &endpoint->link);
}

/* Following a source */

static struct slice key_of(const struct finding *finding)
{
    return (struct slice){(const char *)&finding->at, sizeof finding->at};
}

static int compare_names(const struct finding *one, const struct finding *other)
{
    return strcasecmp(one->name ? one->name : "", other->name ? other->name : "");
}

/* Of two findings at one address. Every replica must keep the same, whichever came first. */
static bool outranks(const struct finding *one, const struct finding *other)
{
    if (one->is_draining != other->is_draining)
        return other->is_draining;
    if (one->priority != other->priority)
        return one->priority < other->priority;
    return one->weight != other->weight ? one->weight > other->weight
                                        : compare_names(one, other) < 0;
}

static struct table index_findings(const struct findings *findings)
{
    struct table by_address = {0};
    for (size_t i = 0; i < findings->count; i++) {
        struct finding *finding = &findings->items[i];
        const struct finding *twin = table_get(&by_address, key_of(finding));
        if (!twin || outranks(finding, twin))
            table_put(&by_address, key_of(finding), finding);
    }
    return by_address;
}

struct changes {
    size_t added, removed, altered;
};

static struct changes take_findings(struct server_entry *entry, const struct findings *findings)
{
    struct changes changes = {0};
    struct table by_address = index_findings(findings);
    bool *is_known = xcalloc(findings->count + 1, sizeof *is_known);
    LIST_FOR_EACH (link, &entry->endpoints) {
        struct finding *was = &endpoint_at(link)->finding;
        const struct finding *is = table_get(&by_address, key_of(was));
        if (!is || compare_names(is, was) != 0) { /* an endpoint's URL and Host are fixed */
            dismiss(endpoint_at(link));
            changes.removed++;
            continue;
        }
        is_known[is - findings->items] = true;
        changes.altered += outranks(is, was) || outranks(was, is);
        const char *own_copy = was->name;
        *was = *is;
        was->name = own_copy;
    }
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        if (!is_known[i] && table_get(&by_address, key_of(finding)) == finding) {
            add_found(entry, finding);
            changes.added++;
        }
    }
    free(is_known);
    table_free(&by_address);
    return changes;
}

static const char *name_for_log(const struct server_entry *entry)
{
    const struct server_settings *sought = &entry->discovery->search.server;
    return sought->source == SOURCE_HOST ? sought->host : sought->url;
}

static void on_found(void *owner, const struct findings *findings)
{
    struct server_entry *entry = owner;
    const struct changes changes = take_findings(entry, findings);
    const bool has_changed = changes.added || changes.removed || changes.altered;
    const char *upstream = entry->upstream->name, *name = name_for_log(entry);
    const bool lists_none = findings->count == 0;
    if (lists_none && !entry->lists_none)
        log_warning("upstream %s: %s has no server that is ready", upstream, name);
    else if (entry->has_heard && (changes.added || changes.removed))
        log_limited(LEVEL_INFO, "upstream %s: %s has gained %zu server%s and lost %zu", upstream,
                    name, changes.added, changes.added == 1 ? "" : "s", changes.removed);
    entry->lists_none = lists_none;
    entry->upstream->changes_to_publish += has_changed;
    if (has_changed || !entry->has_heard)
        servers_publish_soon(entry->upstream);
    entry->has_heard = true;
}

static void on_trouble(void *owner, const char *why)
{
    struct server_entry *entry = owner;
    const char *upstream = entry->upstream->name, *name = name_for_log(entry);
    entry->upstream->discovery_failures += why != NULL;
    if (why && !entry->trouble)
        log_warning("upstream %s: cannot resolve %s: %s%s", upstream, name, why,
                    list_is_empty(&entry->endpoints) ? "" : "; keeping its last addresses");
    else if (!why && entry->trouble)
        log_info("upstream %s: %s resolves now", upstream, name);
    if (text_equal(why, entry->trouble))
        return;
    text_replace(&entry->trouble, why);
    entry->has_heard = true;
    servers_publish_soon(entry->upstream);
}

/* Through a proxy, it is the proxy that is dialled, and that looks up the server's name. */
static struct search search_for(const struct server_settings *settings,
                                const struct upstream_plan *plan)
{
    struct search search = {.server = *settings, .interval = plan->settings->resolve_interval};
    if (plan->settings->proxy) {
        search.server.host = plan->settings->proxy_host;
        search.server.port = plan->settings->proxy_port;
    }
    if (settings->source == SOURCE_KUBERNETES)
        search.registry = plan->config->kubernetes;
    else if (settings->source == SOURCE_CONSUL)
        search.registry = plan->config->consul;
    return search;
}

static void start_discovery(struct server_entry *entry, const struct search *search)
{
    static const struct discovery_ops ops = {.found = on_found, .trouble = on_trouble};
    discovery_stop(entry->discovery);
    entry->discovery = discovery_start(entry->upstream->control, search, &ops, entry);
    entry->discovery->has_found = !list_is_empty(&entry->endpoints);
}

static void find_endpoints(struct server_entry *entry, const struct search *search)
{
    struct finding finding = {.at.port = search->server.port, .weight = 1};
    struct address address;
    if (search->server.socket_path) {
        ASSERT(address_parse(slice_of(search->server.url), &address));
        add_endpoint(entry, &entry->settings, &address, finding);
    } else if (search->server.source == SOURCE_HOST &&
               ip_parse(slice_of(search->server.host), &finding.at.ip)) {
        add_found(entry, &finding);
    } else {
        start_discovery(entry, search);
    }
}

/* Settings */

static void set_tls(struct server_entry *entry, const struct upstream_plan *plan)
{
    if (!entry->settings.tls)
        return;
    trust_release(entry->trust);
    entry->trust = trust_retain(plan->trust);
    text_replace(&entry->tls_name, plan->settings->tls_name);
}

/* What was verified in another way must not be reused or resumed, but the addresses and the checks
 * still hold. */
static void follow_tls(struct server_entry *entry, const struct upstream_plan *plan)
{
    if (!entry->settings.tls ||
        (entry->trust == plan->trust && text_equal(entry->tls_name, plan->settings->tls_name)))
        return;
    set_tls(entry, plan);
    struct list former;
    list_take_all(&former, &entry->endpoints);
    LIST_FOR_EACH (link, &former) {
        add_found(entry, &endpoint_at(link)->finding);
        pthread_mutex_lock(&entry->upstream->lock);
        member_inherit_checks(&endpoint_at(list_last(&entry->endpoints))->member,
                              &endpoint_at(link)->member);
        pthread_mutex_unlock(&entry->upstream->lock);
        dismiss(endpoint_at(link));
    }
}

struct server_entry *server_entry_create(struct upstream *upstream,
                                         const struct server_settings *settings,
                                         const struct upstream_plan *plan)
{
    struct server_entry *entry = xcalloc(1, sizeof *entry);
    entry->upstream = upstream;
    entry->settings = *settings;
    entry->settings.url = arena_strdup(&entry->arena, settings->url);
    entry->settings.host = arena_strdup(&entry->arena, settings->host);
    entry->proxy = arena_strdup(&entry->arena, plan->settings->proxy);
    set_tls(entry, plan);
    list_init(&entry->endpoints);
    const struct search search = search_for(settings, plan);
    find_endpoints(entry, &search);
    return entry;
}

void server_entry_configure(struct server_entry *entry, const struct server_settings *settings,
                            const struct upstream_plan *plan)
{
    entry->settings.weight = settings->weight;
    entry->settings.state = settings->state;
    entry->settings.backup = settings->backup;
    follow_tls(entry, plan);
    const struct search search = search_for(settings, plan);
    if (entry->discovery && !discovery_suits(entry->discovery, &search))
        start_discovery(entry, &search);
}

void server_entry_destroy(struct server_entry *entry)
{
    LIST_FOR_EACH (link, &entry->endpoints)
        dismiss(endpoint_at(link));
    discovery_stop(entry->discovery);
    trust_release(entry->trust);
    link_remove(&entry->link);
    free(entry->tls_name);
    free(entry->trouble);
    arena_free(&entry->arena);
    free(entry);
}
