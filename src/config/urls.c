/* The types of text that are a URL or a part of one: hosts, paths and patterns. */
#include "values.h"

#include "linkd/http/escapes.h"

#include <ctype.h>

enum { HOST_MAX_BYTES = 253, URL_MAX_BYTES = 4096, PATH_MAX_SEGMENTS = 256 };

static bool has_any(struct slice text, const char *characters)
{
    for (; *characters; characters++)
        if (slice_has(text, *characters))
            return true;
    return false;
}

static bool ends_with(struct slice text, char c)
{
    return text.len > 0 && text.at[text.len - 1] == c;
}

static struct slice without_final_slashes(struct slice text)
{
    while (text.len > 1 && ends_with(text, '/'))
        text.len--;
    return text;
}

static fault check_visible(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (!isgraph((unsigned char)text.at[i]))
            return "has a space, a control or a non-ASCII character, which must be %-encoded";
    return text.len > URL_MAX_BYTES ? "is too long" : NULL;
}

/* Takes `http://` or `https://` off the front. */
static bool take_scheme(struct slice *url, bool *tls)
{
    *tls = slice_starts_with_nocase(*url, SLICE("https://"));
    if (!*tls && !slice_starts_with_nocase(*url, SLICE("http://")))
        return false;
    *url = slice_from(*url, strlen(*tls ? "https://" : "http://"));
    return true;
}

/* Hosts */

static fault normalise_host_name(struct slice *host, struct arena *scratch)
{
    if (host->len == 0 || host->len > HOST_MAX_BYTES + 1)
        return host->len ? "has too long a host" : "has no host";
    char *lower = (char *)arena_copy(scratch, *host).at;
    for (size_t i = 0; i < host->len; i++) {
        const char c = lower[i] = ascii_lower(lower[i]);
        if (c & 0x80)
            return "is not ASCII (write an international name in its xn-- form)";
        if (c == '.' ? i == 0 || lower[i - 1] == '.' : !isalnum(c) && c != '-' && c != '_')
            return "is not a valid host";
    }
    host->at = lower;

    struct ip ip;
    if (strspn(lower, "0123456789.") == host->len && !ip_parse(*host, &ip))
        return "has an incomplete or invalid IP address";
    return NULL;
}

/* A name, an IPv4 address, or an IPv6 address in brackets. */
static fault normalise_host(struct slice *host, struct arena *scratch)
{
    if (!slice_starts_with(*host, SLICE("[")))
        return normalise_host_name(host, scratch);

    struct ip ip;
    struct address_text text;
    if (!ends_with(*host, ']') || !has_any(*host, ":") ||
        !ip_parse((struct slice){host->at + 1, host->len - 2}, &ip))
        return "has an invalid IPv6 address";
    *host = arena_printf(scratch, ip_is_v4(&ip) ? "%s" : "[%s]", ip_format(&ip, &text).at);
    return NULL;
}

static fault normalise_host_pattern(struct scalar *in)
{
    const struct slice wildcard =
        slice_starts_with(in->text, SLICE("*.")) ? SLICE("*.") : SLICE("");
    struct slice host = slice_from(in->text, wildcard.len);
    if (has_any(host, "*"))
        return "has a * that is not a whole first label (leave `host` out to match any)";
    if (slice_equal(host, SLICE("_")) || slice_equal(host, SLICE("default_server")))
        return "is nginx's word for the default site (leave `host` out to match any)";
    if (has_any(host, "/"))
        return "is a URL";
    if (has_any(host, ":") && !ends_with(host, ']'))
        return "has a port, which routing ignores (use `listener` to tell ports apart)";

    const fault found = (wildcard.len ? normalise_host_name : normalise_host)(&host, in->scratch);
    in->text = ARENA_JOIN(in->scratch, wildcard, slice_upto(host, host.len - ends_with(host, '.')));
    return found;
}

/* `port` is left alone if there is none. */
static fault parse_authority(struct slice text, struct slice *host, uint16_t *port,
                             struct arena *scratch)
{
    const struct authority parts = authority_split(text);
    *host = parts.host;
    if (parts.has_port) {
        uint64_t number;
        if (has_any(parts.port, ":"))
            return "has an IPv6 address without brackets";
        if (!slice_to_u64(parts.port, &number) || number == 0 || number > UINT16_MAX)
            return "has a port that is not from 1 to 65535";
        *port = (uint16_t)number;
    }
    return normalise_host(host, scratch);
}

static fault normalise_authority(struct scalar *in)
{
    struct slice host;
    uint16_t port;
    return has_any(in->text, "/") ? "is a URL"
                                  : parse_authority(in->text, &host, &port, in->scratch);
}

static fault normalise_tls_name(struct scalar *in)
{
    return has_any(in->text, "/:") ? "is more than a name"
                                   : normalise_host_name(&in->text, in->scratch);
}

/* Paths */

/* Writes it as routing sees a request's: with escapes for what needs them, and for no more. */
static fault write_literal(struct slice segment, char **out)
{
    const char *const start = *out;
    while (segment.len) {
        struct url_char c = url_char_take(&segment);
        if (c.value == '%' && !c.is_escaped)
            return "has a % without two hexadecimal digits";
        c.is_escaped =
            c.is_escaped ? !char_is_unreserved(c.value) : !isgraph((unsigned char)c.value);
        *out = url_char_put(*out, c);
    }
    const struct slice written = {start, (size_t)(*out - start)};
    if (slice_equal(written, SLICE(".")) || slice_equal(written, SLICE("..")))
        return "has a . or .. segment, which no request may have";
    return NULL;
}

static bool is_parameter(struct slice segment)
{
    if (segment.len < 3 || segment.at[0] != '{' || !ends_with(segment, '}'))
        return false;
    for (size_t i = 1; i < segment.len - 1; i++)
        if (!isalnum((unsigned char)segment.at[i]) && !strchr("_-", segment.at[i]))
            return false;
    return true;
}

static fault write_pattern_segment(struct slice segment, bool is_last, char **out)
{
    if (is_parameter(segment) || (is_last && slice_equal(segment, SLICE("*")))) {
        *out = mempcpy(*out, segment.at, segment.len);
        return NULL;
    }
    if (has_any(segment, "*"))
        return "has a * that is not the whole last segment";
    if (has_any(segment, "{}"))
        return "has braces that are not a whole segment like {id}";
    if (slice_starts_with(segment, SLICE(":")))
        return "has a segment like :id, which is written {id}";
    return write_literal(segment, out);
}

static fault normalise_path(struct scalar *in, bool is_pattern)
{
    struct slice rest = in->text;
    if (!slice_starts_with(rest, SLICE("/")))
        return "does not start with /";
    if (has_any(rest, "?#"))
        return "has a query or a fragment";
    if (has_control(rest))
        return "has a control character";
    if (!is_pattern && has_any(rest, "{}*"))
        return "is a pattern";

    char *const start = arena_text(in->scratch, strlen("%00") * rest.len + 1), *end = start;
    for (unsigned segments = 1; rest.len; segments++) {
        if (segments > PATH_MAX_SEGMENTS)
            return "has over 256 segments";
        rest = slice_from(rest, 1);
        const struct slice segment = slice_upto(rest, slice_find(rest, '/'));
        rest = slice_from(rest, segment.len);
        if (segment.len == 0 && rest.len > 0)
            continue;
        *end++ = '/';
        const fault found = is_pattern ? write_pattern_segment(segment, rest.len == 0, &end)
                                       : write_literal(segment, &end);
        if (found)
            return found;
    }
    in->text = (struct slice){start, (size_t)(end - start)};
    return check_visible(in->text);
}

static fault normalise_pattern(struct scalar *in)
{
    return normalise_path(in, true);
}

static fault normalise_prefix(struct scalar *in)
{
    in->text = without_final_slashes(in->text);
    return normalise_path(in, false);
}

static fault normalise_target(struct scalar *in)
{
    if (!slice_starts_with(in->text, SLICE("/")))
        return "does not start with /";
    return has_any(in->text, "#") ? "has a fragment" : check_visible(in->text);
}

/* URLs */

/* Takes any scheme off `rest`. False unless it is a URL with a host, or a path from the root. */
static bool take_url_start(struct slice *rest)
{
    bool tls;
    const bool is_absolute = take_scheme(rest, &tls);
    return is_absolute != slice_starts_with(*rest, SLICE("/")) && rest->len > 0 &&
           !slice_starts_with(*rest, SLICE("//"));
}

static fault check_no_variable(struct slice text)
{
    if (has_any(text, "\\"))
        return "has a backslash";
    for (size_t i = 0; i + 1 < text.len; i++)
        if (text.at[i] == '$' && isalnum((unsigned char)text.at[i + 1]))
            return "has a $ variable (linkd has {host}, {client}, {scheme}, {request_id} and the "
                   "names in the route's path; a plain $ is %24)";
    return check_visible(text);
}

static fault normalise_redirect_target(struct scalar *in)
{
    const struct slice scheme = SLICE("{scheme}");
    struct slice rest = in->text;
    if (slice_starts_with(rest, scheme))
        rest = ARENA_JOIN(in->scratch, SLICE("http"), slice_from(rest, scheme.len));
    if (!take_url_start(&rest))
        return "is neither a URL nor a path";
    if (has_any(slice_upto(rest, strcspn(rest.at, "/?#")), "@"))
        return "has a user or a password";
    return check_no_variable(in->text);
}

static fault normalise_rewrite(struct scalar *in)
{
    const fault found = normalise_target(in);
    struct slice rest = slice_upto(in->text, slice_find(in->text, '?')), segment;
    while (!found && slice_next(&rest, '/', &segment)) {
        char *room = arena_text(in->scratch, strlen("%00") * segment.len);
        if (has_any(segment, "*") && (segment.len > 1 || rest.len || segment.at[1] == '/'))
            return "has a * that is not the whole last segment";
        const fault in_segment = write_literal(segment, &room);
        if (in_segment)
            return in_segment;
    }
    return found ? found : check_no_variable(in->text);
}

static fault normalise_login_url(struct scalar *in)
{
    struct slice rest = in->text;
    if (!take_url_start(&rest))
        return "is neither a URL nor a path";

    for (bool in_query = false; rest.len; rest = slice_from(rest, 1)) {
        in_query |= rest.at[0] == '?';
        if (in_query &&
            (slice_starts_with(rest, SLICE("{url}")) || slice_starts_with(rest, SLICE("{path}"))))
            rest = slice_from(rest, slice_find(rest, '}'));
        else if (has_any(slice_upto(rest, 1), "{}$\\"))
            return "has a variable other than {url} or {path} in its query";
    }
    return check_visible(in->text);
}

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
    const struct slice scheme = slice_upto(url, slice_find(url, ':'));
    const struct slice name = slice_upto(scheme, slice_find(scheme, '+'));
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

    server->port = server->tls ? 443 : 80;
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
    struct slice rest = in->text, host;
    bool tls;
    if (!take_scheme(&rest, &tls))
        return "does not start with http:// or https://";
    if (has_any(rest, "#"))
        return "has a fragment";

    struct slice authority = slice_upto(rest, MIN(slice_find(rest, '/'), slice_find(rest, '?')));
    if (has_any(authority, "@"))
        authority = slice_from(authority, slice_find(authority, '@') + 1);
    uint16_t port;
    const fault found = parse_authority(authority, &host, &port, in->scratch);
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

const struct type api_url_type = {TEXT_TYPE(normalise_api_url, "an http or https URL"),
                                  .is_url = true};
const struct type authority_type = {TEXT_TYPE(normalise_authority, "a host, perhaps with a port")};
const struct type tls_name_type = {
    TEXT_TYPE(normalise_tls_name, "a host's name, such as app.internal")};
const struct type host_type = {
    TEXT_TYPE(normalise_host_pattern, "a host, such as example.com or *.example.com")};
const struct type pattern_type = {
    TEXT_TYPE(normalise_pattern, "a pattern, such as /books/{id} or /api/*")};
const struct type prefix_type = {TEXT_TYPE(normalise_prefix, "a path, such as /api")};
const struct type target_type = {TEXT_TYPE(normalise_target, "a path, perhaps with a query"),
                                 .is_url = true};
const struct type rewrite_type = {
    TEXT_TYPE(normalise_rewrite, "a path, perhaps with a query, such as /v2/books/{id}")};
const struct type redirect_target_type = {
    TEXT_TYPE(normalise_redirect_target, "a URL or a path, such as https://{host}")};
const struct type login_url_type = {
    TEXT_TYPE(normalise_login_url, "a URL or a path, such as /oauth2/start?rd={path}"),
    .is_url = true};
const struct type server_url_type = {TEXT_TYPE(
    normalise_server_url,
    "http://HOST:PORT, https://HOST:PORT, unix:PATH, or a kubernetes://, consul:// or srv:// URL")};
const struct type proxy_url_type = {
    TEXT_TYPE(normalise_proxy_url,
              "a URL such as http://HOST:PORT or socks5://USER:PASSWORD@HOST:PORT"),
    .is_url = true};
const struct type source_url_type = {TEXT_TYPE(normalise_source_url, "an http or https URL"),
                                     .is_url = true};
