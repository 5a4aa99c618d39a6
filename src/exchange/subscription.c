/* The callbacks run on the fetch's loop, and reach the exchange's by its pipes and its mail. The
 * head is encoded here, so a worker hands back a response that is ready to write. */
#include "linkd/exchange/subscription.h"

#include "internal.h"

/* A response up to this long is gathered whole, so it can still become a 502 or a 504, unless
 * memory is too short for that. */
#define GATHER_LIMIT ((int64_t)(64 * KIB))

#define LARGEST_READ (8 * BLOCK_LARGE)

static struct subscription *subscription_of(const struct subscriber *subscriber)
{
    return CONTAINER_OF(subscriber, struct subscription, subscriber);
}

static void tell(struct exchange *exchange, unsigned events)
{
    mail_post(exchange->loop_context->loop, &exchange->mail, events);
}

static enum flow take_upload(struct body_source *source, struct chain *out)
{
    struct exchange *exchange = CONTAINER_OF(source, struct subscription, source)->stage.exchange;
    bool wake;
    const enum flow flow = pipe_take(&exchange->upload, out, &wake);
    if (wake)
        tell(exchange, EVENT_PROGRESS);
    if (flow == FLOW_ENDED)
        source->trailers = exchange->request.trailers;
    return flow;
}

static void on_deadline(struct subscriber *subscriber, nanos deadline)
{
    struct exchange *exchange = subscription_of(subscriber)->stage.exchange;
    if (atomic_exchange(&exchange->deadline, deadline) > deadline)
        tell(exchange, EVENT_PROGRESS);
}

static void on_interim(struct subscriber *subscriber, const struct response *response,
                       struct arena *arena)
{
    struct subscription *subscription = subscription_of(subscriber);
    /* linkd answers a client's Expect itself. */
    if (subscription->rules.is_subrequest || response->status == 100)
        return;
    struct interim *interim = ARENA_NEW(arena, struct interim);
    interim->head = *response;
    atomic_store(subscription->interim_tail, interim);
    subscription->interim_tail = &interim->next;
    tell(subscription->stage.exchange, EVENT_PROGRESS);
}

static bool is_gathered(const struct exchange *exchange, const struct response *response)
{
    if (response->status != 101 && !response_has_body(response, exchange->request.method))
        return true;
    return response->body_length >= 0 && response->body_length <= GATHER_LIMIT &&
           (size_t)response->body_length <= block_store_share(exchange->loop_context->store) &&
           !response_is_endless(response);
}

/* Gathering cannot pause, so what it will need is counted from the head on. */
static void reserve(struct subscription *subscription, int64_t bytes)
{
    if (bytes != subscription->reserved)
        block_store_count(subscription->response.bytes.store, bytes - subscription->reserved);
    subscription->reserved = bytes;
}

static bool on_head(struct subscriber *subscriber, const struct response *head, struct arena *arena)
{
    struct subscription *subscription = subscription_of(subscriber);
    struct exchange *exchange = subscription->stage.exchange;
    struct client_response *response = &subscription->response;
    chain_clear(&response->bytes); /* what an earlier attempt left */
    reserve(subscription, 0);
    response->head = *head;
    const enum delivery delivery =
        subscription->rules.filter_head(exchange, &response->head, arena);
    if (delivery == DELIVER_TO_HANDLER || delivery == DELIVER_NOWHERE) {
        subscription->state = delivery == DELIVER_NOWHERE ? DROPPING : HOLDING;
        return false;
    }
    if (delivery == DELIVER_FILTERED)
        response->filter_stream = subscription->rules.filter_stream;
    else
        response_encode(response, exchange);
    subscription->state =
        !response->filter_stream && is_gathered(exchange, &response->head) ? GATHERING : PASSING_ON;
    if (subscription->state == GATHERING) {
        reserve(subscription, MIN(MAX(response->head.body_length, 0), GATHER_LIMIT));
        return false;
    }
    exchange->fetched = response;
    tell(exchange, EVENT_RESPONSE);
    return true;
}

static size_t on_room(struct subscriber *subscriber)
{
    const struct subscription *subscription = subscription_of(subscriber);
    struct exchange *exchange = subscription->stage.exchange;
    const size_t room = subscription->state == PASSING_ON
                            ? pipe_room(&exchange->download)
                            : block_store_share(exchange->loop_context->store);
    return MIN(room, LARGEST_READ);
}

static bool on_data(struct subscriber *subscriber, struct chain *bytes)
{
    struct subscription *subscription = subscription_of(subscriber);
    struct exchange *exchange = subscription->stage.exchange;
    struct chain *gathered = &subscription->response.bytes;
    if (subscription->state == DROPPING) {
        chain_clear(bytes);
        return true;
    }
    if (subscription->state != PASSING_ON) {
        chain_move(gathered, bytes);
        return subscription->state != HOLDING || gathered->len <= subscription->rules.hold_limit;
    }
    bool wake;
    pipe_write(&exchange->download, bytes, &wake);
    if (wake)
        tell(exchange, EVENT_PROGRESS);
    return true;
}

/* HTTP/1.1 has trailers only after a body with no length. */
static void pass_on_after_all(struct subscription *subscription)
{
    struct exchange *exchange = subscription->stage.exchange;
    struct client_response *response = &subscription->response;
    bool wake;
    chain_drop(&response->bytes, response->encoded);
    pipe_write(&exchange->download, &response->bytes, &wake);
    response->head.body_length = BODY_UNSIZED;
    response_encode(response, exchange);
    subscription->state = PASSING_ON;
}

static void note_figures(struct subscription *subscription)
{
    const struct fetch *fetch = subscription->fetch;
    subscription->server = fetch->server;
    subscription->retries = fetch->retries;
    subscription->streamed_at = fetch->is_stream ? fetch->passed_on_at : 0;
}

static void on_end(struct subscriber *subscriber, enum reason failure)
{
    struct subscription *subscription = subscription_of(subscriber);
    struct exchange *exchange = subscription->stage.exchange;
    const bool has_gathered = subscription->state == GATHERING && !failure;
    const struct headers *trailers = subscriber->fetch->trailers;
    reserve(subscription, 0);
    if (has_gathered && trailers &&
        response_has_body(&subscription->response.head, exchange->request.method))
        pass_on_after_all(subscription);
    if (has_gathered) {
        subscription->response.is_whole = subscription->state == GATHERING;
        exchange->fetched = &subscription->response;
    }
    if (subscription->state == PASSING_ON) {
        bool wake; /* the stage's return wakes the loop in any case */
        exchange->fetched_trailers = trailers;
        pipe_close(&exchange->download, failure ? FLOW_CUT : FLOW_ENDED, &wake);
    }
    note_figures(subscription);
    stage_return(&subscription->stage, failure, has_gathered ? EVENT_RESPONSE : 0);
}

/* On the exchange's loop */

static void dispose(struct stage *stage)
{
    struct subscription *subscription = CONTAINER_OF(stage, struct subscription, stage);
    chain_clear(&subscription->response.bytes);
    fetch_release(&subscription->subscriber);
}

static bool may_have_trailers(const struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    if (exchange->body_has_ended)
        return request->trailers != NULL;
    return !exchange->has_whole_body && request->version == HTTP_2 &&
           headers_find(&request->headers, HEADER_TRAILER);
}

/* HTTP/1.1 cannot carry both. */
static void choose_length_or_trailers(struct upstream_request *request, struct exchange *exchange,
                                      bool keeps_length)
{
    if (!keeps_length || request->body_length == BODY_UNSIZED) {
        request->body_length = BODY_UNSIZED;
        return;
    }
    request->trailers = NULL;
    request->headers = headers_copy(&request->headers, &exchange->arena);
    headers_remove(&request->headers, HEADER_TRAILER);
}

/* An upgrade is offered only where the pipe is free for its tunnel. */
static void add_body(struct fetch_params *params, struct exchange *exchange,
                     struct subscription *subscription)
{
    const struct request *request = &exchange->request;
    params->source = &subscription->source;
    params->request.body_length = request->body_length;
    if (exchange->has_whole_body) {
        params->request.upgrade = request->upgrade;
        params->request.trailers = exchange->body_has_ended ? request->trailers : NULL;
        params->body = &exchange->whole_body;
        if (request->body_length != BODY_ABSENT)
            params->request.body_length = (int64_t)exchange->whole_body.len;
    }
    if (may_have_trailers(exchange))
        choose_length_or_trailers(&params->request, exchange, subscription->rules.keeps_length);
}

struct subscription *exchange_fetch(struct exchange *exchange, struct fetch_params *params,
                                    const struct subscription_rules *rules)
{
    static const struct subscriber_ops ops = {
        .interim = on_interim,
        .head = on_head,
        .room = on_room,
        .data = on_data,
        .deadline = on_deadline,
        .end = on_end,
    };
    struct subscription *subscription = ARENA_NEW(&exchange->arena, struct subscription);
    subscription->rules = *rules;
    subscription->subscriber.ops = &ops;
    subscription->source.take = take_upload;
    subscription->response.bytes.store = exchange->loop_context->store;
    subscription->interim_tail = &exchange->interims;

    params->affinity = exchange->peer.affinity;
    params->request.body_length = BODY_ABSENT;
    if (!rules->is_subrequest && !slice_equal(params->request.method, SLICE("HEAD")))
        add_body(params, exchange, subscription);
    subscription->fetch = fetch_create(params, exchange->loop_context->store);
    fetch_subscribe(subscription->fetch, &subscription->subscriber);
    subscription->stage.job = &subscription->fetch->job;
    subscription->stage.subscriber = &subscription->subscriber;
    subscription->stage.dispose = dispose;
    return subscription;
}
