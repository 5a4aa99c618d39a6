/* From an exchange's response to a stream's frames.
 *
 * A body is pulled only when nghttp2 asks, which it does only while the client's window is open
 * and the connection has room. So a client that does not read fills the pipe, and no more. */
#include "http2.h"

/* What every client must take in one frame. */
#define LEAST_FRAME_SIZE (16 * KIB)

static void submit_head(struct h2_stream *stream, const struct response *head,
                        const nghttp2_data_provider *body)
{
    struct exchange *exchange = stream->exchange;
    nghttp2_nv *fields = ARENA_ARRAY(&exchange->arena, nghttp2_nv, head->headers.count + 2);
    struct digits status, length_digits;
    size_t count = 0;
    fields[count++] = h2_field(SLICE(":status"), slice_from_u64(&status, head->status, 10), 0);
    count += h2_list_fields(fields + count, &head->headers);

    /* A gRPC client would take it for metadata. */
    const int64_t length = response_content_length(head, exchange->request.method);
    if (length > 0 || (length == 0 && !exchange->request.is_grpc))
        fields[count++] = h2_field(SLICE("content-length"),
                                   slice_from_u64(&length_digits, (uint64_t)length, 10), 0);

    nghttp2_session *nghttp2 = stream->session->nghttp2;
    const int error =
        head->status < 200
            ? nghttp2_submit_headers(nghttp2, 0, stream->id, NULL, fields, count, NULL)
            : nghttp2_submit_response(nghttp2, stream->id, fields, count, body);
    ASSERT(error == 0);
}

/* Says how much the next DATA frame will hold. */
static ssize_t offer_data(nghttp2_session *nghttp2, int32_t id, uint8_t *unused, size_t most,
                          uint32_t *flags, nghttp2_data_source *source, void *session)
{
    (void)unused, (void)source;
    struct h2_stream *stream = h2_find_stream(session, id);
    if (!stream)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    if (stream->body.len < most && stream->flow == FLOW_OPEN)
        stream->flow = exchange_pull_body(stream->exchange, &stream->body);

    if (stream->body.len == 0 && stream->flow == FLOW_OPEN) {
        stream->output = H2_AWAITING_BODY;
        return NGHTTP2_ERR_DEFERRED;
    }
    if (stream->body.len == 0 && stream->flow == FLOW_CUT) {
        stream->output = H2_SENT;
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE; /* which resets the stream */
    }
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (stream->body.len <= most && stream->flow == FLOW_ENDED)
        h2_end_body(nghttp2, id, stream->exchange->response->trailers, &stream->exchange->arena,
                    flags);
    return (ssize_t)MIN(stream->body.len, most);
}

bool h2_may_send(const struct h2_session *session)
{
    return connection_has_room(session->connection) || session->phase == H2_FINAL;
}

/* Follows offer_data() at once. */
static int write_data(nghttp2_session *nghttp2, nghttp2_frame *frame, const uint8_t *header,
                      size_t len, nghttp2_data_source *source, void *state)
{
    (void)nghttp2, (void)source;
    struct h2_session *session = state;
    struct connection *connection = session->connection;
    struct h2_stream *stream = h2_find_stream(session, frame->hd.stream_id);
    chain_append(&connection->output, (struct slice){(const char *)header, H2_FRAME_HEADER_SIZE});
    for (size_t left = len; left > 0;) {
        const struct slice run = slice_upto(chain_peek(&stream->body), left);
        chain_append(&connection->output, run);
        chain_drop(&stream->body, run.len);
        left -= run.len;
    }

    const bool has_waited = stream->output_pace.waiting_since || session->window_pace.waiting_since;
    const nanos now = has_waited ? loop_now() : 0;
    pace_count(&stream->output_pace, len, connection->limits, now);
    pace_count(&session->window_pace, len, connection->limits, now);
    return h2_may_send(session) ? 0 : NGHTTP2_ERR_PAUSE;
}

static int on_frame_sent(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *session)
{
    const int32_t id = frame->hd.stream_id;
    if (frame->hd.type == NGHTTP2_GOAWAY)
        h2_goaway_sent(session);
    else if (frame->hd.type == NGHTTP2_RST_STREAM)
        h2_frames_note_reset(session, id);

    const bool is_message = frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
    struct h2_stream *stream = NULL;
    if (is_message && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM))
        stream = h2_find_stream(session, id);
    if (!stream)
        return 0;

    stream->output = H2_SENT;
    if (!nghttp2_session_get_stream_remote_close(nghttp2, id)) {
        h2_lingering_add(session, id, stream->exchange->response->head.status);
        h2_stream_release(stream, REASON_NONE);
    }
    return 0;
}

void h2_response_set_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_send_data_callback(callbacks, write_data);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
}

static void submit_response(struct h2_stream *stream)
{
    static const nghttp2_data_provider body = {.read_callback = offer_data};
    static const nghttp2_extpri in_turns = {.urgency = NGHTTP2_EXTPRI_DEFAULT_URGENCY, .inc = 1};
    struct client_response *response = stream->exchange->response;
    chain_move(&stream->body, &response->bytes);
    if (response->is_whole)
        stream->flow = exchange_pull_body(stream->exchange, &stream->body);
    stream->output = H2_SENDING;
    stream->session->must_linger |= !response->is_whole;

    /* By default nghttp2 would finish one body before it began the next. */
    if (stream->flow == FLOW_OPEN || stream->body.len > LEAST_FRAME_SIZE)
        nghttp2_session_change_extpri_stream_priority(stream->session->nghttp2, stream->id,
                                                      &in_turns, 1);
    const bool is_empty =
        stream->body.len == 0 && stream->flow == FLOW_ENDED && !response->trailers;
    submit_head(stream, &response->head, is_empty ? NULL : &body);
}

void h2_response_advance(struct h2_stream *stream)
{
    if (stream->output == H2_AWAITING_BODY) {
        stream->output = H2_SENDING;
        nghttp2_session_resume_data(stream->session->nghttp2, stream->id);
    } else if (stream->output == H2_AWAITING_HEAD) {
        for (const struct response *interim; (interim = exchange_pull_interim(stream->exchange));)
            submit_head(stream, interim, NULL);
        if (stream->exchange->response)
            submit_response(stream);
    }
}
