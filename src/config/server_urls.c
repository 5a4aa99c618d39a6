/* The URLs that linkd connects to: servers, sources of servers, outbound proxies and APIs. */
#include "urls.h"

#include "linkd/http/url.h"

static fault parse_socket_url(const struct scalar *in, struct slice path,
                              struct server_settings *server)
{
    path = without_final_slashes(path);
    while (slice_starts_with(path, SLICE("//")))
        path = slice_from(path, 1);
    if (path.len == 0)
        return "has no path";
    if (has_control(path))
        return "has a control character";

    struct address address;
    const struct slice url = ARENA_JOIN(in->scratch, SLICE("unix:"), path_resolve(in, path));
    server->url = url.at;
    server->socket_path = url.at + strlen("unix:");
    return address_parse(url, &address) ? NULL : "is too long a path for a socket";
}

/* Sources of servers */

static fault parse_srv(struct slice rest, struct server_settings *server, struct arena *arena)
{
    if (has_any(rest, ":"))
        return "has a port, but its SRV records give the ports";
    const fault found = normalise_host_name(&rest, arena);
    server->service = server->host = rest.at;
    while (!found && server->host[0] == '_' && strchr(server->host, '.') &&
           strchr(server->host, '.')[1])
        server->host = strchr(server->host, '.') + 1;
    server->tls |= slice_starts_with(rest, SLICE("_https."));
    server->url = rest.at;
    return found;
}

static fault parse_consul(struct slice rest, struct server_settings *server, struct arena *arena)
{
    if (has_any(rest, ":"))
        return "has a port, but Consul gives the ports";
    struct slice lower = rest;
    if (normalise_host_name(&lower, arena))
        return "is not consul://SERVICE";
    server->url = server->service = arena_copy(arena, rest).at;
    server->host = arena_printf(arena, "%s.service.consul", lower.at).at;
    return NULL;
}

static fault parse_kubernetes(struct slice rest, struct server_settings *server,
                              struct arena *arena)
{
    struct authority parts = authority_split(rest);
    const size_t dot = slice_find(parts.host, '.');
    const struct slice namespace_name = slice_from(parts.host, dot + 1);
    if (namespace_name.len == 0 || slice_has(namespace_name, '.') || parts.port.len == 0 ||
        normalise_host_name(&parts.host, arena))
        return "is not kubernetes://SERVICE.NAMESPACE:PORT";

    uint64_t number;
    if (slice_to_u64(parts.port, &number)) {
        if (number == 0 || number > UINT16_MAX)
            return "has a port that is not from 1 to 65535";
        parts.port = arena_printf(arena, "%u", (unsigned)number);
    } else if (has_any(parts.port, "._") || normalise_host_name(&parts.port, arena)) {
        return "has a port that is neither a number nor a name";
    }
    server->service = arena_copy(arena, slice_upto(parts.host, dot)).at;
    server->namespace_name = parts.host.at + dot + 1;
    server->port_name = parts.port.at;
    server->host = arena_printf(arena, "%s.svc", parts.host.at).at;
    server->url = arena_printf(arena, "%s:%s", parts.host.at, parts.port.at).at;
    return NULL;
}

/* Each `parse` leaves in `url` what follows the scheme, in its one spelling. */
static const struct {
    const char *scheme;
    fault (*parse)(struct slice rest, struct server_settings *server, struct arena *arena);
} sources[] = {
    [SOURCE_SRV] = {"srv", parse_srv},
    [SOURCE_KUBERNETES] = {"kubernetes", parse_kubernetes},
    [SOURCE_CONSUL] = {"consul", parse_consul},
};

static fault parse_source_url(struct slice url, struct server_settings *server, struct arena *arena)
{
    const struct slice scheme = slice_before(url, ':');
    const struct slice name = slice_before(scheme, '+');
    const struct slice rest = without_final_slashes(slice_from(url, scheme.len + strlen("://")));
    server->tls = slice_equal_nocase(slice_from(scheme, name.len), SLICE("+https"));
    for (size_t i = SOURCE_HOST + 1; i < COUNT_OF(sources); i++) {
        if (!slice_equal_nocase(name, slice_of(sources[i].scheme)) ||
            (name.len < scheme.len && !server->tls) ||
            !slice_starts_with(slice_from(url, scheme.len), SLICE("://")))
            continue;
        server->source = (enum server_source)i;
        const fault found =
            has_any(rest, "/?#") ? "has a path or a query" : sources[i].parse(rest, server, arena);
        if (!found)
            server->url = arena_printf(arena, "%s%s://%s", sources[i].scheme,
                                       server->tls ? "+https" : "", server->url)
                              .at;
        return found;
    }
    return "has an unsupported scheme";
}

fault server_url_parse(const struct scalar *in, struct server_settings *server)
{
    struct slice rest = slice_trim(in->text), host;
    if (slice_starts_with_nocase(rest, SLICE("unix:")))
        return parse_socket_url(in, slice_from(rest, strlen("unix:")), server);
    if (!take_scheme(&rest, &server->tls) && slice_contains(rest, SLICE("://")))
        return parse_source_url(rest, server, in->scratch);
    rest = without_final_slashes(rest);
    if (has_any(rest, "@"))
        return "has a user or a password (set Authorization in a route's request_headers)";
    if (has_any(rest, "/?#"))
        return "has a path or a query (a route's replace_prefix can add a path)";

    server->port = default_port(server->tls);
    const fault found = parse_authority(rest, &host, &server->port, in->scratch);
    if (found)
        return found;
    const char *scheme = server->tls ? "https" : "http";
    server->url =
        arena_printf(in->scratch, "%s://%.*s:%u", scheme, SLICE_ARG(host), server->port).at;
    server->host = arena_copy(in->scratch, host_without_brackets(host)).at;
    return NULL;
}

static fault normalise_server_url(struct scalar *in)
{
    struct server_settings server = {0};
    const fault found = server_url_parse(in, &server);
    in->text = slice_of(server.url);
    return found;
}

static fault normalise_source_url(struct scalar *in)
{
    struct url url;
    if (!url_split(in->text, &url))
        return "does not start with http:// or https://";
    if (has_any(in->text, "#"))
        return "has a fragment";

    if (has_any(url.authority, "@"))
        url.authority = slice_from(url.authority, slice_find(url.authority, '@') + 1);
    struct slice host;
    uint16_t port;
    const fault found = parse_authority(url.authority, &host, &port, in->scratch);
    return found ? found : check_visible(in->text);
}

/* The proxy always looks up the server's name, which is what libcurl's `socks5h` means. */
static fault normalise_proxy_url(struct scalar *in)
{
    static const struct {
        const char *written, *scheme;
        uint16_t port;
    } kinds[] = {
        {"http://", "http", 80},
        {"socks5://", "socks5h", 1080},
        {"socks5h://", "socks5h", 1080},
        {"socks4a://", "socks4a", 1080},
    };
    size_t kind = 0;
    while (kind < COUNT_OF(kinds) &&
           !slice_starts_with_nocase(in->text, slice_of(kinds[kind].written)))
        kind++;
    if (kind == COUNT_OF(kinds))
        return "does not start with http://, socks5:// or socks4a://";

    const struct slice rest =
        without_final_slashes(slice_from(in->text, strlen(kinds[kind].written)));
    const struct slice user =
        slice_upto(rest, slice_has(rest, '@') ? slice_find(rest, '@') + 1 : 0);
    struct slice host = slice_from(rest, user.len);
    if (has_any(rest, "/?#") || has_any(host, "@"))
        return "has a path, or a password whose /, ?, # or @ is not %-encoded";
    uint16_t port = kinds[kind].port;
    const fault found = parse_authority(host, &host, &port, in->scratch);
    in->text = arena_printf(in->scratch, "%s://%.*s%.*s:%u", kinds[kind].scheme, SLICE_ARG(user),
                            SLICE_ARG(host), port);
    return found ? found : check_visible(in->text);
}

static fault normalise_api_url(struct scalar *in)
{
    const fault found = has_any(in->text, "?") ? "has a query" : normalise_source_url(in);
    struct slice rest = without_final_slashes(in->text);
    bool tls;
    if (take_scheme(&rest, &tls))
        in->text = ARENA_JOIN(in->scratch, slice_of(tls ? "https://" : "http://"), rest);
    return found;
}

const struct type server_url_type = {TEXT_TYPE(
    normalise_server_url,
    "http://HOST:PORT, https://HOST:PORT, unix:PATH, or a kubernetes://, consul:// or srv:// URL")};
const struct type proxy_url_type = {
    TEXT_TYPE(normalise_proxy_url,
              "a URL such as http://HOST:PORT or socks5://USER:PASSWORD@HOST:PORT"),
    .is_url = true};
const struct type source_url_type = {TEXT_TYPE(normalise_source_url, "an http or https URL"),
                                     .is_url = true};
const struct type api_url_type = {TEXT_TYPE(normalise_api_url, "an http or https URL"),
                                  .is_url = true};
