/* Reads each frame's header on its way to nghttp2, for two things that it has no callback for.
 *
 * It keeps no closed streams, and so lets pass some of the connection errors of RFC 9113. And it
 * cannot make a new stream wait, which unparsed costs a few bytes, and opened many thousands. */
#include "http2.h"

/* While memory is short, a client with this many streams opens more only in batches of as many. */
#define STREAM_BATCH 8
#define BATCH_INTERVAL (100 * MILLISECOND)

static nghttp2_frame_hd decode_header(const uint8_t *bytes)
{
    return (nghttp2_frame_hd){
        .length = (size_t)(bytes[0] << 16 | bytes[1] << 8 | bytes[2]),
        .type = bytes[3],
        .stream_id = (bytes[5] & 0x7f) << 24 | bytes[6] << 16 | bytes[7] << 8 | bytes[8],
    };
}

/* Takes bytes off `rest` up to the end of the next frame's header. False if they run out first. */
static bool next_header(struct h2_frames *frames, struct slice *rest, nghttp2_frame_hd *frame)
{
    const size_t skipped = MIN(frames->to_skip, rest->len);
    const struct slice piece =
        slice_upto(slice_from(*rest, skipped), sizeof frames->header - frames->header_len);
    *rest = slice_from(*rest, skipped + piece.len);
    frames->to_skip -= skipped;
    memcpy(frames->header + frames->header_len, piece.at, piece.len);
    frames->header_len += (uint8_t)piece.len;
    if (frames->header_len < sizeof frames->header)
        return false;
    *frame = decode_header(frames->header);
    frames->header_len = 0;
    frames->to_skip = frame->length;
    return true;
}

static void note_opened(struct h2_frames *frames, int32_t id)
{
    if (id - frames->last_opened > 2) {
        frames->gap_after = frames->last_opened;
        frames->gap_before = id;
    }
    frames->last_opened = id;
}

void h2_frames_note_reset(struct h2_session *session, int32_t id)
{
    session->frames.highest_reset = MAX(session->frames.highest_reset, id);
}

static bool may_be_at_fault(const struct h2_frames *frames, const nghttp2_frame_hd *frame)
{
    if (frame->type == NGHTTP2_PRIORITY)
        return frame->stream_id == 0;
    return (frame->type == NGHTTP2_HEADERS || frame->type == NGHTTP2_DATA) &&
           frame->stream_id % 2 == 1 && frame->stream_id <= frames->last_opened;
}

/* Once nghttp2 has had the frames before this one. */
static uint32_t error_in(const struct h2_session *session, const nghttp2_frame_hd *frame)
{
    const struct h2_frames *frames = &session->frames;
    const int32_t id = frame->stream_id;
    if (frame->type == NGHTTP2_PRIORITY || (id > frames->gap_after && id < frames->gap_before))
        return NGHTTP2_PROTOCOL_ERROR; /* sections 6.3 and 5.1.1 */

    /* Section 5.1. The client may not yet have heard of a reset, or of a GOAWAY. */
    const bool is_closed = nghttp2_session_get_stream_remote_close(session->nghttp2, id) < 0;
    const bool is_excused = id <= frames->highest_reset || session->phase >= H2_CLOSING;
    return is_closed && !is_excused ? NGHTTP2_STREAM_CLOSED : NGHTTP2_NO_ERROR;
}

/* Hands over all of `bytes` but the last `kept`. */
static ssize_t hand_over(struct h2_session *session, struct slice *bytes, size_t kept)
{
    const struct slice given = slice_upto(*bytes, bytes->len - MIN(kept, bytes->len));
    *bytes = slice_from(*bytes, given.len);
    return nghttp2_session_mem_recv(session->nghttp2, (const uint8_t *)given.at, given.len);
}

/* A client that is behind with its reading gains nothing from more streams. Any other must get on,
 * since its streams may need a frame that is behind the one held. */
static bool may_open_stream(struct h2_session *session)
{
    const struct connection *connection = session->connection;
    struct h2_frames *frames = &session->frames;
    if (session->stream_count < STREAM_BATCH || connection->input_has_ended ||
        !block_store_is_tight(connection->loop_context->store))
        return true;
    if (loop_now() >= frames->batch_due) {
        frames->batch_due = loop_now() + BATCH_INTERVAL;
        frames->batch_left = connection_is_behind(connection) ? 0 : STREAM_BATCH;
    }
    if (frames->batch_left == 0)
        return false;
    frames->batch_left--;
    return true;
}

/* Leaves in `bytes` what must wait. */
static ssize_t take_frames(struct h2_session *session, struct slice *bytes)
{
    struct h2_frames *frames = &session->frames;
    nghttp2_frame_hd frame;
    for (struct slice rest = *bytes; next_header(frames, &rest, &frame);) {
        const size_t from_here = rest.len + H2_FRAME_HEADER_SIZE;
        const bool opens = frame.type == NGHTTP2_HEADERS && frame.stream_id > frames->last_opened;
        if (!opens && !may_be_at_fault(frames, &frame))
            continue;
        const ssize_t result = hand_over(session, bytes, from_here);
        if (result < 0)
            return result;
        const uint32_t error_code = opens ? NGHTTP2_NO_ERROR : error_in(session, &frame);
        if (error_code) {
            bytes->len = 0;
            return nghttp2_session_terminate_session(session->nghttp2, error_code);
        }
        if (opens && bytes->len == from_here && !may_open_stream(session)) {
            frames->to_skip = 0;
            return 0;
        }
        if (opens)
            note_opened(frames, frame.stream_id);
    }
    return hand_over(session, bytes, 0);
}

ssize_t h2_frames_receive(struct h2_session *session, struct slice bytes)
{
    const ssize_t result = session->frames.held.len ? 0 : take_frames(session, &bytes);
    chain_append(&session->frames.held, bytes);
    return result;
}

ssize_t h2_frames_resume(struct h2_session *session)
{
    struct chain *held = &session->frames.held;
    while (held->len > 0) {
        struct slice bytes = chain_peek(held);
        const size_t len = bytes.len;
        const ssize_t result = take_frames(session, &bytes);
        chain_drop(held, len - bytes.len);
        if (result < 0 || bytes.len > 0)
            return result;
    }
    return 0;
}

nanos h2_frames_due(const struct h2_session *session)
{
    return session->frames.held.len ? session->frames.batch_due : NEVER;
}
