/* The rules for listeners, which no upstream may point back at, trusted proxies and uploads. */
#include "reader.h"

#include <ifaddrs.h>
#include <netinet/in.h>

bool finish_certificate(struct reader *reader, const struct origin *origin, void *section)
{
    (void)reader;
    ((struct certificate_settings *)section)->position = origin_position(origin);
    return true;
}

bool listener_has_tls(const void *section)
{
    return ((const struct listener_settings *)section)->tls.count > 0;
}

bool finish_spool(struct reader *reader, const struct origin *origin, void *section)
{
    (void)origin;
    struct spool_settings *spool = section;
    if (spool->folder)
        spool->position = origin_position(ORIGIN(reader, spool->folder));
    return true;
}

void resolve_trusted_proxies(struct config *config)
{
    const struct strings *texts = &config->trusted_proxy_texts;
    struct network *networks = ARENA_ARRAY(&config->arena, struct network, texts->count);
    config->trusted_proxies.items = networks;
    for (size_t i = 0; i < texts->count; i++) {
        if (network_parse(slice_of(texts->items[i]), &networks[config->trusted_proxies.count]))
            config->trusted_proxies.count++;
        else
            config->trust_unix_peers = true;
    }
}

/* The addresses that linkd listens on, by their text. An IPv6 listener takes no IPv4. */
struct bound {
    struct reader *reader;
    struct table addresses;
};

static const struct address *bound_at(const struct bound *bound, const struct address *address)
{
    struct address_text text;
    return table_get(&bound->addresses, address_format(address, &text));
}

/* The address that stands for every one in the family of `ip`. */
static struct address wildcard_for(const struct ip *ip, uint16_t port)
{
    struct ip any;
    struct address address;
    ASSERT(ip_parse(slice_of(ip_is_v4(ip) ? "0.0.0.0" : "::"), &any));
    address_from_ip(&any, port, &address);
    return address;
}

static const struct address *listener_at(const struct config *config, size_t index)
{
    return index < config->listen.count ? &config->listen.items[index].address
                                        : config->admin_listen;
}

static const char *describe_listener(struct reader *reader, const struct address *address,
                                     const struct origin *from)
{
    const struct origin *origin = ORIGIN(reader, *address);
    if (!origin) {
        struct address_text text;
        const struct slice spelled = address_format(address, &text);
        return ARENA_JOIN(&reader->scratch, spelled, SLICE(", the default for `listen`")).at;
    }
    const char *written = written_at(reader, origin);
    if (!origin->line)
        return written;
    struct position_text line;
    position_describe(origin_position(origin), origin_position(from), &line);
    return arena_printf(&reader->scratch, "%s on %s", written, line.text).at;
}

static bool refuse_overlap(struct reader *reader, const struct address *a, const struct address *b)
{
    const bool blames_a = ORIGIN(reader, *a) != NULL;
    const struct origin *origin = ORIGIN(reader, *(blames_a ? a : b));
    return refuse_at(reader, origin, "%s overlaps %s; each listener needs an address of its own",
                     written_at(reader, origin),
                     describe_listener(reader, blames_a ? b : a, origin));
}

static bool bind_listeners(struct bound *bound)
{
    struct reader *reader = bound->reader;
    const size_t count = reader->config->listen.count + (reader->config->admin_listen != NULL);
    for (size_t i = 0; i < count; i++) {
        const struct address *address = listener_at(reader->config, i);
        const struct address *same = bound_at(bound, address);
        if (same)
            return refuse_overlap(reader, address, same);
        struct address_text text;
        table_put(&bound->addresses, arena_copy(&reader->scratch, address_format(address, &text)),
                  (void *)address);
    }

    for (size_t i = 0; i < count; i++) {
        const struct address *address = listener_at(reader->config, i);
        struct ip ip;
        if (!address_ip(address, &ip))
            continue;
        const struct address any = wildcard_for(&ip, address_port(address));
        const struct address *wider = bound_at(bound, &any);
        if (wider && wider != address)
            return refuse_overlap(reader, address, wider);
    }
    return true;
}

static bool is_interface_address(const struct ip *ip)
{
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) != 0)
        return false;
    bool found = false;
    for (const struct ifaddrs *each = interfaces; each && !found; each = each->ifa_next) {
        const int family = each->ifa_addr ? each->ifa_addr->sa_family : AF_UNSPEC;
        if (family != AF_INET && family != AF_INET6)
            continue;
        struct address address = {0};
        struct ip own;
        memcpy(&address.storage, each->ifa_addr,
               family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6));
        found = address_ip(&address, &own) && ip_equal(&own, ip);
    }
    freeifaddrs(interfaces);
    return found;
}

/* The listener that a connection to `host` would reach, if `host` is an IP address. */
static const struct address *reached_at(const struct bound *bound, const char *host, uint16_t port)
{
    /* Connecting to the wildcard address reaches the loopback one. */
    if (strcmp(host, "0.0.0.0") == 0)
        host = "127.0.0.1";
    else if (strcmp(host, "::") == 0)
        host = "::1";

    struct ip ip;
    struct address address;
    if (!ip_parse(slice_of(host), &ip))
        return NULL;
    address_from_ip(&ip, port, &address);
    const struct address *exact = bound_at(bound, &address);
    if (exact)
        return exact;
    address = wildcard_for(&ip, port);
    const struct address *any = bound_at(bound, &address);
    return any && (ip_is_loopback(&ip) || is_interface_address(&ip)) ? any : NULL;
}

static const struct address *reached_by(const struct bound *bound,
                                        const struct server_settings *server)
{
    if (server->socket_path)
        return table_get(&bound->addresses, slice_of(server->url));
    if (strcmp(server->host, "localhost") != 0 && strcmp(server->host, "localhost.") != 0)
        return reached_at(bound, server->host, server->port);
    const struct address *over_v4 = reached_at(bound, "127.0.0.1", server->port);
    return over_v4 ? over_v4 : reached_at(bound, "::1", server->port);
}

static bool check_servers_are_elsewhere(const struct bound *bound)
{
    struct reader *reader = bound->reader;
    for (size_t i = 0; i < reader->config->upstreams.count; i++) {
        const struct upstream_settings *upstream = &reader->config->upstreams.items[i];
        for (size_t j = 0; j < upstream->servers.count; j++) {
            const struct address *own = reached_by(bound, &upstream->servers.items[j]);
            const struct origin *origin = ORIGIN(reader, upstream->servers.items[j].url);
            if (own)
                return refuse_at(reader, origin,
                                 "%s is linkd's own listener (%s), so requests would loop; move "
                                 "one of the two to another address",
                                 written_at(reader, origin),
                                 describe_listener(reader, own, origin));
        }
    }
    return true;
}

/* A route for a name is reached through every listener of that name. */
static bool check_namesakes(struct reader *reader, const struct listener_settings *listener)
{
    const struct config *config = reader->config;
    for (size_t i = 0; listener->name && i < config->listen.count; i++) {
        const struct listener_settings *other = &config->listen.items[i];
        const struct origin *origin = ORIGIN(reader, listener->client_ca);
        if (!other->client_ca && text_equal(other->name, listener->name))
            return refuse_at(reader, origin,
                             "%s is named %s too, and would let clients reach its routes with no "
                             "certificate; give it a `client_ca` or another name",
                             describe_listener(reader, &other->address, origin), listener->name);
    }
    return true;
}

static bool check_entry(struct reader *reader)
{
    const struct config *config = reader->config;
    for (size_t i = 0; i < config->listen.count; i++) {
        struct listener_settings *listener = &config->listen.items[i];
        if (listener->proxy_protocol && config->trusted_proxy_texts.count == 0)
            return refuse_at(reader, ORIGIN(reader, listener->proxy_protocol),
                             "no peer could use it; list the load balancer in `trusted_proxies`");
        if (!listener->client_ca)
            continue;
        listener->client_ca_position = origin_position(ORIGIN(reader, listener->client_ca));
        if (!check_namesakes(reader, listener))
            return false;
    }
    return true;
}

bool check_listeners(struct reader *reader)
{
    struct bound bound = {.reader = reader};
    const bool valid = bind_listeners(&bound) && check_servers_are_elsewhere(&bound);
    table_free(&bound.addresses);
    return valid && check_entry(reader);
}
