/* A bounded pipe of unframed body bytes, from one thread to another.
 *
 * Neither end ever blocks. An end that cannot go on is remembered as waiting, and the call that
 * lets it go on sets `*wake`, for its caller to pass on as mail. */
#pragma once

#include "linkd/base/chain.h"

#include <pthread.h>

struct pipe {
    pthread_mutex_t lock; /* guards all below */
    struct chain bytes;
    size_t last_taken; /* which the reader may still hold, so it counts towards the bound */
    enum flow flow;
    bool reader_waits, writer_waits;
};

void pipe_init(struct pipe *pipe, struct block_store *store);
void pipe_destroy(struct pipe *pipe);

/* The writer asks before it takes on more bytes, and waits if the answer is 0. */
size_t pipe_room(struct pipe *pipe);

/* Takes all the bytes, room or not, so a pipe can hold one write more than its bound. */
void pipe_write(struct pipe *pipe, struct chain *bytes, bool *wake);
void pipe_close(struct pipe *pipe, enum flow how, bool *wake);

/* For a reader that is leaving: drops what it holds, and wakes nobody. */
void pipe_discard(struct pipe *pipe);

/* Moves all that it holds to `out`. If it is still open, the reader now waits. It must come back
 * once it has passed those bytes on, since they count towards the bound until then. */
enum flow pipe_take(struct pipe *pipe, struct chain *out, bool *wake);
