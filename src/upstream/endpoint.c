/* An endpoint's life. internal.h says who may touch what. */
#include "internal.h"

#include "linkd/base/log.h"

#include <stdlib.h>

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

static struct slice keep_text(char **room, struct slice text)
{
    const struct slice kept = {memcpy(*room, text.at, text.len), text.len};
    *room += text.len + 1;
    return kept;
}

struct endpoint *endpoint_create(struct upstream *upstream, const struct server_settings *server,
                                 const struct address *address, struct trust *trust,
                                 const char *tls_name, const char *proxy)
{
    struct arena scratch = {0};
    const struct slice url = slice_of(server->url), authority = authority_of(server, &scratch);
    const struct slice name = slice_of(tls_name ? tls_name : server->host);
    const struct slice via = slice_of(proxy);
    struct endpoint *endpoint =
        xcalloc(1, sizeof *endpoint + url.len + 1 + authority.len + 1 + name.len + 1 + via.len + 1);
    char *room = endpoint->texts;
    endpoint->server = keep_text(&room, url);
    endpoint->authority = keep_text(&room, authority);
    endpoint->tls_name = keep_text(&room, name).at;
    endpoint->proxy = proxy ? keep_text(&room, via).at : NULL;

    /* Servers behind one proxy all have its address. */
    struct address_text text;
    const struct slice place = address_format(address, &text);
    endpoint->hash = slice_hash_stable(proxy ? ARENA_JOIN(&scratch, url, place) : place);
    arena_free(&scratch);

    endpoint->references = 1;
    endpoint->member.is_calm = true;
    endpoint->upstream = upstream;
    upstream->references++;
    endpoint->address = *address;
    endpoint->trust = trust_retain(trust);
    health_checks_restart(endpoint);
    return endpoint;
}

void endpoint_retire(struct endpoint *endpoint)
{
    health_checks_stop(endpoint);
    link_remove(&endpoint->link);
    pthread_mutex_lock(&endpoint->upstream->lock);
    list_append(&endpoint->upstream->departed, &endpoint->in_departed);
    pthread_mutex_unlock(&endpoint->upstream->lock);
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
    pthread_mutex_lock(&endpoint->upstream->lock);
    link_remove(&endpoint->in_departed);
    pthread_mutex_unlock(&endpoint->upstream->lock);
    trust_release(endpoint->trust);
    upstream_release(endpoint->upstream);
    free(endpoint);
}
