/* An HTTP/2 connection as a whole: what it sends when, how long it waits, and how it ends. */
#include "http2.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* A reset frees a stream for another, while the upstream may still be working on the first. */
#define RESET_BURST 500
#define RESET_COST (SECOND / 30)

/* A client is not read while this many frames, beyond one for each stream, wait for it to read. */
#define SPARE_FRAMES 256

/* httpx copies what is left of an upload for each frame, so small ones slow it down. nghttp2 holds
 * a GOAWAY whole, which is why they are no larger than this. */
#define LARGEST_FRAME (64 * KIB)

#define PREFACE_SIZE NGHTTP2_CLIENT_MAGIC_LEN

/* What HTTP/2 adds for each field, when it measures a head. */
#define FIELD_OVERHEAD 32

/* What sets a drain's PING to an idle client apart from the one after its GOAWAY. */
static const uint8_t PROBE[8] = "probe";

/* Shared by all loops, and never changed once made. */
static nghttp2_session_callbacks *callbacks;
static nghttp2_option *options;

static void make_callbacks_and_options(void)
{
    ASSERT(nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0);
    h2_stream_set_callbacks(callbacks);
    h2_request_set_callbacks(callbacks);
    h2_response_set_callbacks(callbacks);
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    /* nghttp2's own limit counts every reset, and then drops the streams in hand. */
    nghttp2_option_set_stream_reset_rate_limit(options, INT32_MAX, INT32_MAX);
    /* `response_head` is the limit. At this one, nghttp2 would drop the frame without a word. */
    nghttp2_option_set_max_send_header_block_length(options, INT32_MAX);
}

static void *create(struct connection *connection)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_callbacks_and_options);

    connection_limit_unsent(connection);
    connection->may_need_reset = false;
    struct h2_session *session = xcalloc(1, sizeof *session);
    session->connection = connection;
    session->idle_since = loop_now();
    session->frames.to_skip = PREFACE_SIZE;
    session->frames.held.store = connection->loop_context->store;
    list_init(&session->streams);
    list_init(&session->changed);
    list_init(&session->lingering);
    ASSERT(nghttp2_session_server_new2(&session->nghttp2, callbacks, session, options) == 0);

    const struct limit_settings *limits = connection->limits;
    const uint64_t head_size = limits->request_head + FIELD_OVERHEAD * limits->header_fields;
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, limits->http2_streams},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, (uint32_t)MIN(head_size, UINT32_MAX)},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, LARGEST_FRAME},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1},
    };
    ASSERT(nghttp2_submit_settings(session->nghttp2, 0, settings, COUNT_OF(settings)) == 0);
    return session;
}

static void destroy(void *state, enum reason reason)
{
    struct h2_session *session = state;
    LIST_FOR_EACH (link, &session->streams)
        h2_stream_release(CONTAINER_OF(link, struct h2_stream, in_streams),
                          reason ? reason : REASON_CLIENT_CLOSED);
    h2_lingering_stop(session, NEVER);
    chain_clear(&session->frames.held);
    nghttp2_session_del(session->nghttp2);
    free(session);
}

/* The streams in hand still get their responses, and the client may retry any others elsewhere. */
static void stop_taking_streams(struct h2_session *session, uint32_t error_code)
{
    if (session->phase >= H2_CLOSING)
        return;
    session->phase = H2_CLOSING;
    session->error_code = error_code;
    session->must_linger |= error_code || !list_is_empty(&session->streams);
    nghttp2_submit_goaway(session->nghttp2, NGHTTP2_FLAG_NONE,
                          nghttp2_session_get_last_proc_stream_id(session->nghttp2), error_code,
                          NULL, 0);
}

void h2_count_reset(struct h2_session *session)
{
    const nanos now = loop_now();
    session->resets_paid_at = MAX(session->resets_paid_at, now) + RESET_COST;
    const nanos burst = MAX(RESET_BURST, session->connection->limits->http2_streams);
    if (session->resets_paid_at - now > burst * RESET_COST)
        stop_taking_streams(session, NGHTTP2_ENHANCE_YOUR_CALM);
}

void h2_count_response(struct h2_session *session)
{
    session->resets_paid_at -= RESET_COST;
}

static void handle_result(struct h2_session *session, ssize_t result)
{
    if (result >= 0)
        return;

    /* nghttp2 answers a breach of the protocol itself. What is left for here is a flood. */
    session->phase = H2_FINAL;
    session->must_linger = true;
    const bool is_not_http2 = result == NGHTTP2_ERR_BAD_CLIENT_MAGIC;
    nghttp2_session_terminate_session(session->nghttp2, is_not_http2 ? NGHTTP2_PROTOCOL_ERROR
                                                                     : NGHTTP2_ENHANCE_YOUR_CALM);
}

static void receive(void *state, struct slice bytes)
{
    struct h2_session *session = state;
    if (session->phase != H2_FINAL)
        handle_result(session, h2_frames_receive(session, bytes));
}

static void write_frames(struct h2_session *session)
{
    while (h2_may_send(session)) {
        const uint8_t *frame;
        const ssize_t len = nghttp2_session_mem_send(session->nghttp2, &frame);
        if (len < 0)
            connection_end(session->connection, ENDING_RESET, REASON_CLIENT_CLOSED);
        if (len <= 0)
            return;
        chain_append(&session->connection->output,
                     (struct slice){(const char *)frame, (size_t)len});
    }
}

/* As in HTTP/1, a client that has only half-closed still gets the responses that are under way. */
static void handle_end_of_input(struct h2_session *session)
{
    LIST_FOR_EACH (link, &session->streams) {
        struct h2_stream *stream = CONTAINER_OF(link, struct h2_stream, in_streams);
        const bool is_cut = stream->input != H2_INPUT_OVER && exchange_needs_body(stream->exchange);
        if (is_cut || !exchange_end_input(stream->exchange))
            h2_stream_reset(stream, NGHTTP2_CANCEL, REASON_CLIENT_CLOSED);
    }
}

/* GOAWAY comes in two steps (RFC 9113, section 6.8). This one names no last stream, so those that
 * are on their way are still served. The second waits for a round trip, which a PING measures. */
static void announce_drain(struct h2_session *session)
{
    session->phase = H2_DRAINING;
    session->must_linger |= session->stream_count > 0;
    nghttp2_submit_shutdown_notice(session->nghttp2);
}

/* Some clients, such as httpx, read nothing while idle, and fail on any frame after a GOAWAY. They
 * would find it only once they had sent a request, and lose the answer. So an idle client is told
 * when it has shown that it is reading, or with the end of its next answer. */
static void handle_drain(struct h2_session *session)
{
    if (session->connection->is_distrusted) {
        stop_taking_streams(session, NGHTTP2_NO_ERROR);
    } else if (session->phase <= H2_OPEN && session->stream_count == 0) {
        session->phase = H2_PROBING;
        nghttp2_submit_ping(session->nghttp2, NGHTTP2_FLAG_NONE, PROBE);
    } else if (session->phase <= H2_OPEN ||
               (session->phase == H2_PROBED && session->stream_count != 1)) {
        announce_drain(session);
    }
}

/* Not sooner, since nghttp2 would send a PING ahead of the GOAWAY. With no stream open, the idle
 * timeout takes the second step. */
void h2_goaway_sent(struct h2_session *session)
{
    if (session->phase == H2_DRAINING && session->stream_count > 0)
        nghttp2_submit_ping(session->nghttp2, NGHTTP2_FLAG_NONE, NULL);
}

void h2_frame_received(struct h2_session *session, const nghttp2_frame *frame)
{
    const bool is_request = frame->hd.type == NGHTTP2_HEADERS;
    const bool is_pong = frame->hd.type == NGHTTP2_PING && (frame->hd.flags & NGHTTP2_FLAG_ACK);
    if (session->phase == H2_PREFACE) {
        session->phase = H2_OPEN;
    } else if (session->phase == H2_PROBING && (is_request || is_pong)) {
        session->phase = H2_PROBED;
        session->must_linger |= is_request;
    } else if (session->phase == H2_DRAINING && is_pong &&
               memcmp(frame->ping.opaque_data, PROBE, sizeof PROBE) != 0) {
        stop_taking_streams(session, NGHTTP2_NO_ERROR);
    }
}

static void advance_streams(struct h2_session *session)
{
    LIST_FOR_EACH (link, &session->changed) {
        struct h2_stream *stream = CONTAINER_OF(link, struct h2_stream, in_changed);
        link_remove(link);
        h2_request_advance(stream);
        h2_response_advance(stream);
    }
    h2_open_connection_window(session);
}

/* No other frame can arrive until a head is complete, so only the newest stream can be in one. */
static struct h2_stream *stream_in_head(const struct h2_session *session)
{
    struct link *last = list_last(&session->streams);
    struct h2_stream *newest = last ? CONTAINER_OF(last, struct h2_stream, in_streams) : NULL;
    return newest && newest->input == H2_IN_HEAD ? newest : NULL;
}

/* nghttp2 has ended the session. If that was in the middle of a head, the head was at fault. */
static void note_nghttp2_ended(struct h2_session *session)
{
    struct h2_stream *opening = stream_in_head(session);
    if (opening && !opening->refusal)
        opening->refusal = REASON_BAD_REQUEST;
    session->must_linger = true;
}

static bool has_work_left(struct h2_session *session)
{
    if (session->phase == H2_FINAL)
        return false;
    if (!nghttp2_session_want_read(session->nghttp2) &&
        !nghttp2_session_want_write(session->nghttp2)) {
        note_nghttp2_ended(session);
        return false;
    }
    return !list_is_empty(&session->streams) ||
           (session->phase < H2_CLOSING && !session->connection->input_has_ended);
}

static void finish(struct h2_session *session)
{
    session->phase = H2_FINAL;
    session->must_linger |= connection_is_delivering(session->connection);
    write_frames(session);
    nghttp2_session_terminate_session(session->nghttp2, session->error_code);
    write_frames(session);
    connection_end(session->connection, session->must_linger ? ENDING_LINGER : ENDING_CLOSE,
                   REASON_NONE);
}

/* Only a closed window counts: the connection keeps the time of a client that does not read. */
static void pace_output(struct h2_stream *stream, nanos now)
{
    const bool waits =
        stream->output == H2_SENDING &&
        nghttp2_session_get_stream_remote_window_size(stream->session->nghttp2, stream->id) <= 0;
    pace_set_waiting(&stream->output_pace, waits, now);
}

static nanos input_due(const struct h2_stream *stream, const struct limit_settings *limits)
{
    return stream->input == H2_IN_HEAD
               ? stream->exchange->began_at + limits->head_timeout
               : pace_stalled_since(&stream->input_pace) + limits->body_timeout;
}

/* Notes what the streams are waiting on the client for, and returns when that is overdue. */
static nanos await_streams(struct h2_session *session)
{
    struct connection *connection = session->connection;
    const nanos now = loop_now();
    nanos due = NEVER, stalled_since = NEVER, blocked_since = NEVER;
    bool is_sending = false;
    LIST_FOR_EACH (link, &session->streams) {
        struct h2_stream *stream = CONTAINER_OF(link, struct h2_stream, in_streams);
        if (stream->input == H2_INPUT_OVER && stream->output == H2_AWAITING_HEAD)
            continue;
        pace_output(stream, now);
        is_sending |= stream->output == H2_SENDING;
        due = MIN(due, input_due(stream, connection->limits));
        stalled_since = MIN(stalled_since, pace_stalled_since(&stream->input_pace));
        blocked_since = MIN(blocked_since, pace_stalled_since(&stream->output_pace));
    }
    pace_set_waiting(&session->window_pace,
                     is_sending && nghttp2_session_get_remote_window_size(session->nghttp2) <= 0,
                     now);
    connection->stalled_since = stalled_since;
    connection->blocked_since = MIN(blocked_since, pace_stalled_since(&session->window_pace));
    return MIN(due,
               MIN(stalled_since, connection->blocked_since) + connection->limits->body_timeout);
}

static nanos idle_due(const struct h2_session *session)
{
    const struct limit_settings *limits = session->connection->limits;
    if (!list_is_empty(&session->streams))
        return NEVER;
    return connection_idle_due(session->connection, session->idle_since,
                               session->phase == H2_PREFACE ? limits->head_timeout
                                                            : limits->keepalive_timeout);
}

static void update_interest(struct h2_session *session)
{
    struct connection *connection = session->connection;
    connection->wants_input =
        session->frames.held.len == 0 && nghttp2_session_get_outbound_queue_size(session->nghttp2) <
                                             connection->limits->http2_streams + SPARE_FRAMES;
    connection->evictable_since = list_is_empty(&session->streams) ? session->idle_since : NEVER;
    const nanos streams_due = await_streams(session);
    const nanos own_due = MIN(idle_due(session), h2_lingering_due(session));
    connection->due = MIN(MIN(streams_due, h2_frames_due(session)), own_due);

    const struct h2_stream *opening = stream_in_head(session);
    if (opening) {
        if (list_first(&session->streams) == &opening->in_streams)
            connection->evictable_since = opening->exchange->began_at;
        connection->stalled_since = MIN(connection->stalled_since, opening->exchange->began_at);
    }
}

static void advance(void *state)
{
    struct h2_session *session = state;
    if (session->phase != H2_FINAL)
        handle_result(session, h2_frames_resume(session));
    if (session->connection->input_has_ended)
        handle_end_of_input(session);
    advance_streams(session);
    write_frames(session);
    if (session->connection->is_draining) {
        handle_drain(session);
        write_frames(session);
    }
    if (has_work_left(session))
        update_interest(session);
    else
        finish(session);
}

static void time_out_stream(struct h2_stream *stream, nanos now)
{
    struct h2_session *session = stream->session;
    const struct limit_settings *limits = session->connection->limits;
    nanos blocked_since = pace_stalled_since(&stream->output_pace);
    if (stream->output == H2_SENDING)
        blocked_since = MIN(blocked_since, pace_stalled_since(&session->window_pace));

    if (now >= blocked_since + limits->body_timeout) {
        h2_stream_reset(stream, NGHTTP2_CANCEL, REASON_CLIENT_TIMEOUT);
    } else if (now >= input_due(stream, limits)) {
        if (stream->input == H2_IN_HEAD)
            stop_taking_streams(session, NGHTTP2_NO_ERROR);
        h2_stream_fail(stream, REASON_CLIENT_TIMEOUT);
    }
}

static void time_out(void *state)
{
    struct h2_session *session = state;
    const nanos now = loop_now();
    if (now >= idle_due(session))
        session->phase = H2_FINAL;
    h2_lingering_stop(session, now);
    LIST_FOR_EACH (link, &session->streams)
        time_out_stream(CONTAINER_OF(link, struct h2_stream, in_streams), now);
}

static void abandon(void *state, enum reason reason)
{
    struct h2_session *session = state;
    session->phase = H2_FINAL;
    LIST_FOR_EACH (link, &session->streams)
        h2_stream_fail(CONTAINER_OF(link, struct h2_stream, in_streams), reason);
}

const struct session_ops http2_session = {
    .create = create,
    .receive = receive,
    .advance = advance,
    .time_out = time_out,
    .abandon = abandon,
    .destroy = destroy,
};
