/* A call's request body, or the client's side of its tunnel, as libcurl reads it. It lasts through
 * all of the call's attempts.
 *
 * The framing is done here, and libcurl is told of no length. So an upload can be stopped at any
 * point without libcurl either failing the response or adding a last chunk. */
#pragma once

#include "linkd/exchange/relay.h"

enum upload_kind {
    UPLOAD_NONE,
    UPLOAD_WHOLE, /* the exchange holds it */
    UPLOAD_SIZED,
    UPLOAD_CHUNKED,
    UPLOAD_TUNNEL,
};

struct upload {
    struct relay *relay;
    enum upload_kind kind;
    uint64_t length; /* if it is whole or sized */

    bool keeps_copy; /* of what it takes from the relay, to send again */
    struct chain copy;
    uint64_t taken; /* from the relay */

    /* Of the current attempt. */
    uint64_t given;
    struct chain rest; /* a view of a whole body, from the block with its next byte */
    size_t rest_offset;
    bool is_held;    /* a tunnel carries nothing before its 101 */
    bool is_paused;  /* libcurl must be resumed before it reads again */
    bool is_stopped; /* libcurl is told that there is no more, whether or not there is */
    bool has_ended;  /* it has given all that there is */
};

void upload_init(struct upload *upload, struct relay *relay, struct slice method);

/* Before each attempt. */
void upload_rewind(struct upload *upload);

/* Whether another attempt could send it from its start: now, and however far it gets. */
bool upload_can_rewind(const struct upload *upload);
bool upload_stays_whole(const struct upload *upload);

/* Frees the copy, once an answer has come and another attempt is unlikely. */
void upload_forget(struct upload *upload);

/* Whether it lies in one piece, which libcurl can send with the head and need not read. */
bool upload_in_one_piece(const struct upload *upload, struct slice *piece);

/* Returns what libcurl's read callback does. */
size_t upload_read(struct upload *upload, char *to, size_t most);

/* Whether libcurl has been given the whole of a body. */
bool upload_is_complete(const struct upload *upload);
