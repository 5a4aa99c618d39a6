/* What makes a request acceptable, whichever protocol carried it. */
#include "linkd/http/message.h"

#include "linkd/base/address.h"
#include "linkd/base/chain.h"
#include "linkd/http/grpc.h"
#include "linkd/http/url.h"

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
    return (unsigned char)c > ' ' && c != 0x7f;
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

static bool is_host_name(struct slice name)
{
    const struct slice bare = host_without_brackets(name);
    if (bare.len < name.len)
        return bare.len && span(bare, is_ipv6_char) == bare.len;
    return name.len && span(name, is_host_name_char) == name.len && name.at[0] != '.' &&
           !slice_contains(name, SLICE(".."));
}

/* Narrower than RFC 3986, whose escapes and commas give one host several spellings. */
static bool is_host(struct slice host)
{
    const struct authority parts = authority_split(host);
    return is_host_name(parts.host) && span(parts.port, is_digit) == parts.port.len;
}

static bool fields_are_valid(const struct headers *headers)
{
    size_t hosts = 0;
    HEADERS_FOR_EACH (header, headers) {
        if (!is_token(header->name) || !is_field_value(header->value))
            return false;
        hosts += header->id == HEADER_HOST;
    }
    return hosts <= 1;
}

static bool validate_host(struct request *request)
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
static bool validate_absolute_target(struct request *request, struct arena *arena)
{
    struct url url;
    if (!url_split(request->target, &url) || !is_host(url.authority))
        return false;

    request->host = url.authority;
    if (slice_starts_with(url.target, SLICE("/")))
        request->target = url.target;
    else if (!url.target.len && slice_equal(request->method, SLICE("OPTIONS")))
        request->target = SLICE("*");
    else
        request->target = ARENA_JOIN(arena, SLICE("/"), url.target);
    return true;
}

static bool validate_target(struct request *request, struct arena *arena)
{
    /* Some clients send their fragment. But this may be a name's unescaped `#`, and without it
     * DELETE /notes/#1 would remove the folder. */
    if (slice_has(request->target, '#') && !method_is_safe(request->method))
        return false;
    request->target = slice_before(request->target, '#');
    if (span(request->target, is_target_char) < request->target.len)
        return false;
    if (slice_starts_with(request->target, SLICE("/")))
        return true;
    if (slice_equal(request->target, SLICE("*")))
        return slice_equal(request->method, SLICE("OPTIONS"));
    return request->version != HTTP_2 && validate_absolute_target(request, arena);
}

static bool method_expects_body(struct slice method)
{
    return slice_equal(method, SLICE("POST")) || slice_equal(method, SLICE("PUT")) ||
           slice_equal(method, SLICE("PATCH"));
}

static bool validate_body(struct request *request)
{
    const bool data_follows = request->version == HTTP_2 && request->body_length == BODY_UNSIZED;
    if (!declared_body_length(&request->headers, request->version, &request->body_length))
        return false;
    if (request->version != HTTP_2 || request->body_length != BODY_ABSENT)
        return true;
    if (data_follows)
        request->body_length = BODY_UNSIZED;
    else if (method_expects_body(request->method))
        request->body_length = 0; /* without a length, an HTTP/1 server may answer 411 */
    return true;
}

static bool validate_expectation(struct request *request)
{
    HEADERS_FOR_EACH (header, &request->headers) {
        if (header->id != HEADER_EXPECT || !header->value.len)
            continue;
        if (!slice_equal_nocase(header->value, SLICE("100-continue")))
            return false;
        /* Some clients send it with an empty upload too, and sign it. */
        const bool is_upload = request_has_body(request) || method_expects_body(request->method);
        request->expects_continue = request->version != HTTP_1_0 && is_upload;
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

/* After a switch to HTTP/2 or TLS, the tunnel would carry requests that no route had checked. */
static bool may_switch_to(struct slice protocol)
{
    const struct slice name = slice_before(protocol, '/');
    return is_token(name) &&
           (name.len == protocol.len || is_token(slice_from(protocol, name.len + 1))) &&
           !slice_starts_with_nocase(name, SLICE("h2")) &&
           !slice_equal_nocase(name, SLICE("HTTP")) && !slice_equal_nocase(name, SLICE("TLS"));
}

static struct slice upgrade_offer(const struct request *request, struct arena *arena)
{
    if (request->version != HTTP_1_1 || !has_option(request, SLICE("upgrade")))
        return SLICE("");
    struct chain offer = {.store = arena->store};
    HEADERS_FOR_EACH (header, &request->headers) {
        if (header->id != HEADER_UPGRADE)
            continue;
        for (struct slice rest = header->value, protocol; slice_next(&rest, ',', &protocol);) {
            if (!may_switch_to(slice_trim(protocol)))
                continue;
            chain_append(&offer, offer.len ? SLICE(", ") : SLICE(""));
            chain_append(&offer, slice_trim(protocol));
        }
    }
    return chain_take_text(&offer, arena);
}

enum reason request_validate(struct request *request, struct arena *arena)
{
    const bool is_valid = is_supported_method(request->method) &&
                          fields_are_valid(&request->headers) && validate_host(request) &&
                          validate_target(request, arena) && validate_body(request);
    request->path = slice_before(request->target, '?');
    request->is_grpc = is_grpc_call(request->method, &request->headers);
    if (!is_valid)
        return REASON_BAD_REQUEST;
    if (!validate_expectation(request))
        return REASON_EXPECTATION_FAILED;
    request->keep_alive = wants_keep_alive(request);
    request->upgrade = upgrade_offer(request, arena);
    request->takes_trailers = request->version != HTTP_1_0 &&
                              headers_have_token(&request->headers, HEADER_TE, SLICE("trailers"));

    /* Last, so that naming the host or the framing in Connection changes nothing. */
    headers_keep_end_to_end(&request->headers);
    headers_remove(&request->headers, HEADER_HOST);
    headers_remove(&request->headers, HEADER_EXPECT);
    return REASON_NONE;
}
