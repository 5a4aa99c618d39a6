/* HTTP/2 on one connection. nghttp2 does the framing, and each of its streams is an exchange.
 *
 * http2_session.c runs the connection, http2_request.c takes in what a stream's client sends, and
 * http2_response.c sends its response. All of it belongs to the connection's loop. */
#pragma once

#include "connection.h"

#include "linkd/http/http2.h"

enum h2_phase {
    H2_PREFACE, /* until the client's first frame */
    H2_OPEN,
    H2_PROBING,  /* a drain found the connection idle, and sent a PING */
    H2_PROBED,   /* the client has answered that, or sent a request */
    H2_DRAINING, /* the client has been told to start no more streams */
    H2_CLOSING,  /* and any that it starts are refused */
    H2_FINAL,    /* what can be sent at once is all that will be */
};

#define H2_FRAME_HEADER_SIZE 9

/* Where the client's frames begin, and what is known of the streams that nghttp2 has forgotten. */
struct h2_frames {
    size_t to_skip; /* before the next frame's header */
    uint8_t header[H2_FRAME_HEADER_SIZE];
    uint8_t header_len;
    int32_t last_opened;
    int32_t gap_after, gap_before; /* the latest ids that the client skipped lie between these */
    int32_t highest_reset;         /* by linkd: up to here, frames may have crossed a reset */

    /* While memory is short. */
    struct chain held; /* input, from the HEADERS of a stream that must wait */
    nanos batch_due;   /* when more may open */
    unsigned batch_left;
};

struct h2_session {
    struct connection *connection;
    nghttp2_session *nghttp2;
    struct list streams;
    size_t stream_count;
    struct list changed; /* the streams that need another look */
    struct list lingering;
    struct h2_frames frames;
    enum h2_phase phase;
    uint32_t error_code; /* for the last GOAWAY */
    nanos idle_since;
    struct pace window_pace; /* waiting for the client to open the connection's window */
    bool must_linger;        /* the client may still be reading, and so sending window updates */

    /* What a client can make linkd do for nothing. */
    size_t block_bytes, block_frames; /* of the header block being read */
    nanos resets_paid_at;
};

enum h2_input { H2_IN_HEAD, H2_IN_BODY, H2_INPUT_OVER };
enum h2_output { H2_AWAITING_HEAD, H2_SENDING, H2_AWAITING_BODY, H2_SENT };

/* It lives in its exchange's arena. */
struct h2_stream {
    struct h2_session *session;
    struct exchange *exchange;
    int32_t id;
    struct link in_streams, in_changed;

    enum h2_input input;
    enum reason refusal; /* of the request */
    struct chain cookie; /* the pieces so far, joined */
    bool has_cookie;
    size_t overdraft; /* bytes of the body that came since the exchange last wanted any */
    struct pace input_pace;

    enum h2_output output;
    struct chain body;
    enum flow flow; /* of what follows `body` */
    struct pace output_pace;
};

static inline struct h2_stream *h2_find_stream(const struct h2_session *session, int32_t id)
{
    return nghttp2_session_get_stream_user_data(session->nghttp2, id);
}

/* http2_session.c */

/* Too many streams that come to nothing close the session. Each response makes up for one. */
void h2_count_reset(struct h2_session *session);
void h2_count_response(struct h2_session *session);

void h2_goaway_sent(struct h2_session *session);
void h2_frame_received(struct h2_session *session, const nghttp2_frame *frame);

/* http2_frames.c */

/* These hand input to nghttp2, as far as there is memory for its streams, and return its error if
 * it has one. */
ssize_t h2_frames_receive(struct h2_session *session, struct slice bytes);
ssize_t h2_frames_resume(struct h2_session *session);

/* When input that is held should be tried again, if nothing happens sooner. */
nanos h2_frames_due(const struct h2_session *session);

void h2_frames_note_reset(struct h2_session *session, int32_t id);

/* http2_stream.c */
void h2_stream_open(struct h2_session *session, int32_t id);
void h2_stream_mark_changed(struct h2_stream *stream);

/* Takes no more of the request, and answers with `reason`, or cuts the response short. */
void h2_stream_fail(struct h2_stream *stream, enum reason reason);

/* These release the exchange, and so free the stream. */
void h2_stream_release(struct h2_stream *stream, enum reason reason);
void h2_stream_reset(struct h2_stream *stream, uint32_t error_code, enum reason reason);

void h2_stream_set_callbacks(nghttp2_session_callbacks *callbacks);

/* http2_lingering.c */
void h2_lingering_add(struct h2_session *session, int32_t id, uint16_t status);
void h2_lingering_heard(struct h2_session *session, int32_t id);
void h2_lingering_closed(struct h2_session *session, int32_t id);
nanos h2_lingering_due(const struct h2_session *session);

/* Resets those that are due by `now`. */
void h2_lingering_stop(struct h2_session *session, nanos now);

/* http2_request.c */
void h2_request_set_callbacks(nghttp2_session_callbacks *callbacks);

/* Lets the client send more of the body, if the exchange has room for it. */
void h2_request_advance(struct h2_stream *stream);
void h2_open_connection_window(struct h2_session *session);

/* http2_response.c */
void h2_response_set_callbacks(nghttp2_session_callbacks *callbacks);

/* Hands nghttp2 whatever the exchange has for the client. */
void h2_response_advance(struct h2_stream *stream);

/* Whether to go on framing: the output has room, or this is the last chance. */
bool h2_may_send(const struct h2_session *session);
