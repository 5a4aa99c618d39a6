#include "cache_hit.h"

#include "stored_body.h"

/* Age, Cache-Status, and what most routes' filters add. */
#define ADDED_FIELDS 6

/* The head's text is the entry's, so this holds that until the exchange is freed. */
struct serving {
    struct attachment attachment;
    struct cache_entry *entry;
    struct held_response response;
};

static void dispose(struct attachment *attachment)
{
    struct serving *serving = CONTAINER_OF(attachment, struct serving, attachment);
    chain_clear(&serving->response.body);
    cache_entry_release(serving->entry);
}

static struct response own_head(const struct cache_entry *entry, struct arena *arena)
{
    struct response head = entry->head;
    struct headers *headers = &head.headers;
    headers->capacity = headers->count + ADDED_FIELDS;
    headers->items = memcpy(ARENA_ARRAY(arena, struct header, headers->capacity), headers->items,
                            headers->count * sizeof *headers->items);
    head.body_length = cache_body_length(entry->body);
    return head;
}

static void add_own_fields(struct headers *headers, const struct hit *hit, struct arena *arena)
{
    const struct freshness *freshness = &hit->entry->freshness;
    const nanos age = MAX(loop_now() - freshness->born_at, 0);
    const bool is_stale = age >= freshness->lifetime;
    const uint64_t ttl =
        (uint64_t)(is_stale ? age - freshness->lifetime + SECOND - 1 : freshness->lifetime - age);
    struct digits digits;
    headers_add(headers, arena, HEADER_AGE,
                arena_copy(arena, slice_from_u64(
                                      &digits, (uint64_t)MIN(age / SECOND, LONGEST_SECONDS), 10)));
    headers_add(headers, arena, HEADER_CACHE_STATUS,
                ARENA_JOIN(arena, hit->status, is_stale ? SLICE("; ttl=-") : SLICE("; ttl="),
                           slice_from_u64(&digits, ttl / SECOND, 10)));
    HEADERS_FOR_EACH (cookie, &hit->unshared.cookies)
        headers_append(headers, arena, *cookie);
}

/* Returns the bytes to send. */
static struct byte_range meet_conditions(struct exchange *exchange, struct response *head)
{
    const struct headers *request = &context_of(exchange)->upstream_headers;
    if (request_is_unmodified(request, head))
        head_make_unmodified(head);
    if (!response_has_body(head, exchange->request.method))
        return (struct byte_range){0};
    return head_apply_range(head, request, &exchange->arena);
}

static void send_now(struct exchange *exchange, struct serving *serving)
{
    struct held_response *response = &serving->response;
    if (cache_body_is_whole(serving->entry->body) &&
        response->head.status == serving->entry->head.status)
        response->stored = serving->entry->body;
    pipeline_filter_body(exchange, response);
}

static void send_once_whole(struct exchange *exchange, void *state)
{
    struct serving *serving = state;
    if (cache_body_is_whole(serving->entry->body))
        send_now(exchange, serving);
    else
        exchange_fail(exchange, cache_body_failure(serving->entry->body));
}

bool cache_serve(struct exchange *exchange, const struct hit *hit)
{
    struct arena *arena = &exchange->arena;
    struct cache_body *body = hit->entry->body;
    struct serving *serving = ARENA_NEW(arena, struct serving);
    struct held_response *response = &serving->response;
    response->head = own_head(hit->entry, arena);
    response->body.store = exchange->loop_context->store;
    response->is_urgent = hit->is_urgent;
    const struct byte_range range = meet_conditions(exchange, &response->head);
    if (range.from < range.to && !stored_body_use(exchange, response, body, range))
        return false;

    serving->entry = cache_entry_retain(hit->entry);
    exchange_attach(exchange, &serving->attachment, dispose);
    context_of(exchange)->cache_result = hit->result;
    add_own_fields(&response->head.headers, hit, arena);
    response->wanting =
        pipeline_filter_head(exchange, (struct outgoing){.response = &response->head,
                                                         .origin = FROM_UPSTREAM,
                                                         .arena = arena,
                                                         .server = hit->entry->server,
                                                         .stickiness = hit->unshared.stickiness});
    if (range.from == range.to) {
        exchange_respond(exchange, &response->head, NULL);
    } else if (response->wanting && range.to <= HELD_BODY_LIMIT && !cache_body_is_whole(body)) {
        exchange_wait(exchange);
        stored_body_await(exchange, body, send_once_whole, serving);
    } else {
        send_now(exchange, serving);
    }
    return true;
}
