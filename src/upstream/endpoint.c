/* An endpoint's life. internal.h says who may touch what. */
#include "internal.h"

#include "linkd/base/log.h"

void endpoint_announce(const struct endpoint *endpoint, enum health_change change, const char *why)
{
    if (change == HEALTH_SAME)
        return;
    struct address_text address;
    address_format(&endpoint->address, &address);
    const char *upstream = endpoint->upstream->name, *server = endpoint->server.at;
    if (change == HEALTH_WENT_DOWN)
        log_warning("upstream %s: %s at %s is down: %s", upstream, server, address.text, why);
    else
        log_info("upstream %s: %s at %s is back", upstream, server, address.text);
}

static struct slice authority_of(const struct server_settings *server, struct arena *arena)
{
    if (!server->host)
        return SLICE("localhost");
    const struct slice host = strchr(server->host, ':') ? arena_printf(arena, "[%s]", server->host)
                                                        : arena_copy(arena, slice_of(server->host));
    const bool is_usual_port = server->port == (server->tls ? 443 : 80);
    return is_usual_port ? host : arena_printf(arena, "%s:%u", host.at, server->port);
}

struct endpoint *endpoint_create(struct upstream *upstream, const struct server_settings *server,
                                 const struct address *address, struct trust *trust,
                                 const char *tls_name)
{
    struct arena arena = {0};
    struct endpoint *endpoint = ARENA_NEW(&arena, struct endpoint);
    endpoint->arena = arena;
    endpoint->references = 1;
    endpoint->member.is_calm = true;
    endpoint->upstream = upstream;
    upstream->references++;
    endpoint->server = arena_copy(&endpoint->arena, slice_of(server->url));
    endpoint->authority = authority_of(server, &endpoint->arena);
    endpoint->address = *address;
    endpoint->trust = trust_retain(trust);
    endpoint->tls_name = arena_strdup(&endpoint->arena, tls_name ? tls_name : server->host);
    health_checks_restart(endpoint);
    return endpoint;
}

void endpoint_retire(struct endpoint *endpoint)
{
    health_checks_stop(endpoint);
    link_remove(&endpoint->link);
    endpoint_release(endpoint);
}

void endpoint_retain(struct endpoint *endpoint)
{
    endpoint->references++;
}

void endpoint_release(struct endpoint *endpoint)
{
    if (--endpoint->references > 0)
        return;
    trust_release(endpoint->trust);
    upstream_release(endpoint->upstream);
    arena_free(&endpoint->arena);
}
