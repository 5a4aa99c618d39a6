/* The loop's side of an exchange: its stages, its deadline and its outcome.
 * exchange.h says which members a worker may touch. */
#include "internal.h"

static bool is_late(const struct exchange *exchange, nanos now)
{
    return now >= atomic_load(&exchange->deadline);
}

void loop_context_release(struct loop_context *loop_context)
{
    if (--loop_context->live == 0 && loop_context->on_empty)
        loop_context->on_empty(loop_context);
}

static void destroy(struct exchange *exchange)
{
    if (exchange->is_announced)
        exchange->loop_context->handler->finish(exchange);
    for (struct stage *stage = exchange->stage; stage; stage = stage->previous)
        if (stage->dispose)
            stage->dispose(stage);
    for (struct attachment *each = exchange->attachments; each; each = each->next)
        each->dispose(each);
    chain_clear(&exchange->whole_body);
    chain_clear(&exchange->own_response.bytes);
    pipe_destroy(&exchange->upload);
    pipe_destroy(&exchange->download);

    struct loop_context *loop_context = exchange->loop_context;
    arena_free(&exchange->arena);
    loop_context_release(loop_context);
}

void exchange_attach(struct exchange *exchange, struct attachment *attachment,
                     void (*dispose)(struct attachment *))
{
    *attachment = (struct attachment){dispose, exchange->attachments};
    exchange->attachments = attachment;
}

void exchange_advance(struct exchange *exchange)
{
    if (exchange->spool)
        exchange_advance_spool(exchange);
    if (exchange->read_ahead)
        exchange_read_ahead(exchange);
    if (exchange->client)
        exchange->client_ops->notify(exchange->client);
    else if (!exchange->stage_is_out)
        destroy(exchange);
}

static void cancel_stage(struct exchange *exchange, enum job_result why)
{
    if (!exchange->stage_is_out)
        return;
    if (exchange->stage->subscriber)
        fetch_unsubscribe(exchange->stage->subscriber, why);
    else
        pool_cancel(exchange->stage->job, why, 0);
}

void exchange_signal(struct exchange *exchange, unsigned bits)
{
    if (exchange->stage_is_out)
        pool_signal(exchange->stage->job, bits);
}

/* A 504 is counted once its stage is back, so that `expired` is always part of `completed`. */
static void count_expiry(struct exchange *exchange)
{
    const struct stage *stage = exchange->stage;
    if (!exchange->stage_expired || exchange->stage_is_out)
        return;
    exchange->stage_expired = false;
    if (stage && stage->pool && reason_info(stage->failure)->status != 503)
        pool_count_expired(stage->pool);
}

static void decide(struct exchange *exchange, struct client_response *response)
{
    exchange->response = response;
    timer_cancel(&exchange->timer);
}

void response_encode(struct client_response *response, const struct exchange *exchange)
{
    if (exchange->client_ops->encode)
        exchange->client_ops->encode(&exchange->request, &response->head, &response->bytes);
    response->encoded = response->bytes.len;
}

void exchange_respond(struct exchange *exchange, const struct response *head, struct chain *body)
{
    ASSERT(!exchange_is_decided(exchange));
    struct client_response *response = &exchange->own_response;
    const bool sends_body = response_has_body(head, exchange->request.method);
    response->head = *head;
    response->is_whole = true;
    if (!response_has_body(head, SLICE("GET")))
        response->head.body_length = BODY_ABSENT;
    else if (body || sends_body)
        response->head.body_length = body ? (int64_t)body->len : 0;

    response_encode(response, exchange);
    if (body && sends_body)
        chain_move(&response->bytes, body);
    else if (body)
        chain_clear(body);
    exchange->body_state = BODY_UNWANTED;
    decide(exchange, response);
}

void exchange_stream(struct exchange *exchange, const struct response *head,
                     struct body_stream *stream)
{
    ASSERT(!exchange_is_decided(exchange));
    struct client_response *response = &exchange->own_response;
    response->head = *head;
    response->stream = stream;
    response_encode(response, exchange);
    exchange->body_state = BODY_UNWANTED;
    decide(exchange, response);
}

void exchange_fail(struct exchange *exchange, enum reason reason)
{
    const struct client_response *response = exchange->response;
    if (response && (response->is_whole || exchange->is_cut || !exchange->stage_is_out))
        return; /* all of the response is in hand */

    exchange->reason = reason;
    exchange->body_state = BODY_UNWANTED;
    cancel_stage(exchange, RESULT_UNKNOWN);
    if (response) {
        exchange->is_cut = true;
        return;
    }
    exchange->stage_expired = reason_info(reason)->status == 504 && !exchange->is_waiting;
    count_expiry(exchange);
    exchange->is_announced = true;
    exchange->loop_context->handler->respond_with_error(exchange, reason);
}

/* The loop sends the 504 itself, however busy the worker is. */
static void on_deadline(struct timer *timer)
{
    struct exchange *exchange = CONTAINER_OF(timer, struct exchange, timer);
    if (!is_late(exchange, loop_now())) {
        timer_set(timer, atomic_load(&exchange->deadline));
        return;
    }
    cancel_stage(exchange, RESULT_TIMED_OUT);
    const bool has_started =
        exchange->is_waiting || (exchange->stage && exchange->stage->job->started_at);
    exchange_fail(exchange, has_started ? REASON_DEADLINE_UPSTREAM : REASON_DEADLINE_IN_QUEUE);
    exchange_advance(exchange);
}

void exchange_set_deadline(struct exchange *exchange, nanos budget)
{
    const nanos deadline = budget == NEVER ? NEVER : loop_now() + budget;
    exchange->has_deadline = budget != NEVER;
    atomic_store(&exchange->deadline, deadline);
}

void exchange_wait(struct exchange *exchange)
{
    exchange->is_waiting = true;
    timer_set(&exchange->timer, atomic_load(&exchange->deadline));
}

static enum reason submit(struct stage *stage, struct pool *pool)
{
    if (stage->job->submitted_at >= stage->job->deadline)
        return REASON_DEADLINE_IN_QUEUE;
    switch (pool_submit(pool, stage->job)) {
    case ADMIT_FULL:
        return REASON_QUEUE_FULL;
    case ADMIT_SHED:
        return REASON_OVERLOADED;
    case ADMIT_ACCEPTED:
        break;
    }
    return REASON_NONE;
}

void exchange_submit(struct exchange *exchange, struct stage *stage, struct pool *pool)
{
    ASSERT(!exchange->stage_is_out && !exchange_is_decided(exchange));
    stage->exchange = exchange;
    stage->previous = exchange->stage;
    stage->job->client_loop = exchange->loop_context->loop;
    stage->job->submitted_at = loop_now();
    stage->job->deadline = atomic_load(&exchange->deadline);
    exchange->stage = stage;
    exchange->is_waiting = false;

    const enum reason refusal = submit(stage, pool);
    if (refusal) {
        stage->failure = refusal;
        stage->ended_at = stage->job->submitted_at;
        stage->then(stage);
        return;
    }
    stage->pool = pool;
    exchange->stage_is_out = true;
    exchange->stage_knows_input_ended = false;
    timer_set(&exchange->timer, stage->job->deadline);
}

void stage_return(struct stage *stage, enum reason failure, unsigned events)
{
    stage->failure = failure;
    stage->ended_at = loop_now();
    mail_post(stage->exchange->loop_context->loop, &stage->exchange->mail, events | EVENT_RETURNED);
}

void job_stage_done(struct job *job, enum job_end end)
{
    stage_return(&CONTAINER_OF(job, struct job_stage, job)->stage, reason_of_job_end(end), 0);
}

static void take_response(struct exchange *exchange)
{
    struct client_response *response = exchange->fetched;
    if (is_late(exchange, loop_now())) {
        exchange_fail(exchange, REASON_DEADLINE_UPSTREAM);
        return;
    }
    if (response->filter_stream) {
        response->filter_stream(exchange, response);
        response_encode(response, exchange);
    }
    decide(exchange, response);
}

static void take_stage_back(struct exchange *exchange)
{
    struct stage *stage = exchange->stage;
    count_expiry(exchange);
    if (!exchange_is_decided(exchange)) {
        if (!stage->failure && is_late(exchange, loop_now()))
            stage->failure = REASON_DEADLINE_UPSTREAM;
        stage->then(stage);
    } else if (exchange->response == exchange->fetched) {
        exchange->body_state = BODY_UNWANTED;
        if (!exchange->reason)
            exchange->reason = stage->failure; /* which cut the response short */
    }
}

static void on_events(struct mail *mail, unsigned events)
{
    struct exchange *exchange = CONTAINER_OF(mail, struct exchange, mail);
    if (events & EVENT_RETURNED)
        exchange->stage_is_out = false;
    if ((events & EVENT_RESPONSE) && !exchange_is_decided(exchange))
        take_response(exchange);
    if (events & EVENT_RETURNED)
        take_stage_back(exchange);
    else if (!exchange_is_decided(exchange))
        timer_set(&exchange->timer, atomic_load(&exchange->deadline));
    exchange_advance(exchange);
}

struct exchange *exchange_create(struct loop_context *loop_context, const struct peer *peer,
                                 const struct client_ops *ops, void *client)
{
    struct arena arena = {.store = loop_context->store};
    struct exchange *exchange = ARENA_NEW(&arena, struct exchange);
    exchange->arena = arena;
    exchange->loop_context = loop_context;
    exchange->client_ops = ops;
    exchange->client = client;
    exchange->peer = *peer;
    exchange->peer.listener = arena_copy(&exchange->arena, peer->listener);
    exchange->peer.identity = arena_strdup(&exchange->arena, peer->identity);
    exchange->began_at = loop_now();
    atomic_init(&exchange->deadline, NEVER);
    exchange->next_interim = &exchange->interims;
    exchange->whole_body.store = exchange->own_response.bytes.store = loop_context->store;
    exchange->mail = (struct mail){.name = "answering a client", .deliver = on_events};
    pipe_init(&exchange->upload, loop_context->store);
    pipe_init(&exchange->download, loop_context->store);
    timer_init(&exchange->timer, loop_context->loop, "a deadline", on_deadline);
    loop_context_retain(loop_context);
    return exchange;
}

void exchange_start(struct exchange *exchange)
{
    exchange->is_announced = true;
    exchange->body_state = BODY_WAITING;
    exchange->loop_context->handler->start(exchange);
}

bool exchange_end_input(struct exchange *exchange)
{
    /* With no deadline the upstream has answered, and the work that is left is linkd's own. */
    if (exchange->stage_knows_input_ended || !exchange->stage_is_out || !exchange->has_deadline)
        return true;
    exchange->stage_knows_input_ended = true;
    if (exchange->response == &exchange->own_response)
        return true;
    if (exchange->cancel_on_close == CANCEL_ALWAYS)
        return false;
    const struct stage *stage = exchange->stage;
    return stage->subscriber
               ? !fetch_client_left(stage->subscriber, exchange->cancel_on_close == CANCEL_AUTO)
               : !pool_client_left(stage->job);
}

void exchange_release(struct exchange *exchange, enum reason reason)
{
    exchange->client = NULL;
    exchange->ended_at = loop_now();
    if (!exchange->reason)
        exchange->reason = reason;
    timer_cancel(&exchange->timer);
    cancel_stage(exchange, reason == REASON_CLIENT_CLOSED ? RESULT_ABANDONED : RESULT_UNKNOWN);
    /* Not when the stage is back: a loop that closes clients to make room must see the room. */
    if (exchange->stage_is_out)
        pipe_discard(&exchange->download);
    exchange_advance(exchange);
}
