/* Maps an upstream's Location, Content-Location and Refresh back to what the client sees. */
#include "filter.h"

#include "linkd/http/url.h"
#include "linkd/router/path.h"
#include "linkd/router/target.h"

/* A URL, or a reference that starts with a slash. */
struct location {
    struct slice origin;    /* all that comes before the path; may be empty */
    struct slice authority; /* the end of that */
    struct slice target, fragment;
    bool is_https;
};

/* False for another scheme, and for a relative path, which is right as it is. */
static bool parse(struct slice text, bool is_https, struct location *location)
{
    const struct slice reference = slice_before(text, '#');
    struct url url = {.is_https = is_https, .target = reference};
    const bool has_host = url_split_reference(reference, &url);
    *location = (struct location){
        .origin = slice_upto(reference, reference.len - url.target.len),
        .authority = url.authority,
        .target = url.target,
        .fragment = slice_from(text, reference.len),
        .is_https = url.is_https,
    };
    return has_host || slice_starts_with(reference, SLICE("/"));
}

static bool names_host(const struct location *location, struct slice host)
{
    return slice_equal_nocase(host_name(location->authority), host_name(host)) &&
           authority_port(location->authority, location->is_https) ==
               authority_port(host, location->is_https);
}

/* A server on a Unix socket knows itself as `localhost`, if it is not given the client's host. */
static bool names_a_server(const struct location *location,
                           const struct upstream_settings *upstream)
{
    const struct slice name = host_without_brackets(host_name(location->authority));
    const uint64_t port = authority_port(location->authority, location->is_https);
    for (size_t i = 0; i < upstream->servers.count; i++) {
        const struct server_settings *server = &upstream->servers.items[i];
        if (server->host ? server->port == port && slice_equal_nocase(name, slice_of(server->host))
                         : upstream->host_header == HOST_HEADER_UPSTREAM &&
                               names_host(location, SLICE("localhost")))
            return true;
    }
    return false;
}

/* A server that a source found is in no settings. */
static bool names_the_sender(const struct location *location, struct slice server)
{
    struct location sender;
    return parse(server, false, &sender) &&
           slice_equal_nocase(host_name(location->authority), host_name(sender.authority)) &&
           authority_port(location->authority, location->is_https) ==
               authority_port(sender.authority, sender.is_https);
}

/* An application that writes the client's host, or none, may have been told of the prefix as well.
 * So a path that is more plainly under the client's prefix than under its own is left alone. */
static struct slice restore_prefix(const struct exchange *exchange, struct slice target,
                                   bool may_know_prefix, struct arena *arena)
{
    const struct route_settings *route = context_of(exchange)->route->settings;
    if (route->rewrite) {
        const struct arrival arrival = context_arrival(exchange);
        return route_undo_rewrite(route, &exchange->request, &arrival, target, may_know_prefix,
                                  arena);
    }
    const struct slice public = slice_of(route->strip_prefix);
    const struct slice own = slice_of(route->replace_prefix ? route->replace_prefix : "/");
    if (public.len == 0 || !path_has_prefix(exchange->request.path, public, arena) ||
        (may_know_prefix && public.len > own.len && path_has_prefix(target, public, arena)))
        return target;
    return path_replace_prefix(target, own, public, arena);
}

static struct slice map(const struct exchange *exchange, struct slice text,
                        const struct outgoing *head)
{
    const struct request_context *context = context_of(exchange);
    struct arena *arena = head->arena;
    struct location location;
    if (!parse(text, context->is_https, &location))
        return text;
    const bool is_public = location.origin.len == 0 ||
                           names_host(&location, context->public_host) ||
                           names_host(&location, exchange->request.host);
    if (!is_public && !names_the_sender(&location, head->server) &&
        !names_a_server(&location, context->destination.upstream->settings))
        return text;

    struct slice origin = location.origin;
    if (!is_public)
        origin = context->public_host.len ? ARENA_JOIN(arena, context_scheme(context), SLICE("://"),
                                                       context->public_host)
                                          : SLICE("");
    const struct slice target = restore_prefix(exchange, location.target, is_public, arena);
    if (is_public && slice_equal(target, location.target))
        return text;
    return ARENA_JOIN(arena, origin, origin.len ? target : path_on_this_site(target, arena),
                      location.fragment);
}

/* Takes `mark` off the front, with the blanks after it. */
static bool take(struct slice *text, struct slice mark)
{
    const bool is_there = slice_starts_with_nocase(*text, mark);
    if (is_there)
        *text = slice_trim(slice_from(*text, mark.len));
    return is_there;
}

/* As browsers read `5; url=/next`: a comma or a blank may follow the delay, `url=` may be left out,
 * and the URL may be in quotes. */
static struct slice map_refresh(const struct exchange *exchange, struct slice text,
                                const struct outgoing *head)
{
    size_t delay = 0;
    while (delay < text.len && slice_has(SLICE("0123456789."), text.at[delay]))
        delay++;
    struct slice url = slice_trim(slice_from(text, delay));
    if (!take(&url, SLICE(";")))
        take(&url, SLICE(","));
    if (delay == 0 || (take(&url, SLICE("url")) && !take(&url, SLICE("="))))
        return text;
    if (url.len && (url.at[0] == '"' || url.at[0] == '\''))
        url = slice_before(slice_from(url, 1), url.at[0]);
    if (url.len == 0)
        return text;
    const size_t start = (size_t)(url.at - text.at);
    return ARENA_JOIN(head->arena, slice_upto(text, start), map(exchange, url, head),
                      slice_from(text, start + url.len));
}

static bool rewrites(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return route->upstream && route->rewrite_location;
}

static void rewrite(const struct exchange *exchange, struct filter_state state,
                    struct outgoing *head)
{
    (void)state;
    const struct headers *headers = &head->response->headers;
    for (size_t i = 0; head->origin == FROM_UPSTREAM && i < headers->count; i++) {
        struct header *header = &headers->items[i];
        if (header->id == HEADER_LOCATION || header->id == HEADER_CONTENT_LOCATION)
            header->value = map(exchange, header->value, head);
        else if (header->id == HEADER_OTHER && slice_equal_nocase(header->name, SLICE("Refresh")))
            header->value = map_refresh(exchange, header->value, head);
    }
}

const struct filter location_filter = {.applies = rewrites, .on_head = rewrite};
