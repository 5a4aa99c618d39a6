/* The loop's side of a request's body, which is buffered, streamed through a pipe or spooled. */
#include "internal.h"

#include "linkd/exchange/spool.h"

static void write_upload(struct exchange *exchange, struct chain *bytes)
{
    bool wake;
    pipe_write(&exchange->upload, bytes, &wake);
    if (wake)
        exchange_signal(exchange, FETCH_UPLOAD);
}

static void close_upload(struct exchange *exchange)
{
    bool wake;
    pipe_close(&exchange->upload, FLOW_ENDED, &wake);
    if (wake)
        exchange_signal(exchange, FETCH_UPLOAD);
}

static void finish_buffering(struct exchange *exchange)
{
    exchange->has_whole_body = true;
    exchange->body_state = BODY_UNWANTED;
    exchange->on_body(exchange);
}

/* No worker has seen the exchange yet, so the pipe needs no lock. */
static void start_streaming(struct exchange *exchange)
{
    chain_move(&exchange->upload.bytes, &exchange->whole_body);
    exchange->body_state = BODY_STREAMING;
    exchange->on_body(exchange);
}

void exchange_read_body(struct exchange *exchange, struct body_rules rules,
                        void (*then)(struct exchange *))
{
    const int64_t length = exchange->request.body_length;
    exchange->body_rules = rules;
    exchange->on_body = then;
    const uint64_t least = length > 0 ? (uint64_t)length : exchange->bytes_in;
    if (least > rules.max) {
        exchange_fail(exchange, REASON_BODY_TOO_LARGE);
        return;
    }
    /* Even for an empty body: without it, botocore misreads the connection's next response. */
    exchange->owes_continue = exchange->request.expects_continue;
    if (length == BODY_ABSENT || length == 0 || exchange->body_has_ended) {
        finish_buffering(exchange);
        return;
    }
    exchange->body_state = BODY_BUFFERING;
    if (least > rules.buffer || exchange->request.is_grpc) /* whose server may speak first */
        start_streaming(exchange);
}

static void drop_spool(struct exchange *exchange)
{
    spool_release(exchange->spool);
    exchange->spool = NULL;
}

static void read_spool(struct exchange *exchange)
{
    if (pipe_room(&exchange->upload) == 0)
        return;
    struct chain piece = {.store = exchange->loop_context->store};
    const bool has_more = spool_read(exchange->spool, &piece);
    if (piece.len)
        write_upload(exchange, &piece);
    if (has_more)
        return;
    drop_spool(exchange);
    if (exchange->body_has_ended)
        close_upload(exchange);
}

/* The upstream hears of the request only once the disk has taken the body. */
static void finish_spooling(struct exchange *exchange)
{
    if (exchange->body_has_ended)
        exchange->request.body_length = (int64_t)exchange->bytes_in;
    exchange->body_state = BODY_STREAMING;
    exchange_set_deadline(exchange, exchange->time_left);
    read_spool(exchange);
    exchange->on_body(exchange);
}

void exchange_advance_spool(struct exchange *exchange)
{
    const enum reason failure = spool_failure(exchange->spool);
    if (!exchange->client || exchange->body_state == BODY_UNWANTED) {
        drop_spool(exchange);
    } else if (failure) {
        drop_spool(exchange);
        exchange_fail(exchange, failure);
    } else if (exchange->body_state == BODY_STREAMING) {
        read_spool(exchange);
    } else if (exchange->body_has_ended ? spool_is_flushed(exchange->spool)
                                        : exchange->bytes_in > SPOOL_LIMIT) {
        finish_spooling(exchange);
    }
}

static void on_spool_changed(void *exchange)
{
    exchange_advance(exchange);
}

static void stop_deadline(struct exchange *exchange)
{
    const nanos deadline = atomic_load(&exchange->deadline);
    exchange->time_left = deadline == NEVER ? NEVER : deadline - loop_now();
    exchange_set_deadline(exchange, NEVER);
    timer_cancel(&exchange->timer);
}

void exchange_spool_body(struct exchange *exchange, const struct spool_settings *settings,
                         void (*then)(struct exchange *))
{
    exchange->on_body = then;
    if (exchange->body_state != BODY_STREAMING ||
        exchange->request.body_length > (int64_t)SPOOL_LIMIT) {
        then(exchange);
        return;
    }

    /* No worker has seen the pipe yet, so it can begin again. */
    chain_move(&exchange->whole_body, &exchange->upload.bytes);
    pipe_destroy(&exchange->upload);
    pipe_init(&exchange->upload, exchange->loop_context->store);
    if (exchange->body_has_ended) {
        finish_buffering(exchange);
        return;
    }
    stop_deadline(exchange);
    exchange->body_state = BODY_SPOOLING;
    exchange->spool = spool_create(exchange->loop_context, settings, on_spool_changed, exchange);
    spool_write(exchange->spool, &exchange->whole_body);
    exchange_advance_spool(exchange);
}

static bool goes_through_pipe(const struct exchange *exchange)
{
    return exchange->body_state == BODY_STREAMING ||
           (exchange_is_tunnel(exchange) && exchange->stage_is_out);
}

bool exchange_wants_body(struct exchange *exchange)
{
    if (exchange->body_state == BODY_WAITING)
        return false;
    if (exchange->spool && exchange->body_state != BODY_UNWANTED)
        return spool_has_room(exchange->spool);
    return !goes_through_pipe(exchange) || pipe_room(&exchange->upload) > 0;
}

bool exchange_needs_body(const struct exchange *exchange)
{
    const struct client_response *response = exchange->response;
    return !response || (exchange->body_state == BODY_STREAMING && response->head.status < 300);
}

static void buffer_body(struct exchange *exchange, struct slice bytes)
{
    if (exchange->bytes_in > BLOCK_SMALL && block_store_is_spent(exchange->loop_context->store)) {
        exchange_fail(exchange, REASON_BUFFERS_FULL);
        return;
    }
    chain_append(&exchange->whole_body, bytes);
    if (exchange->body_state == BODY_BUFFERING && exchange->bytes_in > exchange->body_rules.buffer)
        start_streaming(exchange);
}

static void pass_body_on(struct exchange *exchange, struct slice bytes)
{
    struct chain piece = {.store = exchange->loop_context->store};
    chain_append(&piece, bytes);
    if (exchange->spool)
        spool_write(exchange->spool, &piece);
    else
        write_upload(exchange, &piece);
}

void exchange_push_body(struct exchange *exchange, struct slice bytes)
{
    exchange->bytes_in += bytes.len;
    const bool is_early = exchange->body_state == BODY_WAITING; /* it was already on its way */
    if (!is_early && exchange->body_state != BODY_UNWANTED &&
        exchange->bytes_in > exchange->body_rules.max)
        exchange_fail(exchange, REASON_BODY_TOO_LARGE);
    else if (is_early || exchange->body_state == BODY_BUFFERING)
        buffer_body(exchange, bytes);
    else if (exchange->body_state == BODY_SPOOLING || goes_through_pipe(exchange))
        pass_body_on(exchange, bytes);
    if (exchange->spool)
        exchange_advance_spool(exchange);
}

void exchange_end_body(struct exchange *exchange)
{
    exchange->body_has_ended = true;
    if (exchange->request.trailers && exchange->on_trailers)
        exchange->on_trailers(exchange);
    if (exchange->body_state == BODY_BUFFERING)
        finish_buffering(exchange);
    else if (exchange->spool)
        exchange_advance_spool(exchange);
    else if (goes_through_pipe(exchange))
        close_upload(exchange);
}
