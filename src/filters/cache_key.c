/* Whatever linkd tells the upstream beyond the client's own fields is in the key, since the
 * upstream can't be expected to name it in Vary. So is any field of the client's that frameworks
 * let change the meaning of a URL. Only the client's address and the request's ids are left out. */
#include "cache_key.h"

#include "linkd/filters/cache.h"
#include "linkd/http/field_names.h"
#include "linkd/http/parameters.h"
#include "linkd/http/url.h"
#include "linkd/router/path.h"

struct slice cache_url(struct slice host, struct slice target, struct arena *arena)
{
    const struct slice name = host_name(host);
    char *url = arena_text(arena, name.len + target.len);
    for (size_t i = 0; i < name.len; i++)
        url[i] = ascii_lower(name.at[i]);
    if (target.len)
        memcpy(url + name.len, target.at, target.len);
    return (struct slice){url, name.len + target.len};
}

struct slice cache_url_of_reference(struct slice text, struct slice host, struct arena *arena)
{
    text = slice_before(text, '#');
    struct url url;
    if (!url_split_reference(text, &url))
        return slice_starts_with(text, SLICE("/")) ? cache_url(host, text, arena) : SLICE("");
    if (!slice_starts_with(url.target, SLICE("/")))
        url.target = ARENA_JOIN(arena, SLICE("/"), url.target);
    return cache_url(url.authority, url.target, arena);
}

/* No part has a line feed in it, so different parts never make the same key. */
static void put(struct chain *key, struct slice part)
{
    char *at = chain_extend(key, part.len + 1);
    if (part.len)
        memcpy(at, part.at, part.len);
    at[part.len] = '\n';
}

/* A reload may give its name to a route with other conditions, since their values are in no name.
 */
static void put_route(struct chain *key, const struct route_settings *route)
{
    struct digits digits;
    put(key, slice_of(route->name));
    put(key, route->when ? slice_from_u64(&digits, slice_hash(slice_of(route->when->text)), 16)
                         : SLICE(""));
}

static void put_field(struct chain *key, const struct header *header)
{
    put(key, header->name);
    put(key, header->value);
}

static void put_forwarded(struct chain *key, struct slice list)
{
    for (struct slice element, pair; next_member(&list, &element);)
        while (slice_next(&element, ';', &pair))
            if (!slice_starts_with_nocase(slice_trim(pair), SLICE("for=")) &&
                !slice_starts_with_nocase(slice_trim(pair), SLICE("by=")))
                put(key, pair);
}

static bool is_left_out(const struct header *header)
{
    return header->id == HEADER_X_FORWARDED_FOR || header->id == HEADER_X_REAL_IP ||
           header->id == HEADER_X_REQUEST_ID || header->id == HEADER_TRACEPARENT ||
           header->id == HEADER_EXPECT;
}

static bool changes_the_url(struct slice name)
{
    static const struct slice others[] = {
        SLICE_INIT("X-Host"),       SLICE_INIT("X-Original-Host"), SLICE_INIT("X-Scheme"),
        SLICE_INIT("X-Url-Scheme"), SLICE_INIT("X-Script-Name"),
    };
    if (ascii_lower(name.at[0]) != 'x')
        return false;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (name_resembles(name, others[i]))
            return true;
    return name_is_forwarding(name) || name_overrides_method(name) || name_overrides_path(name);
}

static bool is_authenticated(const struct request_context *context)
{
    return context->identity.len || context->route->settings->auth;
}

static bool tells_who_asks(const struct request_context *context, struct slice name)
{
    const struct field_name *vouched = context->destination.upstream->service->vouched;
    for (; vouched; vouched = vouched->next)
        if (slice_equal_nocase(name, vouched->name))
            return true;
    return slice_equal_nocase(name, context->generation->identity_header);
}

/* Behind a proxy a client may choose its id, so this must not hide a field that says who it is. */
static bool carries_request_id(const struct request_context *context, const struct header *header)
{
    return slice_equal(header->value, context->request_id);
}

/* The client's fields go upstream in their order, and those that filters add follow them. */
static void put_fields(const struct exchange *exchange, const struct headers *sent,
                       struct chain *variant, struct chain *audience)
{
    const struct request_context *context = context_of(exchange);
    const struct headers *own = &exchange->request.headers;
    size_t at = 0;
    HEADERS_FOR_EACH (header, sent) {
        while (at < own->count && own->items[at].name.at != header->name.at)
            at++;
        const bool is_added = at == own->count;
        if (is_left_out(header))
            continue;
        if (header->id == HEADER_FORWARDED)
            put_forwarded(variant, header->value);
        else if (is_added && is_authenticated(context) && tells_who_asks(context, header->name))
            put_field(audience, header);
        else if (changes_the_url(header->name) ||
                 (is_added && !carries_request_id(context, header)))
            put_field(variant, header);
    }
}

/* An application's own credential has no standard name, but mostly one like X-Auth-Token or
 * accessToken. A wrong guess costs only a hit. */
static bool is_named_like_a_credential(struct slice name)
{
    static const struct slice endings[] = {
        SLICE_INIT("auth"),    SLICE_INIT("authorization"), SLICE_INIT("jwt"),
        SLICE_INIT("key"),     SLICE_INIT("token"),         SLICE_INIT("secret"),
        SLICE_INIT("session"), SLICE_INIT("sessionid"),     SLICE_INIT("sessid"),
        SLICE_INIT("sig"),     SLICE_INIT("signature"),
    };
    for (struct slice part, word; slice_next(&name, '-', &part);)
        while (slice_next(&part, '_', &word))
            for (size_t i = 0; i < COUNT_OF(endings); i++)
                if (slice_ends_with_nocase(word, endings[i]))
                    return true;
    return false;
}

static bool may_be_a_credential(const struct header *header)
{
    return header->id == HEADER_COOKIE || header->id == HEADER_AUTHORIZATION ||
           (header->id == HEADER_OTHER && is_named_like_a_credential(header->name));
}

/* One in the query is part of the key, but a guessed lifetime would let a link outlive its expiry.
 */
static bool may_have_a_credential(const struct upstream_request *sent)
{
    HEADERS_FOR_EACH (header, &sent->headers)
        if (may_be_a_credential(header))
            return true;
    struct slice query = slice_from(sent->target, slice_find(sent->target, '?') + 1);
    for (struct parameter each; parameter_next(&query, "&", &each);)
        if (is_named_like_a_credential(each.name))
            return true;
    return false;
}

/* A service or a token may admit a caller without naming it. Its credentials then stand for it,
 * since a certificate may be that of a proxy in front. */
static void put_caller(const struct request_context *context, const struct headers *sent,
                       struct chain *audience)
{
    if (!is_authenticated(context))
        return;
    put(audience, context->identity);
    if (!context->route->settings->auth || context->is_named_by_auth)
        return;
    HEADERS_FOR_EACH (header, sent)
        if (may_be_a_credential(header))
            put_field(audience, header);
}

/* A connection that has logged in speaks for its user with no field at all. */
static enum privacy privacy_of(const struct exchange *exchange, const struct upstream_request *sent)
{
    const struct request_context *context = context_of(exchange);
    if (headers_find(&sent->headers, HEADER_AUTHORIZATION) || *exchange->peer.affinity)
        return PRIVACY_AUTHORIZED;
    return is_authenticated(context) || may_have_a_credential(sent) ? PRIVACY_PERSONAL
                                                                    : PRIVACY_ANONYMOUS;
}

/* Vary may name the credential that the route's `auth` took out, for whose holder it stands. */
static struct headers fields_to_match(struct exchange *exchange, const struct headers *sent)
{
    const struct auth_settings *auth = context_of(exchange)->route->settings->auth;
    if (!auth)
        return *sent;
    const struct slice name = slice_of(auth->api_keys ? auth->api_keys->header : "Authorization");
    const struct header *credential = headers_find_named(&exchange->request.headers, name);
    if (!credential || headers_find_named(sent, name))
        return *sent;
    struct headers fields = headers_copy(sent, &exchange->arena);
    headers_append(&fields, &exchange->arena, *credential);
    return fields;
}

struct cache_query cache_query_for(struct exchange *exchange, const struct upstream_request *sent)
{
    const struct request_context *context = context_of(exchange);
    const struct request *request = &exchange->request;
    struct arena *arena = &exchange->arena;
    struct chain variant = {.store = arena->store}, audience = {.store = arena->store};
    put_route(&variant, context->route->settings);
    put(&variant, slice_of(context->destination.upstream->settings->name));
    put(&variant, request->host);
    put(&variant, sent->host);
    put(&variant, slice_equal(sent->target, request->target) ? SLICE("") : sent->target);
    put_caller(context, &sent->headers, &audience);
    put_fields(exchange, &sent->headers, &variant, &audience);
    return (struct cache_query){
        .url = cache_url(request->host, request->target, arena),
        .variant = chain_take_text(&variant, arena),
        .audience = chain_take_text(&audience, arena),
        .headers = fields_to_match(exchange, &sent->headers),
        .privacy = privacy_of(exchange, sent),
        .arena = arena,
    };
}
