/* Uploads that outlast their answers. What still comes is dropped.
 *
 * The protocol allows a reset as soon as the answer is out, but curl 7.88 then loses a refusal,
 * and never returns from a success. So a refusal gets a moment to be read, and after a success the
 * client may finish. Each of these is still an open stream, which bounds their number. */
#include "http2.h"

#include <stdlib.h>

#define AFTER_REFUSAL (500 * MILLISECOND)
#define AFTER_SUCCESS (30 * SECOND)

struct leftover {
    struct link link;
    int32_t id;
    nanos due;
};

void h2_leftover_add(struct h2_session *session, int32_t id, uint16_t status)
{
    const bool may_finish = status < 300;
    struct leftover *leftover = xmalloc(sizeof *leftover);
    *leftover = (struct leftover){
        .id = id,
        .due = loop_now() + (may_finish ? AFTER_SUCCESS : AFTER_REFUSAL),
    };
    list_append(&session->leftovers, &leftover->link);
    session->must_linger = true;
    if (may_finish)
        nghttp2_submit_window_update(session->framer, NGHTTP2_FLAG_NONE, id,
                                     NGHTTP2_MAX_WINDOW_SIZE / 2);
}

static void forget(struct leftover *leftover)
{
    link_remove(&leftover->link);
    free(leftover);
}

void h2_leftover_closed(struct h2_session *session, int32_t id)
{
    LIST_FOR_EACH (link, &session->leftovers) {
        struct leftover *leftover = CONTAINER_OF(link, struct leftover, link);
        if (leftover->id == id) {
            forget(leftover);
            break;
        }
    }
}

nanos h2_leftovers_due(const struct h2_session *session)
{
    nanos due = NEVER;
    LIST_FOR_EACH (link, &session->leftovers)
        due = MIN(due, CONTAINER_OF(link, struct leftover, link)->due);
    return due;
}

void h2_leftovers_stop(struct h2_session *session, nanos now)
{
    LIST_FOR_EACH (link, &session->leftovers) {
        struct leftover *leftover = CONTAINER_OF(link, struct leftover, link);
        if (now < leftover->due)
            continue;
        nghttp2_submit_rst_stream(session->framer, NGHTTP2_FLAG_NONE, leftover->id,
                                  NGHTTP2_NO_ERROR);
        forget(leftover);
    }
}
