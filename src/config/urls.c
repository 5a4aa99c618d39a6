/* The types of text that are a part of a URL, or a URL for clients to follow. */
#include "urls.h"

#include "linkd/http/escapes.h"
#include "linkd/http/url.h"

#include <ctype.h>

enum { HOST_MAX_BYTES = 253, URL_MAX_BYTES = 4096, PATH_MAX_SEGMENTS = 256 };

fault check_visible(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (!isgraph((unsigned char)text.at[i]))
            return "has a space, a control or a non-ASCII character, which must be %-encoded";
    return text.len > URL_MAX_BYTES ? "is too long" : NULL;
}

bool take_scheme(struct slice *text, bool *is_https)
{
    struct url url = {0};
    const bool has_scheme = url_split(*text, &url);
    *is_https = url.is_https;
    if (has_scheme)
        *text = (struct slice){url.authority.at, url.authority.len + url.target.len};
    return has_scheme;
}

/* Hosts */

fault normalise_host_name(struct slice *host, struct arena *scratch)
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

fault parse_authority(struct slice text, struct slice *host, uint16_t *port, struct arena *scratch)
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
        const struct slice segment = slice_before(rest, '/');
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
    const bool is_absolute = take_scheme(rest, &(bool){0});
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
    struct slice rest = slice_before(in->text, '?'), segment;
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
    TEXT_TYPE(normalise_rewrite, "a path, perhaps with a query, such as /v2/books/{id}"),
    .is_url = true, .has_placeholders = true};
const struct type redirect_target_type = {
    TEXT_TYPE(normalise_redirect_target, "a URL or a path, such as https://{host}")};
const struct type login_url_type = {
    TEXT_TYPE(normalise_login_url, "a URL or a path, such as /oauth2/start?rd={path}"),
    .is_url = true, .has_placeholders = true};
