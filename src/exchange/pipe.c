#include "linkd/exchange/pipe.h"

/* Pausing a writer and waking it again costs about as much as moving 100 KiB, so a pipe is deep
 * while memory is plentiful. */
#define DEEP MIB
#define SHALLOW (64 * KIB)

void pipe_init(struct pipe *pipe, struct block_store *store)
{
    *pipe = (struct pipe){.lock = PTHREAD_MUTEX_INITIALIZER, .bytes = {.store = store}};
}

void pipe_destroy(struct pipe *pipe)
{
    chain_clear(&pipe->bytes);
    pthread_mutex_destroy(&pipe->lock);
}

/* Streams give way first when memory runs short: they only get slower. It must be well before the
 * budget is spent, since a slow reader keeps what it has, and would then be cut off. */
static size_t bound_of(const struct pipe *pipe)
{
    if (block_store_is_tight(pipe->bytes.store))
        return 1;
    return pipe->last_taken > DEEP - SHALLOW ? SHALLOW : DEEP - pipe->last_taken;
}

bool pipe_has_room(struct pipe *pipe)
{
    pthread_mutex_lock(&pipe->lock);
    const bool has_room = pipe->bytes.len < bound_of(pipe);
    pipe->writer_waits = !has_room;
    pthread_mutex_unlock(&pipe->lock);
    return has_room;
}

void pipe_write(struct pipe *pipe, struct chain *bytes, bool *wake)
{
    pthread_mutex_lock(&pipe->lock);
    chain_move(&pipe->bytes, bytes);
    *wake = pipe->reader_waits;
    pipe->reader_waits = false;
    pthread_mutex_unlock(&pipe->lock);
}

void pipe_close(struct pipe *pipe, enum flow how, bool *wake)
{
    pthread_mutex_lock(&pipe->lock);
    pipe->flow = how;
    *wake = pipe->reader_waits;
    pipe->reader_waits = false;
    pthread_mutex_unlock(&pipe->lock);
}

void pipe_discard(struct pipe *pipe)
{
    pthread_mutex_lock(&pipe->lock);
    chain_clear(&pipe->bytes);
    pthread_mutex_unlock(&pipe->lock);
}

enum flow pipe_take(struct pipe *pipe, struct chain *out, bool *wake)
{
    pthread_mutex_lock(&pipe->lock);
    const enum flow flow = pipe->flow;
    pipe->last_taken = pipe->bytes.len;
    chain_move(out, &pipe->bytes);
    pipe->reader_waits = flow == FLOW_OPEN;
    *wake = pipe->writer_waits;
    pipe->writer_waits = false;
    pthread_mutex_unlock(&pipe->lock);
    return flow;
}
