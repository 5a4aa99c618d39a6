/* One attempt as an HTTP/2 stream.
 *
 * The upload is taken only when nghttp2 asks, which it does only while the server's window is open.
 * The stream's own window opens only as far as the attempt has room, and the connection's always
 * does. So a stream that is held back takes bounded memory, and holds up no other. */
#include "http2_client.h"

/* An interim head stays in the arena, where it takes far more than the bytes that it came in. */
#define INTERIM_COST 256

static struct client_stream *find_stream(nghttp2_session *nghttp2, int32_t id)
{
    struct client_stream *stream = nghttp2_session_get_stream_user_data(nghttp2, id);
    return stream && !stream->is_over ? stream : NULL;
}

void stream_fail(struct client_stream *stream, enum reason failure, const char *why)
{
    if (stream->is_over)
        return;
    attempt_fail(stream->attempt, failure, why);
    stream->is_over = true;
    stream_mark_changed(stream);
}

void stream_decline(struct client_stream *stream, const char *why)
{
    struct attempt *attempt = stream->attempt;
    if (!stream->is_over && !attempt->has_heard) {
        attempt->was_declined = true;
        attempt->has_sent = false;
    }
    stream_fail(stream, REASON_UPSTREAM_CLOSED, why);
}

/* The failure is this stream's own, and no sign of a connection that had gone stale. */
static void fail_alone(struct client_stream *stream, enum reason failure, const char *why)
{
    stream->attempt->has_heard = true;
    stream_fail(stream, failure, why);
}

/* The request */

static ssize_t offer_upload(nghttp2_session *nghttp2, int32_t id, uint8_t *to, size_t most,
                            uint32_t *flags, nghttp2_data_source *source, void *session)
{
    (void)source, (void)session;
    struct client_stream *stream = find_stream(nghttp2, id);
    if (!stream || (stream->has_head && stream->response.status >= 300))
        return NGHTTP2_ERR_DEFERRED; /* until its reset, since a refusal ends the upload */
    struct attempt *attempt = stream->attempt;
    if (stream->upload.len == 0 && stream->flow == FLOW_OPEN)
        stream->flow = attempt->ops->take(attempt, &stream->upload);
    stream->upload_is_deferred = stream->upload.len == 0 && stream->flow != FLOW_ENDED;
    if (stream->upload_is_deferred)
        return NGHTTP2_ERR_DEFERRED;

    const size_t len = chain_read(&stream->upload, (char *)to, most);
    if (stream->upload.len == 0 && stream->flow == FLOW_ENDED)
        h2_end_body(nghttp2, id, attempt->request->trailers, attempt->arena, flags);
    return (ssize_t)len;
}

static nghttp2_nv changing_field(struct slice name, struct slice value)
{
    return h2_field(name, value, NGHTTP2_NV_FLAG_NO_INDEX);
}

static void submit_request(struct client_stream *stream, nanos time_left)
{
    static const nghttp2_data_provider upload = {.read_callback = offer_upload};
    enum { OWN_FIELDS = 8 };
    const struct attempt *attempt = stream->attempt;
    const struct upstream_request *request = attempt->request;
    const struct slice scheme = attempt->endpoint->trust ? SLICE("https") : SLICE("http");
    nghttp2_nv *fields =
        ARENA_ARRAY(attempt->arena, nghttp2_nv, OWN_FIELDS + request->headers.count);
    size_t count = 0;
    fields[count++] = h2_field(SLICE(":method"), request->method, 0);
    fields[count++] = h2_field(SLICE(":scheme"), scheme, 0);
    fields[count++] = h2_field(SLICE(":authority"), attempt_host(attempt), 0);
    fields[count++] = h2_field(SLICE(":path"), request->target, 0);
    if (request->takes_trailers || request->is_grpc)
        fields[count++] = h2_field(SLICE("te"), SLICE("trailers"), 0);
    if (request->grpc_deadline)
        fields[count++] = changing_field(
            SLICE("grpc-timeout"),
            grpc_timeout_format(MAX(request->grpc_deadline - loop_now(), 1), attempt->arena));
    count += h2_list_fields(fields + count, &request->headers);

    struct digits time_digits, length_digits;
    const int64_t length = request->body_length;
    fields[count++] =
        changing_field(SLICE("x-request-timeout-ms"),
                       slice_from_u64(&time_digits, (uint64_t)MAX(time_left / MILLISECOND, 1), 10));
    if (length >= 0)
        fields[count++] = h2_field(SLICE("content-length"),
                                   slice_from_u64(&length_digits, (uint64_t)length, 10), 0);

    const bool has_body = length > 0 || length == BODY_UNSIZED;
    stream->id = nghttp2_submit_request(stream->session->nghttp2, NULL, fields, count,
                                        has_body ? &upload : NULL, stream);
    ASSERT(stream->id > 0);
}

static void begin_request(struct client_stream *stream)
{
    struct attempt *attempt = stream->attempt;
    pooled_begin_use(&stream->session->connection.pooled, attempt);
    const nanos time_left = attempt->ops->sending(attempt);
    attempt->is_blameless = time_left <= 0;
    if (time_left > 0)
        submit_request(stream, time_left);
    else
        stream_fail(stream, REASON_DEADLINE_UPSTREAM, "the deadline passed while connecting");
}

static int on_frame_sent(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *session)
{
    (void)session;
    const bool is_message = frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
    const struct client_stream *stream =
        is_message ? find_stream(nghttp2, frame->hd.stream_id) : NULL;
    if (!stream)
        return 0;
    struct attempt *attempt = stream->attempt;
    attempt->has_sent = true;
    if (frame->hd.type == NGHTTP2_DATA && attempt->body_streams && !stream->has_head)
        attempt->ops->uploaded(attempt);
    if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        attempt->ops->sent(attempt);
    return 0;
}

/* The response */

/* nghttp2 has checked the form of the status and the length, and that no field belongs to HTTP/1.
 */
static void take_field(struct client_stream *stream, struct slice name, struct slice value)
{
    struct response *response = &stream->response;
    struct arena *arena = stream->attempt->arena;
    const enum header_id id = header_identify(name);
    uint64_t number = 0;
    if (slice_equal(name, SLICE(":status"))) {
        slice_to_u64(value, &number);
        *response = (struct response){.status = (uint16_t)number, .body_length = BODY_UNSIZED};
    } else if (id == HEADER_CONTENT_LENGTH) {
        slice_to_u64(value, &number);
        response->body_length = (int64_t)number;
    } else if (!header_is_hop_by_hop(id)) {
        const struct slice both = ARENA_JOIN(arena, name, value);
        headers_append(&response->headers, arena,
                       (struct header){slice_upto(both, name.len), slice_from(both, name.len), id});
    }
}

static int on_field(nghttp2_session *nghttp2, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags,
                    void *session)
{
    (void)flags, (void)session;
    struct client_stream *stream = find_stream(nghttp2, frame->hd.stream_id);
    if (!stream)
        return 0;
    struct attempt *attempt = stream->attempt;
    attempt->has_heard = true;
    stream->head_bytes += name_len + value_len + strlen(": \r\n");
    if (stream->head_bytes > attempt->response_limits.bytes)
        stream_fail(stream, REASON_UPSTREAM_INVALID,
                    "its response's head or trailers are over limits.response_head");
    else if (stream->has_head)
        trailers_add(&attempt->trailers, attempt->arena, h2_text(name, name_len),
                     h2_text(value, value_len));
    else
        take_field(stream, h2_text(name, name_len), h2_text(value, value_len));
    return 0;
}

/* As in HTTP/1, a field that is only sloppy costs no response. Its value may have been padded. */
static int on_invalid_field(nghttp2_session *nghttp2, const nghttp2_frame *frame,
                            const uint8_t *name, size_t name_len, const uint8_t *value,
                            size_t value_len, uint8_t flags, void *session)
{
    const struct slice text = slice_trim(h2_text(value, value_len));
    if (!is_token(h2_text(name, name_len)) || !is_field_value(text) ||
        header_identify(h2_text(name, name_len)) == HEADER_CONTENT_LENGTH)
        return 0;
    return on_field(nghttp2, frame, name, name_len, (const uint8_t *)text.at, text.len, flags,
                    session);
}

/* A length is left out where trailers are to follow, since HTTP/1.1 cannot carry both. */
static int64_t body_length_of(const struct client_stream *stream, bool is_last)
{
    const struct response *response = &stream->response;
    const struct upstream_request *request = stream->attempt->request;
    if (!response_has_body(response, request->method))
        return response_content_length(response, request->method);
    if (is_last)
        return 0;
    return request->is_grpc || headers_find(&response->headers, HEADER_TRAILER)
               ? BODY_UNSIZED
               : response->body_length;
}

static void take_head(struct client_stream *stream, bool is_last)
{
    struct attempt *attempt = stream->attempt;
    struct response *response = &stream->response;
    response->body_length = body_length_of(stream, is_last);
    if (response->headers.count > attempt->response_limits.fields) {
        stream_fail(stream, REASON_UPSTREAM_INVALID,
                    "its response has more fields than limits.header_fields");
    } else if (response->status < 100) {
        stream_fail(stream, REASON_UPSTREAM_INVALID, "its response has a status below 100");
    } else if (response->status < 200) {
        stream->head_bytes += INTERIM_COST;
        attempt->ops->interim(attempt, response);
    } else {
        stream->has_head = true;
        stream->head_bytes = 0;
        attempt->ops->head(attempt, response);
    }
}

static int on_data(nghttp2_session *nghttp2, uint8_t flags, int32_t id, const uint8_t *bytes,
                   size_t len, void *session)
{
    (void)flags, (void)session;
    struct client_stream *stream = find_stream(nghttp2, id);
    if (stream && stream->has_head) {
        chain_append(&stream->download, h2_text(bytes, len));
        stream_mark_changed(stream);
    }
    return 0;
}

void stream_take_frame(struct client_session *session, const nghttp2_frame *frame)
{
    const bool is_message = frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
    struct client_stream *stream =
        is_message ? find_stream(session->nghttp2, frame->hd.stream_id) : NULL;
    if (!stream)
        return;
    const bool is_last = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (frame->hd.type == NGHTTP2_HEADERS && !stream->has_head)
        take_head(stream, is_last);
    stream->is_over |= is_last;
    stream_mark_changed(stream); /* even padding takes from the window */
}

/* Most responses fit in the first window, and need no other. */
static void open_window(struct client_stream *stream)
{
    nghttp2_session *nghttp2 = stream->session->nghttp2;
    const size_t room = stream->attempt->ops->room(stream->attempt);
    stream->is_long |= nghttp2_session_get_stream_local_window_size(nghttp2, stream->id) <=
                       NGHTTP2_INITIAL_WINDOW_SIZE / 2;
    if (stream->is_long && room > 0)
        h2_top_up_window(nghttp2, stream->id, (int32_t)MIN(room, NGHTTP2_MAX_WINDOW_SIZE));
}

/* The end */

static int on_invalid_frame(nghttp2_session *nghttp2, const nghttp2_frame *frame, int error,
                            void *session)
{
    (void)session;
    struct client_stream *stream = find_stream(nghttp2, frame->hd.stream_id);
    if (stream)
        fail_alone(stream, REASON_UPSTREAM_INVALID, nghttp2_strerror(error));
    return 0;
}

/* Many a gRPC server cancels a call whose time is up, and gives no status. */
static void take_cancellation(struct client_stream *stream)
{
    struct attempt *attempt = stream->attempt;
    const nanos deadline = attempt->request->grpc_deadline;
    attempt->is_excused = true;
    fail_alone(stream,
               deadline && loop_now() >= deadline ? REASON_DEADLINE_UPSTREAM
                                                  : REASON_UPSTREAM_CANCELLED,
               "it cancelled the request");
}

/* nghttp2 also gives REFUSED_STREAM for one above a GOAWAY, and for one that it could not send. */
static int on_stream_close(nghttp2_session *nghttp2, int32_t id, uint32_t error_code, void *session)
{
    (void)session;
    struct client_stream *stream = nghttp2_session_get_stream_user_data(nghttp2, id);
    if (!stream)
        return 0;
    stream->id = 0;
    if (stream->is_over)
        return 0;
    if (error_code == NGHTTP2_REFUSED_STREAM)
        stream_decline(stream, "it refused the request");
    else if (error_code == NGHTTP2_CANCEL)
        take_cancellation(stream);
    else
        fail_alone(stream, REASON_UPSTREAM_CLOSED,
                   arena_printf(stream->attempt->arena, "the stream was reset with %s",
                                nghttp2_http2_strerror(error_code))
                       .at);
    return 0;
}

/* A reset withdraws a request that is still queued. Cancelling it as it is about to be sent would
 * be too late: it is in HPACK's table by then, and later requests would get each other's fields. */
void stream_close(struct client_stream *stream)
{
    nghttp2_session *nghttp2 = stream->session->nghttp2;
    if (stream->id) {
        nghttp2_session_set_stream_user_data(nghttp2, stream->id, NULL);
        nghttp2_submit_rst_stream(nghttp2, NGHTTP2_FLAG_NONE, stream->id, NGHTTP2_CANCEL);
    }
    chain_clear(&stream->upload);
    chain_clear(&stream->download);
}

void stream_advance(struct client_stream *stream)
{
    stream->is_over |= !attempt_deliver(stream->attempt, &stream->download);
    if (stream->is_over || !stream->session->has_settings)
        return;
    if (!stream->id && !nghttp2_session_check_request_allowed(stream->session->nghttp2)) {
        stream->session->is_retired = true;
        stream_decline(stream, "it is closing the connection");
    } else if (!stream->id) {
        begin_request(stream);
    }
    if (stream->upload_is_deferred)
        nghttp2_session_resume_data(stream->session->nghttp2, stream->id);
    if (stream->has_head)
        open_window(stream);
}

void stream_set_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    nghttp2_session_callbacks_set_on_invalid_header_callback(callbacks, on_invalid_field);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
}
