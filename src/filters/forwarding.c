/* Makes the headers that go to an upstream, in one pass over the client's, and starts the deadline.
 */
#include "forwarding.h"

#include "edits.h"
#include "filter.h"
#include "ids.h"

#include "linkd/http/field_names.h"

/* Five forwarding fields, two ids, an identity and an expectation. */
#define ADDED_FIELDS 9

/* What that pass finds. */
struct header_scan {
    struct exchange *exchange;
    struct request_context *context;
    const struct field_name *vouched;
    const struct header *proto, *host, *port; /* the first that a trusted peer sent */
    struct slice traceparent;
    size_t traceparents, hop_lists;
    bool has_tracestate;
};

static void shorten_budget(struct request_context *context, struct slice milliseconds)
{
    uint64_t count = 0;
    if (slice_to_u64(milliseconds, &count) && count <= (uint64_t)(context->budget / MILLISECOND))
        context->budget = (nanos)count * MILLISECOND;
}

/* A proxy writes its own fields with hyphens, so any other spelling came from its client. */
static bool is_forged(const struct header_scan *scan, struct slice name)
{
    if (name_is_forwarding(name))
        return !scan->context->is_trusted || name_has_odd_mark(name);
    return name_resembles(name, SLICE("X-Request-Id")) ||
           name_resembles(name, SLICE("X-Request-Timeout-Ms"));
}

/* Whether it is one by which linkd tells the upstream who the client is, or was told so itself. */
static bool is_about_identity(const struct header_scan *scan, struct slice name)
{
    for (const struct field_name *field = scan->vouched; field; field = field->next)
        if (name_resembles(name, field->name))
            return true;
    return name_resembles(name, scan->context->generation->identity_header) ||
           name_resembles(name, scan->context->credential);
}

static bool believe(const struct header_scan *scan, const struct header *header,
                    const struct header **first)
{
    if (scan->context->is_trusted && !*first)
        *first = header;
    return scan->context->is_trusted;
}

/* Takes note of a field, and says whether it goes on as it is. */
static bool passes(struct header_scan *scan, const struct header *header)
{
    switch (header->id) {
    case HEADER_X_FORWARDED_FOR:
        scan->hop_lists += scan->context->is_trusted;
        return false;
    case HEADER_X_FORWARDED_PROTO:
        return believe(scan, header, &scan->proto);
    case HEADER_X_FORWARDED_HOST:
        return believe(scan, header, &scan->host);
    case HEADER_X_FORWARDED_PORT:
        return believe(scan, header, &scan->port);
    case HEADER_X_REAL_IP:
        return false;
    case HEADER_X_REQUEST_TIMEOUT_MS:
        shorten_budget(scan->context, header->value);
        return false;
    case HEADER_TRACEPARENT:
        scan->traceparent = header->value;
        scan->traceparents++;
        return false;
    case HEADER_TRACESTATE:
        return scan->has_tracestate = true;
    default:
        return !is_forged(scan, header->name) && !is_about_identity(scan, header->name);
    }
}

static void add(const struct header_scan *scan, enum header_id id, struct slice value)
{
    if (value.len)
        headers_add(&scan->context->upstream_headers, &scan->exchange->arena, id, value);
}

/* A trusted peer's lists, as one, and then the peer itself. */
static struct slice forwarded_for(const struct header_scan *scan)
{
    const struct slice peer = scan->context->peer;
    if (scan->hop_lists == 0)
        return peer;

    struct arena *arena = &scan->exchange->arena;
    struct slice *pieces = ARENA_ARRAY(arena, struct slice, 2 * scan->hop_lists + 1);
    size_t count = 0;
    HEADERS_FOR_EACH (header, &scan->exchange->request.headers) {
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

/* A proxy that names the scheme and no host may have put linkd's own port in Host. */
static struct slice public_port(const struct header_scan *scan)
{
    const struct slice port = authority_split(scan->context->public_host).port;
    if (port.len && (scan->host || !scan->proto))
        return port;
    return scan->context->is_https ? SLICE("443") : SLICE("80");
}

static void add_forwarding_fields(const struct header_scan *scan)
{
    const struct request_context *context = scan->context;
    add(scan, HEADER_X_FORWARDED_FOR, forwarded_for(scan));
    if (!scan->proto)
        add(scan, HEADER_X_FORWARDED_PROTO, context_scheme(context));
    if (!scan->host)
        add(scan, HEADER_X_FORWARDED_HOST, context->public_host);
    if (!scan->port)
        add(scan, HEADER_X_FORWARDED_PORT, public_port(scan));
    if (context->has_client_ip)
        add(scan, HEADER_X_REAL_IP, context->client);
}

/* linkd records no span. So it starts no trace, and a valid traceparent goes on as it is (W3C Trace
 * Context, 3.4), naming a parent that exists. */
static void add_trace(const struct header_scan *scan)
{
    if (scan->traceparents == 1 && traceparent_is_valid(scan->traceparent)) {
        scan->context->trace_id = traceparent_trace_id(scan->traceparent);
        add(scan, HEADER_TRACEPARENT, scan->traceparent);
    } else if (scan->has_tracestate) {
        headers_remove(&scan->context->upstream_headers, HEADER_TRACESTATE);
    }
}

static struct header_scan begin_scan(struct exchange *exchange)
{
    struct request_context *context = context_of(exchange);
    const struct live_upstream *upstream = context->destination.upstream;
    return (struct header_scan){
        .exchange = exchange,
        .context = context,
        .vouched = upstream ? upstream->service->vouched : NULL,
    };
}

/* The guards were passed by the head alone. */
static bool would_be_checked(struct slice name)
{
    return name_resembles(name, SLICE("Authorization")) || name_overrides_method(name) ||
           name_overrides_path(name);
}

/* Some servers merge trailers into the headers, so none may say what a header could not. After a
 * reload a stream may have no generation to tell that by. */
static void filter_trailers(struct exchange *exchange)
{
    struct headers *trailers = exchange->request.trailers;
    size_t kept = 0;
    if (context_of(exchange)->generation) {
        const struct header_scan scan = begin_scan(exchange);
        HEADERS_FOR_EACH (field, trailers)
            if (field->id == HEADER_OTHER && !name_is_forwarding(field->name) &&
                !would_be_checked(field->name) && !is_forged(&scan, field->name) &&
                !is_about_identity(&scan, field->name) && !edits_overrule(exchange, field->name))
                trailers->items[kept++] = *field;
    }
    trailers->count = kept;
    if (kept == 0)
        exchange->request.trailers = NULL;
}

static bool asks_an_upstream(const struct generation *generation,
                             const struct route_settings *route)
{
    (void)generation;
    return route->upstream || (route->auth && route->auth->forward);
}

void make_upstream_headers(struct exchange *exchange)
{
    struct request_context *context = context_of(exchange);
    const struct live_upstream *upstream = context->destination.upstream;
    struct header_scan scan = begin_scan(exchange);
    context->budget = context->route->settings->deadline;

    struct headers *headers = &context->upstream_headers;
    headers->capacity = exchange->request.headers.count + ADDED_FIELDS;
    headers->items = ARENA_ARRAY(&exchange->arena, struct header, headers->capacity);
    HEADERS_FOR_EACH (header, &exchange->request.headers)
        if (passes(&scan, header))
            headers->items[headers->count++] = *header;

    /* A chain of proxies may have made a list, in which the first is what the client used. */
    context->public_host = scan.host ? first_list_item(scan.host->value) : exchange->request.host;
    add_forwarding_fields(&scan);
    add(&scan, HEADER_X_REQUEST_ID, context->request_id);
    add_trace(&scan);
    if (exchange->request.expects_continue && upstream) /* some clients sign it */
        add(&scan, HEADER_EXPECT, SLICE("100-continue"));
}

/* The deadline covers forward authentication too. */
static enum filter_result prepare(struct exchange *exchange, struct filter_state state)
{
    (void)state;
    make_upstream_headers(exchange);
    exchange->on_trailers = filter_trailers;
    if (exchange->body_has_ended && exchange->request.trailers)
        filter_trailers(exchange);
    exchange_set_deadline(exchange, context_of(exchange)->budget);
    return FILTER_PASS;
}

const struct filter forwarding_filter = {.applies = asks_an_upstream, .on_request = prepare};
