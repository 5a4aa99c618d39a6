#include "compressor.h"

#include <stdlib.h>

/* No saving in bytes is worth a longer wait for a thread. */
#define MAX_WAIT (500 * MILLISECOND)

/* A stream that has begun can't go on uncompressed, so it asks a full pool again. */
#define RETRY_INTERVAL (5 * MILLISECOND)

static void run(struct job *job, struct loop *loop)
{
    (void)loop;
    struct compressor *compressor = CONTAINER_OF(job, struct compressor, job);
    if (!compressor->encoder)
        compressor->encoder = encoder_create(compressor->coding, compressor->level,
                                             compressor->is_last ? compressor->plain.len : 0);
    encoder_write(compressor->encoder, &compressor->plain, compressor->is_last,
                  &compressor->packed);
    if (compressor->is_last) {
        encoder_destroy(compressor->encoder);
        compressor->encoder = NULL;
    }
    compressor->has_run = true;
    job_finish(job, RESULT_SERVED);
}

static void on_done(struct job *job, enum job_end end)
{
    (void)end;
    mail_post(job->client_loop, &CONTAINER_OF(job, struct compressor, job)->mail, 1);
}

static void reserve(struct compressor *compressor, int64_t bytes)
{
    block_store_count(compressor->loop_context->store, bytes - compressor->reserved);
    compressor->reserved = bytes;
}

static void destroy(struct compressor *compressor)
{
    timer_cancel(&compressor->timer);
    encoder_destroy(compressor->encoder);
    chain_clear(&compressor->plain);
    chain_clear(&compressor->packed);
    reserve(compressor, 0);
    resource_release(compressor->resource);
    loop_context_release(compressor->loop_context);
    free(compressor);
}

static bool offer(struct compressor *compressor)
{
    compressor->job.submitted_at = loop_now();
    return pool_submit(compressor->pool, &compressor->job) == ADMIT_ACCEPTED;
}

static void insist(struct compressor *compressor)
{
    if (!offer(compressor))
        timer_set(&compressor->timer, loop_now() + RETRY_INTERVAL);
}

/* A job that is running finishes all the same. */
static void on_timer(struct timer *timer)
{
    struct compressor *compressor = CONTAINER_OF(timer, struct compressor, timer);
    if (!compressor->has_begun)
        pool_cancel(&compressor->job, RESULT_UNKNOWN, 0);
    else if (compressor->then)
        insist(compressor);
    else
        destroy(compressor);
}

static void on_back(struct mail *mail, unsigned bits)
{
    (void)bits;
    struct compressor *compressor = CONTAINER_OF(mail, struct compressor, mail);
    timer_cancel(&compressor->timer);
    if (!compressor->then) {
        destroy(compressor);
    } else if (compressor->has_begun && !compressor->has_run) {
        timer_set(&compressor->timer, loop_now() + RETRY_INTERVAL); /* it lost its place */
    } else {
        compressor->is_out = false;
        if (compressor->is_last)
            reserve(compressor, 0);
        compressor->then(compressor->owner);
    }
}

struct compressor *compressor_create(const struct exchange *exchange, const struct live_pool *pool,
                                     enum coding coding, void (*then)(void *owner), void *owner)
{
    static const struct job_ops ops = {.start = run, .done = on_done};
    const struct request_context *context = context_of(exchange);
    struct loop_context *loop_context = loop_context_retain(exchange->loop_context);
    struct compressor *compressor = xmalloc(sizeof *compressor);
    *compressor = (struct compressor){
        .plain.store = loop_context->store,
        .packed.store = loop_context->store,
        .job = {.ops = &ops,
                .client_loop = loop_context->loop,
                .deadline = NEVER,
                .priority = context->route->settings->priority},
        .mail = {.name = "taking compressed bytes", .deliver = on_back},
        .loop_context = loop_context,
        .pool = pool->pool,
        .resource = resource_retain(pool->resource),
        .coding = coding,
        .level = context->generation->config->compression.level,
        .then = then,
        .owner = owner,
    };
    timer_init(&compressor->timer, loop_context->loop, "waiting to compress", on_timer);
    return compressor;
}

bool compressor_submit(struct compressor *compressor, bool is_last)
{
    compressor->is_last = is_last;
    compressor->has_run = false;
    if (compressor->has_begun) {
        insist(compressor);
    } else if (!offer(compressor)) {
        return false;
    } else if (is_last) {
        timer_set(&compressor->timer, loop_now() + MAX_WAIT);
    } else {
        compressor->has_begun = true;
        reserve(compressor, (int64_t)coding_memory(compressor->coding));
    }
    compressor->is_out = true;
    return true;
}

void compressor_release(struct compressor *compressor)
{
    if (!compressor)
        return;
    compressor->then = NULL;
    if (compressor->is_out)
        pool_cancel(&compressor->job, RESULT_UNKNOWN, 0);
    else
        destroy(compressor);
}
