/* linkd's own HTTP/2 client. nghttp2 does the framing, and each of its streams is an attempt.
 *
 * http2_client.c runs the sessions and shares them out, and http2_attempt.c carries one request and
 * its response. All of it belongs to one loop. nghttp2's callbacks only take note: an attempt ends
 * at the end of its session's turn, when nothing is left on the stack that it could upset. */
#pragma once

#include "connection.h"

#include "linkd/http/http2.h"

struct client_session {
    struct upstream_connection connection;
    nghttp2_session *nghttp2;
    struct list streams;
    struct list changed; /* the streams that need another look */
    size_t stream_count;
    struct link in_shared;
    struct mail turn;
    nanos silent_since; /* when the first stream joined since the server last spoke, or NEVER */
    uint32_t stream_limit;
    bool has_settings; /* the server's first SETTINGS are in, and no request goes before them */
    bool is_retired;   /* it takes no more streams */
    const char *fault; /* how the server broke the protocol */
};

/* It lives in its attempt's arena. */
struct client_stream {
    struct attempt *attempt;
    struct client_session *session; /* NULL once it has left */
    struct link in_streams, in_changed;
    int32_t id;   /* 0 until it is submitted, and again once nghttp2 has closed it */
    bool is_over; /* the response is whole, or the attempt has failed */

    struct chain upload;
    enum flow flow; /* of what follows `upload` */
    bool upload_is_deferred;

    struct response response;
    bool has_head, is_long;
    size_t head_bytes; /* in all heads so far, and then in the trailers */
    struct chain download;
};

static inline void stream_mark_changed(struct client_stream *stream)
{
    if (!link_is_listed(&stream->in_changed))
        list_append(&stream->session->changed, &stream->in_changed);
}

/* http2_attempt.c */

void stream_set_callbacks(nghttp2_session_callbacks *callbacks);

/* The server has sent a frame that belongs to a stream. */
void stream_take_frame(struct client_session *session, const nghttp2_frame *frame);

/* Submits the request if it has yet to be, and moves what can move in each direction. */
void stream_advance(struct client_stream *stream);

/* These do nothing to a stream that is over. */
void stream_fail(struct client_stream *stream, enum reason failure, const char *why);
void stream_decline(struct client_stream *stream, const char *why);

/* Resets it if it is still open, and frees what it holds. */
void stream_close(struct client_stream *stream);
