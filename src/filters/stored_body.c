#include "stored_body.h"

#include "linkd/exchange/backlog.h"

/* The most that a client holds at a time. It keeps those bytes alive, even past their eviction. */
#define LARGEST_PIECE (4 * BLOCK_LARGE)

struct reading {
    struct body_stream stream;
    struct attachment attachment;
    struct exchange *exchange;
    struct cache_reader reader;
    struct backlog backlog; /* what it has read only to let others go on */
    void (*then)(struct exchange *exchange, void *state); /* NULL unless it awaits the end */
    void *state;
};

static size_t piece_size(const struct exchange *exchange)
{
    return MIN(block_store_share(exchange->loop_context->store), LARGEST_PIECE);
}

static void give_way(struct reading *reading)
{
    struct chain piece = {.store = reading->exchange->loop_context->store};
    while (backlog_has_room(&reading->backlog) && cache_reader_give_way(&reading->reader, &piece))
        backlog_write(&reading->backlog, &piece);
}

static void on_backlog_changed(void *owner)
{
    struct reading *reading = owner;
    give_way(reading);
    exchange_advance(reading->exchange);
}

static enum flow pull(struct body_stream *stream, struct chain *out)
{
    struct reading *reading = CONTAINER_OF(stream, struct reading, stream);
    struct exchange *exchange = reading->exchange;
    const enum flow backlog = backlog_read(&reading->backlog, out);
    const enum flow flow = backlog == FLOW_ENDED
                               ? cache_reader_read(&reading->reader, out, piece_size(exchange))
                               : backlog;
    if (flow == FLOW_CUT && !exchange->reason)
        exchange->reason =
            backlog == FLOW_CUT ? REASON_SPOOL_FAILED : cache_body_failure(reading->reader.body);
    return flow;
}

static void look_for_end(struct reading *reading)
{
    if (!exchange_is_decided(reading->exchange) && cache_reader_await_end(&reading->reader))
        reading->then(reading->exchange, reading->state);
}

static void on_more(struct mail *mail, unsigned bits)
{
    (void)bits;
    struct reading *reading = CONTAINER_OF(mail, struct reading, reader.mail);
    if (reading->then)
        look_for_end(reading);
    else
        give_way(reading);
    exchange_advance(reading->exchange);
}

static void dispose(struct attachment *attachment)
{
    struct reading *reading = CONTAINER_OF(attachment, struct reading, attachment);
    cache_reader_close(&reading->reader);
    backlog_clear(&reading->backlog);
}

static struct reading *start_reading(struct exchange *exchange, struct cache_body *body,
                                     struct byte_range range)
{
    struct reading *reading = ARENA_NEW(&exchange->arena, struct reading);
    reading->stream.pull = pull;
    reading->exchange = exchange;
    reading->reader = (struct cache_reader){
        .loop = exchange->loop_context->loop,
        .mail = {.name = "reading from the cache", .deliver = on_more},
        .at = range.from,
        .to = range.to,
    };
    if (!cache_reader_open(&reading->reader, body))
        return NULL;
    backlog_init(&reading->backlog, exchange, &context_of(exchange)->generation->config->spool,
                 on_backlog_changed, reading);
    exchange_attach(exchange, &reading->attachment, dispose);
    return reading;
}

bool stored_body_use(struct exchange *exchange, struct held_response *response,
                     struct cache_body *body, struct byte_range range)
{
    chain_clear(&response->body);
    response->stream = NULL;
    if (cache_body_is_whole(body) && range.to - range.from <= piece_size(exchange)) {
        cache_body_share(body, range.from, range.to, &response->body);
        return true;
    }
    struct reading *reading = start_reading(exchange, body, range);
    response->stream = reading ? &reading->stream : NULL;
    return reading != NULL;
}

/* Only a body of unknown length loses its start, and none that has a writer who waits is awaited.
 */
void stored_body_await(struct exchange *exchange, struct cache_body *body,
                       void (*then)(struct exchange *exchange, void *state), void *state)
{
    struct reading *reading = start_reading(exchange, body, (struct byte_range){0});
    ASSERT(reading);
    reading->then = then;
    reading->state = state;
    look_for_end(reading);
}
