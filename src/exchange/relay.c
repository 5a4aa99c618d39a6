#include "linkd/exchange/relay.h"

#include "internal.h"

/* A response up to this long is gathered whole, so it can still become a 502 or a 504. */
#define GATHER_LIMIT ((int64_t)(64 * KIB))

/* A slot is for waiting on the upstream. These say when an exchange is no longer doing that. */
#define CLIENT_WAIT_LIMIT (100 * MILLISECOND)
#define DOWNLOAD_LIMIT SECOND

static struct exchange *exchange_of(const struct relay *relay)
{
    return relay->stage.exchange;
}

static void tell_loop(struct relay *relay, unsigned news)
{
    mail_post(exchange_of(relay)->home->loop, &exchange_of(relay)->mail, news);
}

static void become_stream(struct relay *relay)
{
    relay->is_stream = true;
    job_become_stream(&relay->stage.job);
}

static nanos stream_due(const struct relay *relay)
{
    if (relay->is_stream)
        return NEVER;
    if (!relay->waiting_since)
        return relay->stream_at;
    return MIN(relay->stream_at, relay->waiting_since + CLIENT_WAIT_LIMIT - relay->waited);
}

/* A client that does not read has its own limit, on the loop. */
static nanos idle_due(const struct relay *relay)
{
    const bool applies = relay->passed_on_at && !relay->download_waits;
    return applies ? relay->last_activity + relay->rules.idle_timeout : NEVER;
}

/* After anything has moved, or begun to wait. */
static void keep_time(struct relay *relay, nanos now)
{
    if (relay->waiting_since)
        relay->waited += now - relay->waiting_since;
    relay->waiting_since = relay->upload_waits || relay->download_waits ? now : 0;
    timer_set(&relay->timer, MIN(stream_due(relay), idle_due(relay)));
}

static enum job_result judge_status(uint16_t status)
{
    if (status == 503)
        return RESULT_OVERLOADED;
    return status >= 500 || status == 429 ? RESULT_FAILED : RESULT_SERVED;
}

static enum job_result judge(const struct relay *relay, enum reason failure)
{
    if (!failure)
        return judge_status(relay->answer.head.status);
    return reason_info(failure)->status == 504 ? RESULT_TIMED_OUT : RESULT_FAILED;
}

static void finish(struct relay *relay, enum job_result result)
{
    timer_cancel(&relay->timer);
    chain_clear(&relay->upload);
    job_finish(&relay->stage.job, result);
}

void relay_end(struct relay *relay, enum reason failure)
{
    relay->stage.failure = failure;
    if (relay->passed_on_at) {
        bool wake; /* the stage's return wakes the loop in any case */
        pipe_close(&exchange_of(relay)->download, failure ? FLOW_CUT : FLOW_ENDED, &wake);
    } else if (!failure && relay->delivery == DELIVER_TO_CLIENT) {
        relay->answer.is_whole = true;
        exchange_of(relay)->relayed = &relay->answer;
        relay->stage.news = NEWS_ANSWER;
    }
    finish(relay, judge(relay, failure));
}

static void on_timer(struct timer *timer)
{
    struct relay *relay = CONTAINER_OF(timer, struct relay, timer);
    const nanos now = clock_now();
    if (now >= idle_due(relay)) {
        relay->transport->abort(relay);
        relay_end(relay, REASON_IDLE_TIMEOUT);
        return;
    }
    if (now >= stream_due(relay))
        become_stream(relay);
    keep_time(relay, now);
}

nanos relay_time_left(const struct relay *relay)
{
    return atomic_load(&exchange_of(relay)->deadline) - clock_now();
}

void relay_sending(struct relay *relay)
{
    if (relay->rules.long_poll) {
        job_report(&relay->stage.job, RESULT_UNKNOWN); /* it is meant to take long */
        become_stream(relay);
    }
}

/* Time spent on an upload is not counted. What was left of the deadline when the upload began
 * starts afresh each time the upstream takes some, and stands still while the client is awaited. */
static void move_deadline(struct relay *relay, nanos now)
{
    _Atomic nanos *deadline = &exchange_of(relay)->deadline;
    if (relay->passed_on_at)
        return;
    if (relay->upload_budget == NEVER) {
        relay->upload_budget = atomic_load(deadline) - now;
        job_report(&relay->stage.job, RESULT_UNKNOWN); /* its time will be the client's doing */
    }
    const nanos moved = relay->upload_waits ? NEVER : now + relay->upload_budget;
    if (atomic_exchange(deadline, moved) > moved)
        tell_loop(relay, NEWS_PROGRESS);
}

enum flow relay_read(struct relay *relay, char *to, size_t most, size_t *len)
{
    if (relay->upload.len == 0 && relay->upload_flow == FLOW_OPEN) {
        bool wake;
        relay->upload_flow = pipe_take(&exchange_of(relay)->upload, &relay->upload, &wake);
        if (wake)
            tell_loop(relay, NEWS_PROGRESS);
    }
    *len = chain_read(&relay->upload, to, most);
    const enum flow flow = *len > 0 ? FLOW_OPEN : relay->upload_flow;

    const nanos now = clock_now();
    relay->upload_waits = *len == 0 && flow == FLOW_OPEN;
    if (*len > 0)
        relay->last_activity = now;
    move_deadline(relay, now);
    keep_time(relay, now);
    return flow;
}

void relay_interim(struct relay *relay, const struct response *response)
{
    /* linkd answers a client's Expect itself. */
    if (relay->rules.is_side_call || response->status == 100)
        return;
    struct interim *interim = ARENA_NEW(&relay->arena, struct interim);
    interim->head = *response;
    atomic_store(relay->interim_tail, interim);
    relay->interim_tail = &interim->next;
    tell_loop(relay, NEWS_PROGRESS);
}

static bool is_endless(const struct response *response)
{
    return response->status == 101 ||
           slice_equal_nocase(response_media_type(response), SLICE("text/event-stream"));
}

static bool is_short(const struct response *response)
{
    return response->body_length >= 0 && response->body_length <= GATHER_LIMIT;
}

static void pass_on(struct relay *relay, bool endless)
{
    const nanos now = clock_now();
    relay->passed_on_at = now;
    relay->last_activity = now;
    relay->stream_at = now + DOWNLOAD_LIMIT;
    job_report(&relay->stage.job, judge_status(relay->answer.head.status));
    if (endless)
        become_stream(relay);
    keep_time(relay, now);
    exchange_of(relay)->relayed = &relay->answer;
    tell_loop(relay, NEWS_ANSWER);
}

void relay_head(struct relay *relay, const struct response *response)
{
    const struct exchange *exchange = exchange_of(relay);
    struct response *head = &relay->answer.head;
    *head = *response;
    relay->delivery = relay->rules.review(exchange, head, &relay->arena);
    if (relay->delivery == DELIVER_TO_HANDLER)
        return;

    answer_encode(&relay->answer, exchange);
    if (head->status != 101 && !response_has_body(head, exchange->request.method))
        return;
    const bool endless = is_endless(head);
    if (endless || !is_short(head))
        pass_on(relay, endless);
}

static enum relay_write gather(struct relay *relay, struct slice bytes)
{
    struct chain *gathered = &relay->answer.bytes;
    if (relay->delivery == DELIVER_TO_HANDLER &&
        gathered->len + bytes.len > relay->rules.hold_limit)
        return RELAY_TOO_LARGE;
    chain_append(gathered, bytes);
    return RELAY_TAKEN;
}

enum relay_write relay_write(struct relay *relay, struct slice bytes)
{
    if (!relay->passed_on_at)
        return gather(relay, bytes);

    struct pipe *download = &exchange_of(relay)->download;
    relay->download_waits = !pipe_has_room(download);
    relay->last_activity = clock_now();
    keep_time(relay, relay->last_activity);
    if (relay->download_waits)
        return RELAY_WAIT;

    bool wake;
    pipe_write(download, bytes, &wake);
    if (wake)
        tell_loop(relay, NEWS_PROGRESS);
    return RELAY_TAKEN;
}

static void on_start(struct job *job, struct loop *loop)
{
    struct relay *relay = CONTAINER_OF(job, struct relay, stage.job);
    timer_init(&relay->timer, loop, "timing a stream", on_timer);
    if (relay_time_left(relay) <= 0) {
        relay->stage.failure = REASON_DEADLINE_IN_QUEUE;
        finish(relay, RESULT_UNKNOWN);
        return;
    }
    relay->transport->start(relay, loop);
}

static void on_signal(struct job *job, unsigned bits)
{
    struct relay *relay = CONTAINER_OF(job, struct relay, stage.job);
    if (bits & SIGNAL_CANCEL) {
        relay->transport->abort(relay);
        finish(relay, RESULT_UNKNOWN);
        return;
    }
    const bool can_upload = (bits & SIGNAL_UPLOAD) && relay->upload_waits;
    const bool can_download = (bits & SIGNAL_DOWNLOAD) && relay->download_waits;
    if (!can_upload && !can_download)
        return;

    const nanos now = clock_now();
    if (can_upload) {
        relay->upload_waits = false;
        move_deadline(relay, now);
    }
    if (can_download) {
        relay->download_waits = false;
        relay->last_activity = now;
    }
    keep_time(relay, now);
    relay->transport->resume(relay);
}

static void dispose(struct stage *stage)
{
    struct relay *relay = CONTAINER_OF(stage, struct relay, stage);
    chain_clear(&relay->answer.bytes);
    arena_free(&relay->arena);
}

void relay_init(struct relay *relay, struct exchange *exchange,
                const struct transport_ops *transport, const struct relay_rules *rules)
{
    static const struct job_ops ops = {.start = on_start, .signal = on_signal, .done = stage_done};
    struct block_store *store = exchange->home->store;
    *relay = (struct relay){
        .stage = {.job = {.ops = &ops}, .exchange = exchange, .dispose = dispose},
        .rules = *rules,
        .transport = transport,
        .arena = {.store = store},
        .answer = {.bytes = {.store = store}},
        .upload = {.store = store},
        .upload_budget = NEVER,
        .stream_at = NEVER,
        .interim_tail = &exchange->interims,
    };
}
