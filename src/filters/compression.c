/* Compresses a body in one of three ways: whole, as it streams, or once for all in the cache.
 * Whenever that can't begin promptly, the response goes out as it is. */
#include "compressor.h"
#include "entity_tags.h"
#include "negotiation.h"
#include "stored_body.h"

#include "linkd/config/config.h"

#include <stdlib.h>

_Static_assert((int)CODINGS <= (int)BODY_ENCODINGS, "a stored body has a copy for each coding");

/* Streams' encoders may take this many eighths of `buffer_memory`. */
#define STREAMS_SHARE 2

struct compression {
    struct attachment attachment;
    struct exchange *exchange;
    const struct live_pool *pool;
    enum coding coding;
    struct held_response *held; /* until it is sent */
    struct compressor *compressor;
    struct cache_body *encoded;

    struct body_stream stream, *source;
    enum flow source_flow;
};

static void mark_head(const struct compression *compression, int64_t length)
{
    struct response *head = &compression->held->head;
    struct arena *arena = &compression->exchange->arena;
    headers_add(&head->headers, arena, HEADER_CONTENT_ENCODING, coding_name(compression->coding));
    headers_remove(&head->headers, HEADER_ACCEPT_RANGES); /* they count the upstream's bytes */
    entity_tags_mark(&head->headers, compression->coding, arena);
    head->body_length = length;
}

static enum filter_result pause_for_pool(struct exchange *exchange)
{
    exchange_set_deadline(exchange, NEVER); /* the upstream has answered in time */
    return FILTER_STOP;
}

/* Whole */

static void keep_the_shorter(void *owner)
{
    const struct compression *compression = owner;
    struct compressor *compressor = compression->compressor;
    if (exchange_is_decided(compression->exchange))
        return;
    const bool is_shorter = compressor->has_run && compressor->packed.len < compressor->plain.len;
    if (is_shorter)
        mark_head(compression, (int64_t)compressor->packed.len);
    chain_move(&compression->held->body, is_shorter ? &compressor->packed : &compressor->plain);
    chain_clear(is_shorter ? &compressor->plain : &compressor->packed);
    pipeline_resume(compression->exchange);
    exchange_advance(compression->exchange);
}

static enum filter_result compress_whole(struct compression *compression)
{
    struct compressor *compressor = compression->compressor =
        compressor_create(compression->exchange, compression->pool, compression->coding,
                          keep_the_shorter, compression);
    chain_move(&compressor->plain, &compression->held->body);
    if (compressor_submit(compressor, true))
        return pause_for_pool(compression->exchange);
    chain_move(&compression->held->body, &compressor->plain);
    return FILTER_PASS;
}

/* Streams. Each piece is all that has come since the last, and is flushed. So pieces are large
 * while the upstream is quicker than the encoder, and nothing is held back when it pauses. */

static enum flow pull_packed(struct body_stream *stream, struct chain *out)
{
    struct compression *compression = CONTAINER_OF(stream, struct compression, stream);
    struct compressor *compressor = compression->compressor;
    if (compressor->is_out)
        return FLOW_OPEN;
    chain_move(out, &compressor->packed);
    if (compression->source_flow == FLOW_OPEN) {
        compression->source_flow =
            compression->source->pull(compression->source, &compressor->plain);
        if (compressor->plain.len || compression->source_flow == FLOW_ENDED)
            compressor_submit(compressor, compression->source_flow == FLOW_ENDED);
    }
    return compressor->is_out ? FLOW_OPEN : compression->source_flow;
}

static void on_piece_packed(void *owner)
{
    const struct compression *compression = owner;
    chain_clear(&compression->compressor->plain);
    exchange_advance(compression->exchange);
}

/* The first piece is empty, so the body is untouched if the pool refuses. */
static void compress_stream(struct compression *compression)
{
    struct held_response *held = compression->held;
    if (block_store_has_used(compression->exchange->loop_context->store, STREAMS_SHARE))
        return;
    compression->compressor = compressor_create(compression->exchange, compression->pool,
                                                compression->coding, on_piece_packed, compression);
    if (!compressor_submit(compression->compressor, false))
        return;
    mark_head(compression, BODY_UNSIZED);
    compression->source = held->stream;
    compression->stream.pull = pull_packed;
    held->stream = &compression->stream;
}

/* Stored bodies. The first request that wants a coding has that copy made, for whoever waits by
 * then. */

struct encoding_job {
    struct compressor *compressor;
    struct cache_body *encoded;
    struct resource *cache;
};

static void finish_encoding(void *owner)
{
    struct encoding_job *job = owner;
    const bool is_kept =
        job->compressor->has_run && cache_body_append(job->encoded, &job->compressor->packed);
    cache_body_finish(job->encoded, is_kept ? REASON_NONE : REASON_QUEUE_FULL);
    cache_body_release(job->encoded);
    resource_release(job->cache);
    compressor_release(job->compressor);
    free(job);
}

static void start_encoding(const struct compression *compression)
{
    const struct exchange *exchange = compression->exchange;
    const struct cache_body *stored = compression->held->stored;
    struct encoding_job *job = xmalloc(sizeof *job);
    *job = (struct encoding_job){
        compressor_create(exchange, compression->pool, compression->coding, finish_encoding, job),
        cache_body_retain(compression->encoded),
        resource_retain(context_of(exchange)->generation->cache_resource),
    };
    cache_body_share(stored, 0, (uint64_t)cache_body_length(stored), &job->compressor->plain);
    if (!compressor_submit(job->compressor, true))
        finish_encoding(job);
}

static void use_encoded(const struct compression *compression)
{
    struct held_response *held = compression->held;
    const int64_t length = cache_body_is_whole(compression->encoded)
                               ? cache_body_length(compression->encoded)
                               : INT64_MAX;
    if (length >= cache_body_length(held->stored))
        return;
    stored_body_use(compression->exchange, held, compression->encoded,
                    (struct byte_range){0, (uint64_t)length});
    mark_head(compression, length);
    held->stored = NULL;
}

static void on_encoded(struct exchange *exchange, void *state)
{
    use_encoded(state);
    pipeline_resume(exchange);
}

static enum filter_result compress_stored(struct compression *compression)
{
    bool is_new;
    compression->encoded =
        cache_body_encoded(compression->held->stored, compression->coding, &is_new);
    if (is_new)
        start_encoding(compression);
    if (compression->held->is_urgent || cache_body_is_whole(compression->encoded)) {
        use_encoded(compression);
        return FILTER_PASS;
    }
    pause_for_pool(compression->exchange);
    stored_body_await(compression->exchange, compression->encoded, on_encoded, compression);
    return FILTER_STOP;
}

/* The filter */

static void dispose(struct attachment *attachment)
{
    struct compression *compression = CONTAINER_OF(attachment, struct compression, attachment);
    compressor_release(compression->compressor);
    cache_body_release(compression->encoded);
}

static enum filter_result compress_body(struct exchange *exchange, struct filter_state state,
                                        struct held_response *response)
{
    struct compression *compression = ARENA_NEW(&exchange->arena, struct compression);
    compression->exchange = exchange;
    compression->pool = state.route;
    compression->coding = coding_preferred(&exchange->request.headers);
    compression->held = response;
    exchange_attach(exchange, &compression->attachment, dispose);
    if (response->stored)
        return compress_stored(compression);
    if (response->stream)
        compress_stream(compression);
    return response->stream || response->is_urgent ? FILTER_PASS : compress_whole(compression);
}

static void negotiate(const struct exchange *exchange, struct filter_state state,
                      struct outgoing *head)
{
    (void)state;
    head->wants_body = head->origin == FROM_UPSTREAM &&
                       negotiate_coding(&exchange->request, head->response, head->arena) &&
                       !block_store_is_spent(exchange->loop_context->store);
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

const struct filter compression_filter = {
    .applies = compresses,
    .compile = find_pool,
    .on_head = negotiate,
    .on_body = compress_body,
};
