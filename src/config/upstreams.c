/* The rules for an upstream and its servers. */
#include "reader.h"

#include "values.h"

bool finish_server(struct reader *reader, const struct origin *origin, void *section)
{
    (void)origin;
    struct server_settings *server = section;
    const struct scalar url = {slice_of(server->url), reader->folder, &reader->config->arena};
    ASSERT(!server_url_parse(&url, server));
    return true;
}

bool check_is_grpc(const void *section)
{
    const struct health_check_settings *check = section;
    return slice_equal(slice_of(check->path), SLICE(GRPC_HEALTH_PATH));
}

bool sticky_is_by_header(const void *section)
{
    return ((const struct sticky_settings *)section)->by == STICKY_BY_HEADER;
}

bool finish_sticky(struct reader *reader, const struct origin *origin, void *section)
{
    const struct sticky_settings *sticky = section;
    return !sticky_is_by_header(sticky) || sticky->header ||
           refuse_at(reader, origin, "names no header; expected cookie, client or {header: NAME}");
}

static bool finish_proxy(struct reader *reader, struct upstream_settings *upstream)
{
    const struct origin *origin = ORIGIN(reader, upstream->proxy);
    if (upstream->client != CLIENT_LIBCURL)
        return refuse_at(reader, origin, "only libcurl goes through one; add `client: libcurl`");
    if (upstream->health_check && check_is_grpc(upstream->health_check))
        return refuse_at(reader, origin, "no gRPC health check can go through one");
    for (size_t i = 0; i < upstream->servers.count; i++)
        if (upstream->servers.items[i].socket_path ||
            upstream->servers.items[i].source != SOURCE_HOST)
            return refuse_at(reader, origin, "no proxy leads to %s",
                             upstream->servers.items[i].url);

    const char *user_end = strchr(upstream->proxy, '@');
    const struct authority parts =
        authority_split(slice_of((user_end ? user_end : strrchr(upstream->proxy, '/')) + 1));
    uint64_t port;
    ASSERT(slice_to_u64(parts.port, &port));
    upstream->proxy_port = (uint16_t)port;
    upstream->proxy_host = arena_copy(&reader->config->arena, host_without_brackets(parts.host)).at;
    return true;
}

bool finish_upstream(struct reader *reader, const struct origin *origin, void *section)
{
    struct upstream_settings *upstream = section;
    upstream->position = origin_position(origin);

    if (upstream->tls_cert && !upstream->tls_key)
        return refuse_at(reader, ORIGIN(reader, upstream->tls_cert),
                         "needs `tls_key`, which may name the same file");
    if (upstream->tls_key && !upstream->tls_cert)
        return refuse_at(reader, ORIGIN(reader, upstream->tls_key), "needs `tls_cert`");
    if (upstream->protocol == UPSTREAM_HTTP2 && upstream->client == CLIENT_LIBCURL)
        return refuse_at(reader, ORIGIN(reader, upstream->protocol),
                         "only the native client speaks HTTP/2; remove `client: libcurl`");
    if (upstream->proxy && !finish_proxy(reader, upstream))
        return false;

    struct table seen = {0};
    const struct origin *repeated = NULL;
    for (size_t i = 0; i < upstream->servers.count && !repeated; i++) {
        struct server_settings *server = &upstream->servers.items[i];
        if (table_get(&seen, slice_of(server->url)))
            repeated = ORIGIN(reader, server->url);
        table_put(&seen, slice_of(server->url), server);
    }
    table_free(&seen);
    return !repeated || refuse_at(reader, repeated, "%s is listed twice; give it a weight instead",
                                  written_at(reader, repeated));
}

bool upstream_has_https(const void *section)
{
    const struct upstream_settings *upstream = section;
    for (size_t i = 0; i < upstream->servers.count; i++)
        if (upstream->servers.items[i].tls)
            return true;
    return false;
}

bool upstream_verifies(const void *section)
{
    return ((const struct upstream_settings *)section)->tls_verify && upstream_has_https(section);
}
