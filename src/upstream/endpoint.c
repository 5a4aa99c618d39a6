/* An endpoint's life. internal.h says who may touch what. */
#include "internal.h"

#include "linkd/base/log.h"
#include "linkd/http/url.h"

#include <stdlib.h>

void endpoint_announce(const struct endpoint *endpoint, enum health_change change, const char *why)
{
    if (change == HEALTH_SAME)
        return;
    struct address_text address;
    address_format(&endpoint->address, &address);
    const char *upstream = endpoint->upstream->name, *server = endpoint->listed_as.at;
    if (change == HEALTH_WENT_DOWN)
        log_warning("upstream %s: %s at %s is down: %s", upstream, server, address.text, why);
    else
        log_info("upstream %s: %s at %s is back", upstream, server, address.text);
}

static struct slice authority_of(const struct server_settings *server, struct arena *arena)
{
    if (!server->host)
        return SLICE("localhost");
    const char *host = host_with_brackets(server->host, arena);
    return server->port == default_port(server->tls)
               ? slice_of(host)
               : arena_printf(arena, "%s:%u", host, server->port);
}

static struct slice keep_text(char **room, struct slice text)
{
    const struct slice kept = {memcpy(*room, text.at, text.len), text.len};
    *room += text.len + 1;
    return kept;
}

struct endpoint *endpoint_create(struct upstream *upstream, const struct endpoint_params *params)
{
    struct arena scratch = {0};
    const struct slice listed_as = slice_of(params->listed_as), url = slice_of(params->server->url);
    const struct slice authority = authority_of(params->server, &scratch);
    const struct slice name = slice_of(params->tls_name), proxy = slice_of(params->proxy);
    const struct slice found_as = slice_of(params->finding.name);
    enum { TEXTS = 6 };
    struct endpoint *endpoint =
        xcalloc(1, sizeof *endpoint + listed_as.len + url.len + authority.len + name.len +
                       proxy.len + found_as.len + TEXTS);
    char *room = endpoint->texts;
    endpoint->listed_as = keep_text(&room, listed_as);
    endpoint->server = keep_text(&room, url);
    endpoint->authority = keep_text(&room, authority);
    endpoint->tls_name = keep_text(&room, name).at;
    endpoint->proxy = params->proxy ? keep_text(&room, proxy).at : NULL;
    endpoint->finding = params->finding;
    endpoint->finding.name = params->finding.name ? keep_text(&room, found_as).at : NULL;
    arena_free(&scratch);

    struct address_text text;
    endpoint->hash =
        slice_hash_stable(params->proxy ? url : address_format(params->address, &text));
    endpoint->references = 1;
    endpoint->member.is_calm = true;
    endpoint->upstream = upstream;
    upstream->references++;
    endpoint->address = *params->address;
    endpoint->trust = trust_retain(params->trust);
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
