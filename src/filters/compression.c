/* Compresses a whole response, on a pool of its own. While the stage is out, its worker has both
 * of its chains to itself. */
#include "entity_tags.h"
#include "filter.h"
#include "negotiation.h"
#include "proxy.h"

#include "linkd/config/config.h"

#define ZLIB_CONST
#include <zlib.h>

enum { GZIP_WINDOW = MAX_WBITS + 16, MEMORY_LEVEL = 8 };

/* No saving in bytes is worth a longer wait for a thread. */
#define MAX_WAIT (500 * MILLISECOND)

struct compression {
    struct job_stage work;
    struct timer patience;
    struct whole_response *held;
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
    struct compression *compression = CONTAINER_OF(job, struct compression, work.job);
    gzip(&compression->held->body, compression->level, &compression->packed);
    job_finish(job, RESULT_SERVED);
}

static const struct job_ops compression_ops = {.start = run_job, .done = job_stage_done};

/* A job that is running finishes all the same. */
static void stop_waiting(struct timer *timer)
{
    struct compression *compression = CONTAINER_OF(timer, struct compression, patience);
    pool_cancel(&compression->work.job, RESULT_UNKNOWN, 0);
}

/* A stage that was refused or withdrawn has packed nothing. */
static void keep_the_shorter(struct stage *stage)
{
    struct compression *compression = CONTAINER_OF(stage, struct compression, work.stage);
    struct whole_response *held = compression->held;
    timer_cancel(&compression->patience);
    if (compression->packed.len && compression->packed.len < held->body.len) {
        struct headers *headers = &held->head.headers;
        headers_add(headers, &stage->exchange->arena, HEADER_CONTENT_ENCODING, SLICE("gzip"));
        headers_remove(headers, HEADER_ACCEPT_RANGES); /* they count the upstream's bytes */
        entity_tags_mark(headers, &stage->exchange->arena);
        chain_clear(&held->body);
        chain_move(&held->body, &compression->packed);
    }
    chain_clear(&compression->packed);
    pipeline_resume(stage->exchange);
}

static void dispose(struct stage *stage)
{
    struct compression *compression = CONTAINER_OF(stage, struct compression, work.stage);
    timer_cancel(&compression->patience);
    chain_clear(&compression->packed);
}

static bool compresses(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return route->compress;
}

/* Its state is the pool, which all routes share. */
static void *find_pool(struct generation *generation, const struct route_settings *route,
                       struct error *error)
{
    (void)route, (void)error;
    const struct compression_settings *settings = &generation->config->compression;
    return generation_add_pool(generation, COMPRESSION_POOL, settings->threads, settings->queue);
}

static void negotiate(const struct exchange *exchange, struct filter_state state,
                      struct outgoing *head)
{
    (void)state;
    head->wants_body = head->origin == FROM_UPSTREAM &&
                       negotiate_gzip(&exchange->request, head->response, head->arena) &&
                       !block_store_is_spent(exchange->home->store);
}

static enum filter_result compress_body(struct exchange *exchange, struct filter_state state,
                                        struct whole_response *response)
{
    struct compression *compression = ARENA_NEW(&exchange->arena, struct compression);
    compression->work.job.ops = &compression_ops;
    compression->work.stage.dispose = dispose;
    compression->held = response;
    compression->level = (int)context_of(exchange)->generation->config->compression.level;
    compression->packed.store = exchange->home->store;
    timer_init(&compression->patience, exchange->home->loop, "giving up on gzip", stop_waiting);
    timer_set(&compression->patience, loop_now() + MAX_WAIT);

    exchange_set_deadline(exchange, NEVER); /* the upstream has answered in time */
    proxy_submit_job(exchange, &compression->work, state.route, keep_the_shorter);
    return FILTER_STOP;
}

const struct filter compression_filter = {
    .applies = compresses,
    .compile = find_pool,
    .on_head = negotiate,
    .on_body = compress_body,
};
