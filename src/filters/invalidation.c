/* A request that may have changed something purges its URL (RFC 9111, 4.4). Writes often have a
 * route of their own, so once any route caches, every route does this. */
#include "filter.h"

#include "linkd/cache/store.h"
#include "linkd/filters/cache.h"
#include "linkd/router/path.h"

static bool may_change_the_cached(const struct generation *generation,
                                  const struct route_settings *route)
{
    return generation->caches && route->upstream;
}

/* The URL that a reference names, if it is on the same host as `base`: one site may not purge
 * another's. Behind a proxy, clients know that host as `public_host`. */
static struct slice resolve(struct slice reference, struct slice base, struct slice public_host,
                            struct arena *arena)
{
    const struct slice host = slice_before(base, '/');
    const struct slice url = cache_url_of_reference(reference, host, arena);
    const struct slice named = slice_before(url, '/');
    if (url.len)
        return slice_equal(named, host) || slice_equal_nocase(named, host_name(public_host))
                   ? ARENA_JOIN(arena, host, slice_from(url, named.len))
                   : SLICE("");
    struct slice folder = slice_before(base, '?');
    while (folder.len && folder.at[folder.len - 1] != '/')
        folder.len--;
    return ARENA_JOIN(arena, folder, slice_before(reference, '#'));
}

/* WebDAV's clients often save a file by moving another over it. With any other method the server
 * ignores the field, and a client could purge what it may not change. */
static const struct header *webdav_destination(const struct request *request)
{
    const bool has_one =
        slice_equal(request->method, SLICE("MOVE")) || slice_equal(request->method, SLICE("COPY"));
    return has_one ? headers_find_named(&request->headers, SLICE("Destination")) : NULL;
}

static void invalidate(const struct exchange *exchange, struct filter_state state,
                       struct outgoing *head)
{
    (void)state;
    const struct request *request = &exchange->request;
    if (head->origin != FROM_UPSTREAM || head->response->status >= 400 ||
        method_is_safe(request->method))
        return;
    struct cache *cache = context_of(exchange)->generation->cache;
    const struct slice public_host = context_of(exchange)->public_host;
    const struct slice url = cache_url(request->host, request->target, head->arena);
    cache_purge_url(cache, url);
    HEADERS_FOR_EACH (header, &head->response->headers)
        if (header->id == HEADER_LOCATION || header->id == HEADER_CONTENT_LOCATION)
            cache_purge_url(cache, resolve(header->value, url, public_host, head->arena));

    const struct header *destination = webdav_destination(request);
    if (destination)
        cache_purge_url(cache, resolve(destination->value, url, public_host, head->arena));
}

const struct filter invalidation_filter = {.applies = may_change_the_cached, .on_head = invalidate};
