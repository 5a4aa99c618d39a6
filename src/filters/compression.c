/* While the stage is out, its worker has both of its chains to itself. */
#include "compression.h"

#include "linkd/filters/proxy.h"

#define ZLIB_CONST
#include <zlib.h>

enum { GZIP_WINDOW = MAX_WBITS + 16, MEMORY_LEVEL = 8 };

/* No saving in bytes is worth a longer wait for a thread. */
#define MAX_WAIT (500 * MILLISECOND)

struct compression {
    struct stage stage;
    struct timer patience;
    struct answer *held;
    int level;
    struct chain packed; /* empty unless it is whole */
};

/* Returns zlib's last status. */
static int deflate_run(z_stream *stream, struct slice run, int flush, struct chain *out)
{
    unsigned char buffer[16 * KIB];
    stream->next_in = (const unsigned char *)run.at;
    stream->avail_in = (unsigned)run.len;
    int status;
    do {
        stream->next_out = buffer;
        stream->avail_out = sizeof buffer;
        status = deflate(stream, flush);
        chain_append(out, (struct slice){(const char *)buffer, sizeof buffer - stream->avail_out});
    } while (status == Z_OK && stream->avail_out == 0);
    return status;
}

static void gzip(const struct chain *plain, int level, struct chain *out)
{
    z_stream stream = {0};
    if (deflateInit2(&stream, level, Z_DEFLATED, GZIP_WINDOW, MEMORY_LEVEL, Z_DEFAULT_STRATEGY) !=
        Z_OK)
        return;
    for (const struct block *block = plain->first; block; block = block->next) {
        const struct slice run = {block->data + block->start, block->end - block->start};
        deflate_run(&stream, run, Z_NO_FLUSH, out);
    }
    if (deflate_run(&stream, SLICE(""), Z_FINISH, out) != Z_STREAM_END)
        chain_clear(out);
    deflateEnd(&stream);
}

static void run_job(struct job *job, struct loop *loop)
{
    (void)loop;
    struct compression *compression = CONTAINER_OF(job, struct compression, stage.job);
    gzip(&compression->held->bytes, compression->level, &compression->packed);
    job_finish(job, RESULT_SERVED);
}

static const struct job_ops compression_ops = {.start = run_job, .done = stage_done};

/* A job that is running finishes all the same. */
static void stop_waiting(struct timer *timer)
{
    struct compression *compression = CONTAINER_OF(timer, struct compression, patience);
    pool_cancel(&compression->stage.job, RESULT_UNKNOWN, 0);
}

/* A stage that was refused or withdrawn has packed nothing. */
static void send_the_shorter(struct stage *stage)
{
    struct compression *compression = CONTAINER_OF(stage, struct compression, stage);
    struct answer *held = compression->held;
    struct chain *body = &held->bytes;
    timer_cancel(&compression->patience);
    if (compression->packed.len && compression->packed.len < body->len) {
        mark_as_gzip(&held->head, &stage->exchange->arena);
        body = &compression->packed;
    }
    exchange_respond(stage->exchange, &held->head, body);
    chain_clear(&held->bytes);
    chain_clear(&compression->packed);
}

static void dispose(struct stage *stage)
{
    struct compression *compression = CONTAINER_OF(stage, struct compression, stage);
    timer_cancel(&compression->patience);
    chain_clear(&compression->packed);
}

bool compression_wants(const struct exchange *exchange, struct response *response,
                       struct arena *arena)
{
    return negotiate_gzip(&exchange->request, response, arena) &&
           !block_store_is_spent(exchange->home->store);
}

void compression_respond(struct exchange *exchange, struct answer *held)
{
    const struct generation *generation = context_of(exchange)->generation;
    struct compression *compression = ARENA_NEW(&exchange->arena, struct compression);
    compression->stage.job.ops = &compression_ops;
    compression->stage.dispose = dispose;
    compression->held = held;
    compression->level = (int)generation->config->compression.level;
    compression->packed.store = exchange->home->store;
    timer_init(&compression->patience, exchange->home->loop, "giving up on gzip", stop_waiting);
    timer_set(&compression->patience, clock_now() + MAX_WAIT);

    exchange_set_deadline(exchange, NEVER); /* the upstream has answered in time */
    proxy_submit(exchange, &compression->stage, generation->compression, send_the_shorter);
}
