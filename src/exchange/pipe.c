#include "linkd/exchange/pipe.h"

void pipe_init(struct pipe *pipe, struct block_store *store)
{
    *pipe = (struct pipe){.lock = PTHREAD_MUTEX_INITIALIZER, .bytes = {.store = store}};
}

void pipe_destroy(struct pipe *pipe)
{
    chain_clear(&pipe->bytes);
    pthread_mutex_destroy(&pipe->lock);
}

/* Less than a small block is not worth a read. */
static size_t room_in(const struct pipe *pipe)
{
    const size_t share = block_store_share(pipe->bytes.store);
    const size_t held = pipe->bytes.len + pipe->last_taken;
    return held + BLOCK_SMALL <= share ? share - held : 0;
}

size_t pipe_room(struct pipe *pipe)
{
    pthread_mutex_lock(&pipe->lock);
    const size_t room = room_in(pipe);
    pipe->writer_waits = room == 0;
    pthread_mutex_unlock(&pipe->lock);
    return room;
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
    *wake = pipe->writer_waits && room_in(pipe) > 0;
    pipe->writer_waits &= !*wake;
    pthread_mutex_unlock(&pipe->lock);
    return flow;
}
