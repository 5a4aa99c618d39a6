/* Uploads that outlast their responses. What still comes is dropped.
 *
 * The protocol allows a reset as soon as the response is out, but curl 7.88 then loses a refusal,
 * and never returns from a success. Java 17 reads no response until it has sent all, and hangs if
 * it is reset first. So a client may finish, as over HTTP/1, and one that a refusal has silenced is
 * reset a moment later. Each of these is still an open stream, which bounds their number. */
#include "http2.h"

#include <stdlib.h>

#define MOMENT (500 * MILLISECOND)

struct lingering_stream {
    struct link link;
    int32_t id;
    nanos quiet; /* the longest silence */
    nanos due, limit;
};

void h2_lingering_add(struct h2_session *session, int32_t id, uint16_t status)
{
    /* A browser too sends all before it reads, so a body that is too large is cut short. */
    const nanos limit = status == 413 ? MOMENT : LINGER_LIMIT;
    const nanos quiet = status < 300 ? LINGER_LIMIT : MOMENT, now = loop_now();
    struct lingering_stream *stream = xmalloc(sizeof *stream);
    *stream = (struct lingering_stream){
        .id = id, .quiet = quiet, .due = now + quiet, .limit = now + limit};
    list_append(&session->lingering, &stream->link);
    session->must_linger = true;
    nghttp2_submit_window_update(session->nghttp2, NGHTTP2_FLAG_NONE, id,
                                 NGHTTP2_MAX_WINDOW_SIZE / 2);
}

static struct lingering_stream *find(const struct h2_session *session, int32_t id)
{
    LIST_FOR_EACH (link, &session->lingering) {
        struct lingering_stream *stream = CONTAINER_OF(link, struct lingering_stream, link);
        if (stream->id == id)
            return stream;
    }
    return NULL;
}

void h2_lingering_heard(struct h2_session *session, int32_t id)
{
    struct lingering_stream *stream = find(session, id);
    if (stream)
        stream->due = MIN(loop_now() + stream->quiet, stream->limit);
}

static void forget(struct lingering_stream *stream)
{
    link_remove(&stream->link);
    free(stream);
}

void h2_lingering_closed(struct h2_session *session, int32_t id)
{
    struct lingering_stream *stream = find(session, id);
    if (stream)
        forget(stream);
}

nanos h2_lingering_due(const struct h2_session *session)
{
    nanos due = NEVER;
    LIST_FOR_EACH (link, &session->lingering)
        due = MIN(due, CONTAINER_OF(link, struct lingering_stream, link)->due);
    return due;
}

void h2_lingering_stop(struct h2_session *session, nanos now)
{
    LIST_FOR_EACH (link, &session->lingering) {
        struct lingering_stream *stream = CONTAINER_OF(link, struct lingering_stream, link);
        if (now < stream->due)
            continue;
        nghttp2_submit_rst_stream(session->nghttp2, NGHTTP2_FLAG_NONE, stream->id,
                                  NGHTTP2_NO_ERROR);
        forget(stream);
    }
}
