#include "listing.h"

#include "linkd/base/log.h"

#include <stdlib.h>

/* Endpoints */

/* What a source finds has a URL of its own, for the access log and for `host_header: upstream`. */
static struct server_settings own_settings(const struct listing *listing,
                                           const struct finding *finding, struct arena *arena)
{
    struct server_settings own = listing->settings;
    if (own.source == SOURCE_HOST)
        return own;
    struct address_text text;
    own.host =
        arena_strdup(arena, finding->name ? finding->name : ip_format(&finding->at.ip, &text).at);
    own.port = finding->at.port;
    own.url = arena_printf(arena, strchr(own.host, ':') ? "%s://[%s]:%u" : "%s://%s:%u",
                           own.tls ? "https" : "http", own.host, own.port)
                  .at;
    return own;
}

static void add_endpoint(struct listing *listing, const struct server_settings *own,
                         const struct address *address, struct finding finding)
{
    const struct endpoint_order order = {
        .listed_as = listing->settings.url,
        .server = own,
        .address = address,
        .trust = listing->trust,
        .tls_name = listing->tls_name ? listing->tls_name : listing->settings.host,
        .proxy = listing->proxy,
    };
    struct endpoint *endpoint = endpoint_create(listing->upstream, &order);
    endpoint->finding = finding;
    endpoint->finding.name = NULL;
    list_append(&listing->endpoints, &endpoint->link);
}

static void add_found(struct listing *listing, const struct finding *finding)
{
    struct arena scratch = {0};
    const struct server_settings own = own_settings(listing, finding, &scratch);
    struct address address;
    address_from_ip(&finding->at.ip, finding->at.port, &address);
    add_endpoint(listing, &own, &address, *finding);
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

/* Of two findings at one address. Every replica must keep the same, whichever came first. */
static bool outranks(const struct finding *one, const struct finding *other)
{
    if (one->is_draining != other->is_draining)
        return other->is_draining;
    return one->priority != other->priority ? one->priority < other->priority
                                            : one->weight > other->weight;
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

static struct changes take_findings(struct listing *listing, const struct findings *findings)
{
    struct changes changes = {0};
    struct table by_address = index_findings(findings);
    bool *is_known = xcalloc(findings->count + 1, sizeof *is_known);
    LIST_FOR_EACH (link, &listing->endpoints) {
        struct finding *was = &endpoint_at(link)->finding;
        const struct finding *is = table_get(&by_address, key_of(was));
        if (!is) {
            dismiss(endpoint_at(link));
            changes.removed++;
            continue;
        }
        is_known[is - findings->items] = true;
        changes.altered += outranks(is, was) || outranks(was, is);
        *was = *is;
        was->name = NULL;
    }
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        if (!is_known[i] && table_get(&by_address, key_of(finding)) == finding) {
            add_found(listing, finding);
            changes.added++;
        }
    }
    free(is_known);
    table_free(&by_address);
    return changes;
}

static const char *name_for_log(const struct listing *listing)
{
    const struct server_settings *sought = &listing->discovery->search.server;
    return sought->source == SOURCE_HOST ? sought->host : sought->url;
}

static void on_found(void *owner, const struct findings *findings)
{
    struct listing *listing = owner;
    const struct changes changes = take_findings(listing, findings);
    const bool has_changed = changes.added || changes.removed || changes.altered;
    if (listing->has_heard && (changes.added || changes.removed))
        log_limited(LEVEL_INFO, "upstream %s: %s has gained %zu servers and lost %zu",
                    listing->upstream->name, name_for_log(listing), changes.added, changes.removed);
    listing->upstream->changes_to_publish += has_changed;
    if (has_changed || !listing->has_heard)
        servers_publish_soon(listing->upstream);
    listing->has_heard = true;
}

static void on_trouble(void *owner, const char *why)
{
    struct listing *listing = owner;
    const char *upstream = listing->upstream->name, *name = name_for_log(listing);
    listing->upstream->discovery_failures += why != NULL;
    if (why && !listing->trouble)
        log_warning("upstream %s: cannot resolve %s: %s%s", upstream, name, why,
                    list_is_empty(&listing->endpoints) ? "" : "; keeping its last addresses");
    else if (!why && listing->trouble)
        log_info("upstream %s: %s resolves now", upstream, name);
    if (text_equal(why, listing->trouble))
        return;
    free(listing->trouble);
    listing->trouble = why ? xstrdup(why) : NULL;
    listing->has_heard = true;
    servers_publish_soon(listing->upstream);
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

static void start_discovery(struct listing *listing, const struct search *search)
{
    static const struct discovery_ops ops = {.found = on_found, .trouble = on_trouble};
    discovery_stop(listing->discovery);
    listing->discovery = discovery_start(listing->upstream->control, search, &ops, listing);
    listing->discovery->has_found = !list_is_empty(&listing->endpoints);
}

static void find_endpoints(struct listing *listing, const struct search *search)
{
    struct finding finding = {.at.port = search->server.port, .weight = 1};
    struct address address;
    if (search->server.socket_path) {
        ASSERT(address_parse(slice_of(search->server.url), &address));
        add_endpoint(listing, &listing->settings, &address, finding);
    } else if (search->server.source == SOURCE_HOST &&
               ip_parse(slice_of(search->server.host), &finding.at.ip)) {
        add_found(listing, &finding);
    } else {
        start_discovery(listing, search);
    }
}

/* Settings */

static void set_tls(struct listing *listing, const struct upstream_plan *plan)
{
    if (!listing->settings.tls)
        return;
    trust_release(listing->trust);
    free(listing->tls_name);
    listing->trust = trust_retain(plan->trust);
    listing->tls_name = plan->settings->tls_name ? xstrdup(plan->settings->tls_name) : NULL;
}

/* What was verified in another way must not be reused or resumed, but the addresses still hold. */
static void follow_tls(struct listing *listing, const struct upstream_plan *plan)
{
    if (!listing->settings.tls ||
        (listing->trust == plan->trust && text_equal(listing->tls_name, plan->settings->tls_name)))
        return;
    set_tls(listing, plan);
    struct list former;
    list_take_all(&former, &listing->endpoints);
    LIST_FOR_EACH (link, &former) {
        struct endpoint *endpoint = endpoint_at(link);
        struct arena scratch = {0};
        struct finding finding = endpoint->finding;
        finding.name =
            arena_copy(&scratch, host_without_brackets(authority_split(endpoint->authority).host))
                .at;
        add_found(listing, &finding);
        dismiss(endpoint);
        arena_free(&scratch);
    }
}

struct listing *listing_create(struct upstream *upstream, const struct server_settings *settings,
                               const struct upstream_plan *plan)
{
    struct listing *listing = xcalloc(1, sizeof *listing);
    listing->upstream = upstream;
    listing->settings = *settings;
    listing->settings.url = arena_strdup(&listing->arena, settings->url);
    listing->settings.host = arena_strdup(&listing->arena, settings->host);
    listing->proxy = arena_strdup(&listing->arena, plan->settings->proxy);
    set_tls(listing, plan);
    list_init(&listing->endpoints);
    const struct search search = search_for(settings, plan);
    find_endpoints(listing, &search);
    return listing;
}

void listing_configure(struct listing *listing, const struct server_settings *settings,
                       const struct upstream_plan *plan)
{
    listing->settings.weight = settings->weight;
    listing->settings.state = settings->state;
    listing->settings.backup = settings->backup;
    follow_tls(listing, plan);
    const struct search search = search_for(settings, plan);
    if (listing->discovery && !discovery_suits(listing->discovery, &search))
        start_discovery(listing, &search);
}

void listing_destroy(struct listing *listing)
{
    LIST_FOR_EACH (link, &listing->endpoints)
        dismiss(endpoint_at(link));
    discovery_stop(listing->discovery);
    trust_release(listing->trust);
    link_remove(&listing->link);
    free(listing->tls_name);
    free(listing->trouble);
    arena_free(&listing->arena);
    free(listing);
}
