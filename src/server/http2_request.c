/* From a stream's frames to its request, within the limits that HTTP/1 has.
 *
 * A body goes straight to the exchange. A stream's window opens only while its exchange has room,
 * and the connection's always does, so a stream that is held back holds up no other. */
#include "http2.h"

#define CONNECTION_WINDOW NGHTTP2_MAX_WINDOW_SIZE

/* An upload that the upstream is taking gets the wide window, which a distant client needs. */
#define NARROW_WINDOW NGHTTP2_INITIAL_WINDOW_SIZE
#define WIDE_WINDOW ((int32_t)(512 * KIB))

/* HPACK's state makes it necessary to read all of a block, even to answer 431. Beyond these, the
 * connection is not worth it. */
#define MAX_BLOCK_FRAMES 32
#define MAX_BLOCK_OVERRUN 4 /* times the limit on a head */

static int on_begin_frame(nghttp2_session *nghttp2, const nghttp2_frame_hd *frame, void *state)
{
    (void)nghttp2;
    struct h2_session *session = state;
    if (frame->type != NGHTTP2_CONTINUATION)
        session->block_bytes = session->block_frames = 0;
    return ++session->block_frames > MAX_BLOCK_FRAMES ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_begin_headers(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *state)
{
    struct h2_session *session = state;
    const int32_t id = frame->hd.stream_id;
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    const bool has_no_room =
        session->stream_count > 0 && block_store_is_full(session->connection->loop_context->store);
    if (session->phase >= H2_CLOSING || has_no_room) {
        h2_frames_note_reset(session, id);
        nghttp2_submit_rst_stream(nghttp2, NGHTTP2_FLAG_NONE, id, NGHTTP2_REFUSED_STREAM);
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    h2_stream_open(session, id);
    return 0;
}

/* nghttp2 has checked that each comes once, and before the other fields. */
static void take_pseudo_field(struct exchange *exchange, struct slice name, struct slice value)
{
    struct request *request = &exchange->request;
    if (slice_equal(name, SLICE(":method"))) {
        request->method = arena_copy(&exchange->arena, value);
    } else if (slice_equal(name, SLICE(":authority"))) {
        request->host = arena_copy(&exchange->arena, value);
    } else if (slice_equal(name, SLICE(":path"))) {
        request->target = arena_copy(&exchange->arena, value);
        request->path = slice_before(request->target, '?');
    }
}

static void take_field(struct h2_stream *stream, struct slice name, struct slice value)
{
    struct arena *arena = &stream->exchange->arena;
    if (slice_starts_with(name, SLICE(":"))) {
        take_pseudo_field(stream->exchange, name, value);
    } else if (slice_equal(name, SLICE("cookie"))) {
        if (stream->cookie.len && value.len)
            chain_append(&stream->cookie, SLICE("; "));
        chain_append(&stream->cookie, value);
        stream->has_cookie = true;
    } else {
        const struct slice both = ARENA_JOIN(arena, name, value);
        headers_add_named(&stream->exchange->request.headers, arena, slice_upto(both, name.len),
                          slice_from(both, name.len));
    }
}

static enum reason take_field_within_limits(struct h2_stream *stream, struct slice name,
                                            struct slice value)
{
    const struct connection *connection = stream->session->connection;
    const size_t bytes = stream->session->block_bytes;
    if (bytes > connection->limits->request_head)
        return slice_equal(name, SLICE(":path")) ? REASON_TARGET_TOO_LONG : REASON_HEAD_TOO_LARGE;
    if (bytes > BLOCK_SMALL && block_store_is_spent(connection->loop_context->store))
        return REASON_BUFFERS_FULL;

    take_field(stream, name, value);
    const size_t fields = stream->exchange->request.headers.count + stream->has_cookie;
    return fields > connection->limits->header_fields ? REASON_HEAD_TOO_LARGE : REASON_NONE;
}

static void take_trailer(struct h2_stream *stream, struct slice name, struct slice value)
{
    struct exchange *exchange = stream->exchange;
    if (stream->session->block_bytes > stream->session->connection->limits->request_head)
        h2_stream_fail(stream, REASON_HEAD_TOO_LARGE);
    else
        trailers_add(&exchange->request.trailers, &exchange->arena, name, value);
}

static int read_field(struct h2_session *session, int32_t id, struct slice name, struct slice value,
                      bool is_valid)
{
    session->block_bytes += name.len + value.len + strlen(": \r\n");
    if (session->block_bytes > MAX_BLOCK_OVERRUN * session->connection->limits->request_head)
        return NGHTTP2_ERR_CALLBACK_FAILURE;

    struct h2_stream *stream = h2_find_stream(session, id);
    if (stream && stream->input == H2_IN_HEAD && !stream->refusal)
        stream->refusal =
            is_valid ? take_field_within_limits(stream, name, value) : REASON_BAD_REQUEST;
    else if (stream && stream->input == H2_IN_BODY)
        take_trailer(stream, name, value);
    return 0;
}

static int on_field(nghttp2_session *nghttp2, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags,
                    void *session)
{
    (void)nghttp2, (void)flags;
    return read_field(session, frame->hd.stream_id, h2_text(name, name_len),
                      h2_text(value, value_len), true);
}

static int on_invalid_field(nghttp2_session *nghttp2, const nghttp2_frame *frame,
                            const uint8_t *name, size_t name_len, const uint8_t *value,
                            size_t value_len, uint8_t flags, void *session)
{
    (void)nghttp2, (void)flags;
    return read_field(session, frame->hd.stream_id, h2_text(name, name_len),
                      h2_text(value, value_len), false);
}

/* nghttp2 resets the stream. Provoking that costs linkd as much as a reset by the client. */
static int on_invalid_frame(nghttp2_session *nghttp2, const nghttp2_frame *frame, int error,
                            void *session)
{
    (void)nghttp2, (void)error;
    h2_frames_note_reset(session, frame->hd.stream_id);
    struct h2_stream *stream = h2_find_stream(session, frame->hd.stream_id);
    if (stream)
        stream->refusal = REASON_BAD_REQUEST;
    else
        h2_count_reset(session);
    return 0;
}

static void add_cookie(struct h2_stream *stream)
{
    struct exchange *exchange = stream->exchange;
    const struct slice joined = chain_take_text(&stream->cookie, &exchange->arena);
    headers_add(&exchange->request.headers, &exchange->arena, HEADER_COOKIE, joined);
}

static void end_head(struct h2_stream *stream, bool data_follows)
{
    struct exchange *exchange = stream->exchange;
    if (stream->has_cookie)
        add_cookie(stream);
    exchange->request.body_length = data_follows ? BODY_UNSIZED : BODY_ABSENT;
    if (!stream->refusal)
        stream->refusal = request_validate(&exchange->request, &exchange->arena);
    if (stream->refusal) {
        h2_stream_fail(stream, stream->refusal);
        return;
    }
    stream->input = H2_IN_BODY;
    exchange_start(exchange);
}

static int on_frame(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *state)
{
    (void)nghttp2;
    struct h2_session *session = state;
    h2_frame_received(session, frame);
    if (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA)
        return 0;
    struct h2_stream *stream = h2_find_stream(session, frame->hd.stream_id);
    if (!stream)
        return 0;

    const bool is_last = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (stream->input == H2_IN_HEAD)
        end_head(stream, !is_last);
    if (stream->input == H2_IN_BODY && is_last) {
        stream->input = H2_INPUT_OVER;
        stream->input_pace = (struct pace){0};
        exchange_end_body(stream->exchange);
    }
    h2_stream_mark_changed(stream);
    return 0;
}

static bool may_not_overdraw(const struct block_store *store, size_t overdraft)
{
    return (overdraft > NARROW_WINDOW && block_store_is_spent(store)) ||
           (overdraft > BLOCK_SMALL && block_store_is_full(store));
}

static int on_data(nghttp2_session *nghttp2, uint8_t flags, int32_t id, const uint8_t *bytes,
                   size_t len, void *session)
{
    (void)nghttp2, (void)flags;
    struct h2_stream *stream = h2_find_stream(session, id);
    if (!stream)
        h2_lingering_heard(session, id);
    if (!stream || stream->input != H2_IN_BODY)
        return 0;

    /* A wide window cannot be taken back, and memory may have run out since it was given. */
    const struct connection *connection = stream->session->connection;
    stream->overdraft = exchange_wants_body(stream->exchange) ? 0 : stream->overdraft + len;
    if (may_not_overdraw(connection->loop_context->store, stream->overdraft)) {
        h2_stream_fail(stream, REASON_BUFFERS_FULL);
        return 0;
    }
    pace_count(&stream->input_pace, len, connection->limits, loop_now());
    exchange_push_body(stream->exchange, h2_text(bytes, len));
    h2_stream_mark_changed(stream);
    return 0;
}

void h2_request_set_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_begin_frame);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    nghttp2_session_callbacks_set_on_invalid_header_callback(callbacks, on_invalid_field);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
}

void h2_open_connection_window(struct h2_session *session)
{
    h2_top_up_window(session->nghttp2, 0, CONNECTION_WINDOW);
}

void h2_request_advance(struct h2_stream *stream)
{
    if (stream->input != H2_IN_BODY)
        return;
    struct h2_session *session = stream->session;
    const bool is_wanted = exchange_wants_body(stream->exchange);
    /* A gRPC call may rightly be quiet, and has its route's idle_timeout instead. */
    pace_set_waiting(&stream->input_pace, is_wanted && !stream->exchange->request.is_grpc,
                     loop_now());
    if (!is_wanted)
        return;

    const bool is_moving =
        stream->exchange->bytes_in > WIDE_WINDOW &&
        block_store_share(session->connection->loop_context->store) > WIDE_WINDOW;
    h2_top_up_window(session->nghttp2, stream->id, is_moving ? WIDE_WINDOW : NARROW_WINDOW);
}
