/* Uploads that outlast their responses. What still comes is dropped.
 *
 * The protocol allows a reset as soon as the response is out, but curl 7.88 then loses a refusal,
 * and never returns from a success. So a refusal gets a moment to be read, and after a success the
 * client may finish. Each of these is still an open stream, which bounds their number. */
#include "http2.h"

#include <stdlib.h>

#define AFTER_REFUSAL (500 * MILLISECOND)
#define AFTER_SUCCESS (30 * SECOND)

struct lingering_stream {
    struct link link;
    int32_t id;
    nanos due;
};

void h2_lingering_add(struct h2_session *session, int32_t id, uint16_t status)
{
    const bool may_finish = status < 300;
    struct lingering_stream *stream = xmalloc(sizeof *stream);
    *stream = (struct lingering_stream){
        .id = id,
        .due = loop_now() + (may_finish ? AFTER_SUCCESS : AFTER_REFUSAL),
    };
    list_append(&session->lingering, &stream->link);
    session->must_linger = true;
    if (may_finish)
        nghttp2_submit_window_update(session->nghttp2, NGHTTP2_FLAG_NONE, id,
                                     NGHTTP2_MAX_WINDOW_SIZE / 2);
}

static void forget(struct lingering_stream *stream)
{
    link_remove(&stream->link);
    free(stream);
}

void h2_lingering_closed(struct h2_session *session, int32_t id)
{
    LIST_FOR_EACH (link, &session->lingering) {
        struct lingering_stream *stream = CONTAINER_OF(link, struct lingering_stream, link);
        if (stream->id == id) {
            forget(stream);
            break;
        }
    }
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
