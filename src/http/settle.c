/* What makes a request acceptable, whichever protocol carried it. */
#include "linkd/http/message.h"

/* Each option in Connection is compared with every field, so their number needs a bound. */
enum { MAX_CONNECTION_BYTES = 1024 };

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_method_char(char c)
{
    return (c >= 'A' && c <= 'Z') || is_digit(c) || c == '-' || c == '_';
}

/* Bytes above ASCII pass, since clients do send them unescaped. */
static bool is_target_char(char c)
{
    return (unsigned char)c > ' ' && c != 0x7f && c != '#';
}

static bool is_host_name_char(char c)
{
    return is_method_char(c) || (c >= 'a' && c <= 'z') || c == '.' || c == '~';
}

static bool is_ipv6_char(char c)
{
    return hex_value(c) >= 0 || c == ':' || c == '.';
}

/* The length of the run of such characters with which `text` starts. */
static inline size_t span(struct slice text, bool (*belongs)(char))
{
    size_t len = 0;
    while (len < text.len && belongs(text.at[len]))
        len++;
    return len;
}

/* Lower case is refused: an upstream that folds it would see a method that no route chose. */
static bool is_supported_method(struct slice method)
{
    return method.len && span(method, is_method_char) == method.len &&
           !slice_equal(method, SLICE("CONNECT"));
}

/* The length of the name or bracketed address with which `host` starts, or 0. */
static size_t host_name_len(struct slice host)
{
    if (slice_starts_with(host, SLICE("["))) {
        const size_t end = 1 + span(slice_from(host, 1), is_ipv6_char);
        return end > 1 && slice_starts_with(slice_from(host, end), SLICE("]")) ? end + 1 : 0;
    }
    const size_t len = span(host, is_host_name_char);
    return len && host.at[0] != '.' && !memmem(host.at, len, "..", 2) ? len : 0;
}

/* Narrower than RFC 3986, whose escapes and commas give one host several spellings. */
static bool is_host(struct slice host)
{
    const size_t name_len = host_name_len(host);
    const struct slice port = slice_from(host, name_len + 1);
    return name_len &&
           (name_len == host.len || (host.at[name_len] == ':' && span(port, is_digit) == port.len));
}

static bool fields_are_valid(const struct headers *headers)
{
    size_t hosts = 0, connection_bytes = 0;
    HEADERS_FOR_EACH (header, headers) {
        if (!is_token(header->name) || !is_field_value(header->value))
            return false;
        hosts += header->id == HEADER_HOST;
        connection_bytes += header->id == HEADER_CONNECTION ? header->value.len : 0;
    }
    return hosts <= 1 && connection_bytes <= MAX_CONNECTION_BYTES;
}

static bool settle_host(struct request *request)
{
    const struct header *field = headers_find(&request->headers, HEADER_HOST);
    if (field && request->host.len && !slice_equal_nocase(field->value, request->host))
        return false;

    const struct slice host = field ? field->value : request->host;
    const bool is_valid = host.len ? is_host(host) : request->version == HTTP_1_0;
    request->host = is_valid ? host : SLICE("");
    return is_valid;
}

/* `http://host/path` becomes `/path`, and its host overrides the Host field. */
static bool settle_absolute_target(struct request *request, struct arena *arena)
{
    struct slice rest;
    if (slice_starts_with_nocase(request->target, SLICE("http://")))
        rest = slice_from(request->target, strlen("http://"));
    else if (slice_starts_with_nocase(request->target, SLICE("https://")))
        rest = slice_from(request->target, strlen("https://"));
    else
        return false;

    const struct slice host = slice_upto(rest, MIN(slice_find(rest, '/'), slice_find(rest, '?')));
    if (!is_host(host))
        return false;
    rest = slice_from(rest, host.len);

    request->host = host;
    if (slice_starts_with(rest, SLICE("/")))
        request->target = rest;
    else if (!rest.len && slice_equal(request->method, SLICE("OPTIONS")))
        request->target = SLICE("*");
    else
        request->target = ARENA_JOIN(arena, SLICE("/"), rest);
    return true;
}

static bool settle_target(struct request *request, struct arena *arena)
{
    if (span(request->target, is_target_char) < request->target.len)
        return false;
    if (slice_starts_with(request->target, SLICE("/")))
        return true;
    if (slice_equal(request->target, SLICE("*")))
        return slice_equal(request->method, SLICE("OPTIONS"));
    return request->version != HTTP_2 && settle_absolute_target(request, arena);
}

static bool settle_body(struct request *request)
{
    const bool data_follows = request->version == HTTP_2 && request->body_length == BODY_UNSIZED;
    if (!declared_body_length(&request->headers, request->version, &request->body_length))
        return false;
    if (data_follows && request->body_length == BODY_ABSENT)
        request->body_length = BODY_UNSIZED;
    return true;
}

static bool settle_expectation(struct request *request)
{
    HEADERS_FOR_EACH (header, &request->headers) {
        if (header->id != HEADER_EXPECT || !header->value.len)
            continue;
        if (!slice_equal_nocase(header->value, SLICE("100-continue")))
            return false;
        request->expects_continue = request->version != HTTP_1_0 && request_has_body(request);
    }
    return true;
}

static bool has_option(const struct request *request, struct slice option)
{
    return headers_have_token(&request->headers, HEADER_CONNECTION, option);
}

static bool wants_keep_alive(const struct request *request)
{
    return !has_option(request, SLICE("close")) &&
           (request->version != HTTP_1_0 || has_option(request, SLICE("keep-alive")));
}

static bool wants_websocket(const struct request *request)
{
    return headers_have_token(&request->headers, HEADER_UPGRADE, SLICE("websocket")) &&
           has_option(request, SLICE("upgrade")) && request->version == HTTP_1_1 &&
           slice_equal(request->method, SLICE("GET")) && !request_has_body(request);
}

enum reason request_settle(struct request *request, struct arena *arena)
{
    const bool is_valid = is_supported_method(request->method) &&
                          fields_are_valid(&request->headers) && settle_host(request) &&
                          settle_target(request, arena) && settle_body(request);
    request->path = slice_upto(request->target, slice_find(request->target, '?'));
    if (!is_valid)
        return REASON_BAD_REQUEST;
    if (!settle_expectation(request))
        return REASON_EXPECTATION_FAILED;
    request->keep_alive = wants_keep_alive(request);
    request->wants_websocket = wants_websocket(request);

    /* Last, so that naming the host or the framing in Connection changes nothing. */
    headers_keep_end_to_end(&request->headers);
    headers_remove(&request->headers, HEADER_HOST);
    headers_remove(&request->headers, HEADER_EXPECT);
    return REASON_NONE;
}
