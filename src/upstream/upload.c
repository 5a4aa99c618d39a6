#include "upload.h"

#include <curl/curl.h>

#define MAX_COPY MIB
#define CHUNK_HEAD_ROOM (sizeof(struct digits) + 2)
#define LAST_CHUNK "0\r\n\r\n"

static enum upload_kind kind_of(const struct relay *relay, struct slice method)
{
    const struct exchange *exchange = relay->stage.exchange;
    if (relay->rules.is_side_call || slice_equal(method, SLICE("HEAD")))
        return UPLOAD_NONE;
    if (slice_equal_nocase(exchange->request.upgrade, SLICE("websocket")) &&
        !request_has_body(&exchange->request))
        return UPLOAD_TUNNEL;
    if (exchange->request.body_length == BODY_ABSENT)
        return UPLOAD_NONE;
    if (exchange->has_whole_body)
        return UPLOAD_WHOLE;
    return exchange->request.body_length == BODY_UNSIZED ? UPLOAD_CHUNKED : UPLOAD_SIZED;
}

void upload_init(struct upload *upload, struct relay *relay, struct slice method)
{
    const struct exchange *exchange = relay->stage.exchange;
    struct block_store *store = exchange->home->store;
    *upload = (struct upload){.relay = relay, .kind = kind_of(relay, method), .copy.store = store};
    if (upload->kind == UPLOAD_WHOLE)
        upload->length = exchange->whole_body.len;
    if (upload->kind == UPLOAD_SIZED) {
        upload->length = (uint64_t)exchange->request.body_length;
        upload->keeps_copy = upload->length <= MAX_COPY && method_is_idempotent(method) &&
                             !block_store_is_spent(store);
    }
}

void upload_rewind(struct upload *upload)
{
    ASSERT(upload_can_rewind(upload));
    upload->given = upload->rest_offset = 0;
    if (upload->kind == UPLOAD_WHOLE)
        upload->rest = upload->relay->stage.exchange->whole_body;
    upload->is_held = upload->kind == UPLOAD_TUNNEL;
    upload->is_paused = upload->is_stopped = upload->has_ended = false;
}

bool upload_can_rewind(const struct upload *upload)
{
    return upload->copy.len == upload->taken;
}

bool upload_stays_whole(const struct upload *upload)
{
    return upload->keeps_copy || (upload->kind != UPLOAD_SIZED && upload->kind != UPLOAD_CHUNKED);
}

void upload_forget(struct upload *upload)
{
    upload->keeps_copy = false;
    if (upload->given >= upload->copy.len || upload->is_stopped)
        chain_clear(&upload->copy);
}

bool upload_in_one_piece(const struct upload *upload, struct slice *piece)
{
    if (upload->kind != UPLOAD_WHOLE)
        return false;
    *piece = chain_peek(&upload->relay->stage.exchange->whole_body);
    return piece->len == upload->length;
}

static size_t take_held(struct upload *upload, char *to, size_t most)
{
    struct chain *rest = &upload->rest;
    const size_t len = chain_copy(rest, upload->rest_offset, to, most);
    upload->rest_offset += len;
    while (rest->first && upload->rest_offset >= chain_peek(rest).len) {
        upload->rest_offset -= chain_peek(rest).len;
        rest->first = rest->first->next;
    }
    upload->has_ended = len == 0;
    return len;
}

/* An upload that its client breaks off never ends here: the call is cancelled. */
static size_t take_streamed(struct upload *upload, char *to, size_t most)
{
    size_t len = chain_copy(&upload->copy, upload->given, to, most);
    if (len > 0)
        return len;
    upload->has_ended = relay_read(upload->relay, to, most, &len) == FLOW_ENDED && len == 0;
    upload->taken += len;
    if (upload->keeps_copy)
        chain_append(&upload->copy, (struct slice){to, len});
    return len;
}

/* The next bytes of the body itself. */
static size_t take(struct upload *upload, char *to, size_t most)
{
    const size_t len = (upload->kind == UPLOAD_WHOLE ? take_held : take_streamed)(upload, to, most);
    upload->given += len;
    return len;
}

static size_t take_chunk(struct upload *upload, char *to, size_t most)
{
    if (most <= CHUNK_HEAD_ROOM + strlen(LAST_CHUNK))
        return 0;
    const size_t len = take(upload, to + CHUNK_HEAD_ROOM, most - CHUNK_HEAD_ROOM - 2);
    if (len == 0 && !upload->has_ended)
        return 0;
    struct digits digits;
    const struct slice size = slice_from_u64(&digits, len, 16);
    char *data = mempcpy(mempcpy(to, size.at, size.len), "\r\n", 2);
    memmove(data, to + CHUNK_HEAD_ROOM, len);
    return (size_t)((char *)mempcpy(data + len, "\r\n", 2) - to);
}

size_t upload_read(struct upload *upload, char *to, size_t most)
{
    if (upload->is_stopped || upload->has_ended)
        return 0;
    size_t len = 0;
    if (!upload->is_held)
        len = (upload->kind == UPLOAD_CHUNKED ? take_chunk : take)(upload, to, most);
    upload->is_paused = len == 0 && !upload->has_ended;
    return upload->is_paused ? CURL_READFUNC_PAUSE : len;
}

bool upload_is_complete(const struct upload *upload)
{
    struct slice piece;
    switch (upload->kind) {
    case UPLOAD_CHUNKED:
        return upload->has_ended;
    case UPLOAD_TUNNEL:
        return false;
    default:
        return upload->given == upload->length || upload_in_one_piece(upload, &piece);
    }
}
