#include "linkd/filters/client.h"

#include "linkd/filters/context.h"
#include "linkd/http/field_names.h"

/* The least that an IPv6 subscriber is given (RFC 6177). */
enum { SUBSCRIBER_BITS = 64 };

bool request_is_forwarded(const struct request *request)
{
    HEADERS_FOR_EACH (header, &request->headers)
        if (name_is_forwarding(header->name))
            return true;
    return false;
}

static bool is_trusted(const struct config *config, const struct ip *ip)
{
    return networks_contain(config->trusted_proxies.items, config->trusted_proxies.count, ip);
}

/* An address, which some proxies give with brackets or a port. */
static bool parse_hop(struct slice text, struct ip *ip)
{
    return ip_parse(text, ip) || ip_parse(host_without_brackets(authority_split(text).host), ip);
}

static struct slice take_last_item(struct slice *list)
{
    const char *comma = memrchr(list->at, ',', list->len);
    const size_t start = comma ? (size_t)(comma - list->at) + 1 : 0;
    const struct slice item = slice_trim(slice_from(*list, start));
    list->len = comma ? start - 1 : 0;
    return item;
}

/* Each trusted hop vouches for the one before it, so the client is the last that isn't trusted.
 * What lies left of that is the client's own claim. False if a trusted peer names nobody. */
static bool find_forwarded_client(const struct config *config, const struct headers *headers,
                                  struct ip *client)
{
    bool found = false;
    for (size_t i = headers->count; i-- > 0;) {
        if (headers->items[i].id != HEADER_X_FORWARDED_FOR)
            continue;
        for (struct slice list = headers->items[i].value; list.len;) {
            const struct slice item = take_last_item(&list);
            struct ip hop;
            if (item.len == 0)
                continue;
            if (!parse_hop(item, &hop))
                return found;
            *client = hop;
            found = true;
            if (!is_trusted(config, &hop))
                return true;
        }
    }
    const struct header *real_ip = headers_find(headers, HEADER_X_REAL_IP);
    return found || (real_ip && parse_hop(real_ip->value, client));
}

static struct slice format_ip(const struct ip *ip, struct arena *arena)
{
    struct address_text text;
    return arena_copy(arena, ip_format(ip, &text));
}

/* A chain of proxies may have made a list, in which the first is what the client used. */
static bool used_https(const struct exchange *exchange, bool is_trusted)
{
    const struct header *proto =
        is_trusted ? headers_find(&exchange->request.headers, HEADER_X_FORWARDED_PROTO) : NULL;
    if (!proto)
        return exchange->peer.is_tls;
    const struct slice first = first_list_item(proto->value);
    return slice_equal_nocase(first, SLICE("https")) || slice_equal_nocase(first, SLICE("wss"));
}

void client_identify(struct exchange *exchange)
{
    struct request_context *context = context_of(exchange);
    const struct config *config = context->generation->config;
    const struct peer *peer = &exchange->peer;
    const bool lacks_ip = peer->is_unix && !peer->is_proxied;
    context->is_trusted = lacks_ip ? config->trust_unix_peers : is_trusted(config, &peer->ip);
    context->is_https = used_https(exchange, context->is_trusted);
    context->peer = lacks_ip ? SLICE("") : format_ip(&peer->ip, &exchange->arena);
    context->client = lacks_ip ? SLICE("unix") : context->peer;
    context->client_ip = peer->ip;
    context->has_client_ip = !lacks_ip;
    context->identity = slice_of(peer->identity);

    struct ip client;
    if (context->is_trusted && find_forwarded_client(config, &exchange->request.headers, &client)) {
        context->client = format_ip(&client, &exchange->arena);
        context->client_ip = client;
        context->has_client_ip = true;
    }
}

struct slice client_network(struct exchange *exchange)
{
    const struct request_context *context = context_of(exchange);
    if (!context->has_client_ip || ip_is_v4(&context->client_ip))
        return context->client;
    struct network network = {.prefix = SUBSCRIBER_BITS};
    memcpy(network.base.bytes, context->client_ip.bytes, SUBSCRIBER_BITS / 8);
    struct address_text text;
    return arena_copy(&exchange->arena, network_format(&network, &text));
}

struct slice client_tenant(struct exchange *exchange)
{
    const struct request_context *context = context_of(exchange);
    if (context->identity.len)
        return context->identity;
    const char *name = context->generation->config->tenant_header;
    const struct header *given =
        name && context->is_trusted ? headers_find_named(&exchange->request.headers, slice_of(name))
                                    : NULL;
    return given && given->value.len ? given->value : client_network(exchange);
}
