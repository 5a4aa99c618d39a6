#include "linkd/filters/forwarding.h"

#include "edits.h"
#include "ids.h"

#include "linkd/filters/context.h"

/* Five forwarding fields, two ids and an identity. */
#define ADDED_FIELDS 8

static const struct slice unix_client = SLICE_INIT("unix");

static bool is_forwarding_name(struct slice name)
{
    return name_starts_like(name, SLICE("X-Forwarded-")) ||
           name_resembles(name, SLICE("X-Real-IP")) || name_resembles(name, SLICE("Forwarded"));
}

bool request_is_forwarded(const struct request *request)
{
    HEADERS_FOR_EACH (header, &request->headers)
        if (is_forwarding_name(header->name))
            return true;
    return false;
}

static bool is_trusted(const struct config *config, const struct ip *ip)
{
    for (size_t i = 0; i < config->trusted_proxies.count; i++)
        if (network_contains(&config->trusted_proxies.items[i], ip))
            return true;
    return false;
}

/* An address, which some proxies give with brackets or a port. */
static bool parse_hop(struct slice text, struct ip *ip)
{
    return ip_parse(text, ip) || ip_parse(host_without_brackets(authority_split(text).host), ip);
}

static struct slice take_last_item(struct slice *list)
{
    const char *comma = memrchr(list->at, ',', list->len);
    const size_t start = comma ? (size_t)(comma - list->at) + 1 : 0;
    const struct slice item = slice_trim(slice_from(*list, start));
    list->len = comma ? start - 1 : 0;
    return item;
}

/* Each trusted hop vouches for the one before it, so the client is the last that isn't trusted.
 * What lies left of that is the client's own claim. False if a trusted peer names nobody. */
static bool find_forwarded_client(const struct config *config, const struct headers *headers,
                                  struct ip *client)
{
    bool found = false;
    for (size_t i = headers->count; i-- > 0;) {
        if (headers->items[i].id != HEADER_X_FORWARDED_FOR)
            continue;
        for (struct slice list = headers->items[i].value; list.len;) {
            const struct slice item = take_last_item(&list);
            struct ip hop;
            if (item.len == 0)
                continue;
            if (!parse_hop(item, &hop))
                return found;
            *client = hop;
            found = true;
            if (!is_trusted(config, &hop))
                return true;
        }
    }
    const struct header *real_ip = headers_find(headers, HEADER_X_REAL_IP);
    return found || (real_ip && parse_hop(real_ip->value, client));
}

static struct slice spell(const struct ip *ip, struct arena *arena)
{
    struct address_text text;
    return arena_copy(arena, ip_format(ip, &text));
}

void forwarding_identify_client(struct exchange *exchange)
{
    struct request_context *context = context_of(exchange);
    const struct config *config = context->generation->config;
    const struct peer *peer = &exchange->peer;
    context->is_trusted = peer->is_unix ? config->trust_unix_peers : is_trusted(config, &peer->ip);
    context->peer = peer->is_unix ? SLICE("") : spell(&peer->ip, &exchange->arena);
    context->client = peer->is_unix ? unix_client : context->peer;

    struct ip client;
    if (context->is_trusted && find_forwarded_client(config, &exchange->request.headers, &client))
        context->client = spell(&client, &exchange->arena);
}

/* What one pass over the client's fields finds. */
struct survey {
    struct exchange *exchange;
    struct request_context *context;
    struct slice identity_name, key_name; /* the client's are dropped */
    struct slice traceparent;
    size_t traceparents, hop_lists;
    bool has_proto, has_host, has_port, has_tracestate;
};

static void shorten_budget(struct request_context *context, struct slice milliseconds)
{
    uint64_t count = 0;
    if (slice_to_u64(milliseconds, &count) && count <= (uint64_t)(context->budget / MILLISECOND))
        context->budget = (nanos)count * MILLISECOND;
}

/* A proxy writes its own fields with hyphens, so any other spelling came from its client. */
static bool is_forged(const struct survey *survey, struct slice name)
{
    if (is_forwarding_name(name))
        return !survey->context->is_trusted || name_has_odd_mark(name);
    return name_resembles(name, SLICE("X-Request-Id")) ||
           name_resembles(name, SLICE("X-Request-Timeout-Ms"));
}

static bool is_vouched(const struct live_upstream *upstream, struct slice name)
{
    for (const struct field_name *field = upstream ? upstream->vouched : NULL; field;
         field = field->next)
        if (name_resembles(name, field->name))
            return true;
    return false;
}

/* Takes note of a field, and says whether it goes on as it is. */
static bool passes(struct survey *survey, const struct header *header)
{
    const bool trusted = survey->context->is_trusted;
    switch (header->id) {
    case HEADER_X_FORWARDED_FOR:
        survey->hop_lists += trusted;
        return false;
    case HEADER_X_FORWARDED_PROTO:
        return survey->has_proto = trusted;
    case HEADER_X_FORWARDED_HOST:
        return survey->has_host = trusted;
    case HEADER_X_FORWARDED_PORT:
        return survey->has_port = trusted;
    case HEADER_X_REAL_IP:
        return false;
    case HEADER_X_REQUEST_TIMEOUT_MS:
        shorten_budget(survey->context, header->value);
        return false;
    case HEADER_TRACEPARENT:
        survey->traceparent = header->value;
        survey->traceparents++;
        return false;
    case HEADER_TRACESTATE:
        return survey->has_tracestate = true;
    default:
        return !is_forged(survey, header->name) &&
               !is_vouched(survey->context->route->upstream, header->name) &&
               !name_resembles(header->name, survey->identity_name) &&
               !name_resembles(header->name, survey->key_name);
    }
}

static void add(const struct survey *survey, enum header_id id, struct slice value)
{
    if (value.len)
        headers_add(&survey->context->upstream_headers, &survey->exchange->arena, id, value);
}

/* A trusted peer's lists, as one, and then the peer itself. */
static struct slice forwarded_for(const struct survey *survey)
{
    const struct slice peer = survey->context->peer;
    if (survey->hop_lists == 0)
        return peer;

    struct arena *arena = &survey->exchange->arena;
    struct slice *pieces = ARENA_ARRAY(arena, struct slice, 2 * survey->hop_lists + 1);
    size_t count = 0;
    HEADERS_FOR_EACH (header, &survey->exchange->request.headers) {
        if (header->id == HEADER_X_FORWARDED_FOR && header->value.len) {
            pieces[count++] = header->value;
            pieces[count++] = SLICE(", ");
        }
    }
    if (peer.len)
        pieces[count++] = peer;
    else if (count)
        count--;
    return arena_join(arena, pieces, count);
}

static void add_forwarding_fields(const struct survey *survey)
{
    struct exchange *exchange = survey->exchange;
    const struct request_context *context = survey->context;
    add(survey, HEADER_X_FORWARDED_FOR, forwarded_for(survey));
    if (!survey->has_proto)
        add(survey, HEADER_X_FORWARDED_PROTO,
            exchange->peer.is_tls ? SLICE("https") : SLICE("http"));
    if (!survey->has_host)
        add(survey, HEADER_X_FORWARDED_HOST, exchange->request.host);
    if (!survey->has_port && !exchange->peer.is_unix)
        add(survey, HEADER_X_FORWARDED_PORT,
            slice_from_u64(ARENA_NEW(&exchange->arena, struct digits), exchange->peer.local_port,
                           10));
    if (!slice_equal(context->client, unix_client))
        add(survey, HEADER_X_REAL_IP, context->client);
}

/* linkd records no span, so a valid traceparent goes on as it is (W3C Trace Context, 3.4), and
 * names a parent that exists. */
static void add_trace(struct survey *survey)
{
    if (survey->traceparents != 1 || !traceparent_is_valid(survey->traceparent)) {
        survey->traceparent = traceparent_make(&survey->exchange->arena);
        if (survey->has_tracestate)
            headers_remove(&survey->context->upstream_headers, HEADER_TRACESTATE);
    }
    survey->context->trace_id = traceparent_trace_id(survey->traceparent);
    add(survey, HEADER_TRACEPARENT, survey->traceparent);
}

void forwarding_prepare(struct exchange *exchange)
{
    struct request_context *context = context_of(exchange);
    const struct route_settings *route = context->route->settings;
    struct survey survey = {
        .exchange = exchange,
        .context = context,
        .identity_name = slice_of(context->generation->config->identity_header),
        .key_name = slice_of(context->route->keys ? route->auth->api_keys->header : NULL),
    };
    context->budget = route->deadline;

    struct headers *upstream_headers = &context->upstream_headers;
    upstream_headers->capacity = exchange->request.headers.count + ADDED_FIELDS;
    upstream_headers->items =
        ARENA_ARRAY(&exchange->arena, struct header, upstream_headers->capacity);
    HEADERS_FOR_EACH (header, &exchange->request.headers)
        if (passes(&survey, header))
            upstream_headers->items[upstream_headers->count++] = *header;

    add_forwarding_fields(&survey);
    add(&survey, HEADER_X_REQUEST_ID, context->request_id);
    add_trace(&survey);
}
