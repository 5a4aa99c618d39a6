/* A fetch as its pool and its subscribers see it: how the deadline treats an upload, when it gives
 * up its slot, when a stream is idle, and what admission learns from it. */
#include "fetch_state.h"
#include "pinning.h"

/* A slot is for waiting on the upstream. These say when a fetch is no longer doing that. */
#define CLIENT_WAIT_LIMIT (100 * MILLISECOND)
#define DOWNLOAD_LIMIT SECOND

enum {
    SIGNAL_CANCEL = JOB_SIGNAL(2),
    SIGNAL_HALF_CLOSE = JOB_SIGNAL(3),
    SIGNAL_SOME_LEFT = JOB_SIGNAL(4), /* subscribers, but not all */
};

#define FOR_EACH_SUBSCRIBER(each, fetch) \
    for (struct subscriber *each = (fetch)->subscribers; each; each = each->next)

static struct fetch_state *state_of(const struct fetch *fetch)
{
    return CONTAINER_OF(fetch, struct fetch_state, fetch);
}

static struct fetch_state *state_of_job(const struct job *job)
{
    return CONTAINER_OF(job, struct fetch_state, fetch.job);
}

/* Time */

static void become_stream(struct fetch_state *fetch)
{
    fetch->fetch.is_stream = true;
    job_become_stream(&fetch->fetch.job);
}

static nanos stream_due(const struct fetch_state *fetch)
{
    if (fetch->fetch.is_stream)
        return NEVER;
    if (!fetch->waiting_since)
        return fetch->stream_at;
    return MIN(fetch->stream_at, fetch->waiting_since + CLIENT_WAIT_LIMIT - fetch->waited);
}

/* A client that does not read has its own limit, on its loop. So has a slow upload, but for a gRPC
 * call's, which may rightly be quiet. */
static nanos idle_due(const struct fetch_state *fetch)
{
    const bool applies = fetch->fetch.passed_on_at ? !fetch->download_waits
                                                   : fetch->request.is_grpc && fetch->upload_waits;
    return applies ? fetch->last_activity + fetch->idle_timeout : NEVER;
}

/* After anything has moved, or begun to wait. */
static void keep_time(struct fetch_state *fetch)
{
    const nanos now = loop_now();
    if (fetch->waiting_since)
        fetch->waited += now - fetch->waiting_since;
    fetch->waiting_since = fetch->upload_waits || fetch->download_waits ? now : 0;
    timer_set(&fetch->stream_timer, MIN(stream_due(fetch), idle_due(fetch)));
}

static void on_stream_timer(struct timer *timer)
{
    struct fetch_state *fetch = CONTAINER_OF(timer, struct fetch_state, stream_timer);
    if (loop_now() >= idle_due(fetch)) {
        attempts_stop(fetch);
        fetch_end(fetch, REASON_IDLE_TIMEOUT);
        return;
    }
    if (loop_now() >= stream_due(fetch))
        become_stream(fetch);
    keep_time(fetch);
}

/* Time spent on an upload is not counted. What was left of the deadline when the upload began
 * starts afresh each time the upstream takes some, and stands still while the client is awaited. */
static void move_deadline(struct fetch_state *fetch)
{
    if (fetch->fetch.passed_on_at)
        return;
    if (fetch->upload_budget == NEVER)
        fetch->upload_budget = fetch_time_left(fetch);
    fetch->deadline = fetch->upload_waits ? NEVER : loop_now() + fetch->upload_budget;
    FOR_EACH_SUBSCRIBER (each, fetch)
        if (each->ops->deadline)
            each->ops->deadline(each, fetch->deadline);
}

static void stop_awaiting_upload(struct fetch_state *fetch)
{
    if (!fetch->upload_waits)
        return;
    fetch->upload_waits = false;
    move_deadline(fetch);
    keep_time(fetch);
}

/* What admission learns */

static enum job_result result_of_status(uint16_t status)
{
    if (status == 503)
        return RESULT_OVERLOADED;
    return status >= 500 || status == 429 ? RESULT_FAILED : RESULT_SERVED;
}

static enum job_result result_of(const struct fetch_state *fetch, enum reason failure)
{
    if (!failure)
        return fetch->fetch.grpc_status == GRPC_DEADLINE_EXCEEDED ? RESULT_TIMED_OUT
                                                                  : result_of_status(fetch->status);
    if (failure == REASON_CLIENT_CLOSED)
        return RESULT_ABANDONED;
    return reason_info(failure)->status == 504 ? RESULT_TIMED_OUT : RESULT_FAILED;
}

static void report_response(struct fetch_state *fetch)
{
    if (!fetch->has_reported)
        job_report(&fetch->fetch.job, result_of_status(fetch->status));
    fetch->has_reported = true;
}

/* It is in the trailers, or in a head that is all of its response. */
static void note_grpc_status(struct fetch_state *fetch, const struct headers *fields)
{
    fetch->fetch.grpc_status = grpc_status_in(fields);
    if (fetch->fetch.grpc_status != GRPC_NONE && fetch->status == 200)
        fetch->status = grpc_status_info(fetch->fetch.grpc_status)->http_status;
}

void fetch_take_trailers(struct fetch_state *fetch)
{
    fetch->fetch.trailers = fetch->attempt.trailers;
    if (fetch->request.is_grpc)
        note_grpc_status(fetch, fetch->fetch.trailers);
}

/* An attempt's callbacks */

static nanos on_sending(struct attempt *attempt)
{
    struct fetch_state *fetch = fetch_of_attempt(attempt);
    struct job *job = &fetch->fetch.job;
    timer_cancel(&fetch->attempt_timer);
    fetch->last_activity = loop_now();
    if (fetch->long_poll) {
        job_report(job, RESULT_UNKNOWN); /* it is meant to take long */
        become_stream(fetch);
    } else if (attempt->body_streams) {
        job_await_client(job);
    }
    return fetch_time_to_state(fetch);
}

static enum flow on_take(struct attempt *attempt, struct chain *out)
{
    struct fetch_state *fetch = fetch_of_attempt(attempt);
    const bool is_tunnel = fetch->status == 101;
    const enum flow flow =
        is_tunnel ? fetch->source->take(fetch->source, out) : upload_take(&fetch->upload, out);
    if (!is_tunnel && !attempt->body_streams)
        return flow;

    if (flow == FLOW_ENDED)
        fetch->request.trailers = fetch->source->trailers;
    fetch->upload_waits = out->len == 0 && flow == FLOW_OPEN;
    if (out->len > 0)
        fetch->last_activity = loop_now();
    move_deadline(fetch);
    keep_time(fetch);
    return flow;
}

static void on_uploaded(struct attempt *attempt)
{
    move_deadline(fetch_of_attempt(attempt));
}

static void on_sent(struct attempt *attempt)
{
    job_sent(&fetch_of_attempt(attempt)->fetch.job);
}

static void on_interim(struct attempt *attempt, const struct response *response)
{
    FOR_EACH_SUBSCRIBER (each, fetch_of_attempt(attempt))
        if (each->ops->interim)
            each->ops->interim(each, response, attempt->arena);
}

static void note_passed_on(struct fetch_state *fetch, const struct response *response)
{
    fetch->fetch.passed_on_at = fetch->last_activity = loop_now();
    fetch->stream_at = loop_now() + DOWNLOAD_LIMIT;
    upload_forget(&fetch->upload);
    if (response->status == 101)
        report_response(fetch);
    if (response_is_endless(response))
        become_stream(fetch);
    keep_time(fetch);
}

/* All but the last subscriber get a list of fields of their own. */
static void on_head(struct attempt *attempt, const struct response *response)
{
    struct fetch_state *fetch = fetch_of_attempt(attempt);
    bool is_passed_on = false;
    fetch->status = response->status;
    if (fetch->request.is_grpc)
        note_grpc_status(fetch, &response->headers);
    if (response->status >= 300) /* a refusal ends the upload */
        stop_awaiting_upload(fetch);
    const struct response original = *response;
    FOR_EACH_SUBSCRIBER (each, fetch) {
        struct response own = original;
        if (each->next)
            own.headers = headers_copy(&original.headers, &fetch->arena);
        is_passed_on |= each->ops->head(each, &own, &fetch->arena);
    }
    if (is_passed_on)
        note_passed_on(fetch, response);
    attempt_on_head(fetch);
}

static size_t on_room(struct attempt *attempt)
{
    struct fetch_state *fetch = fetch_of_attempt(attempt);
    size_t room = SIZE_MAX;
    FOR_EACH_SUBSCRIBER (each, fetch) {
        const size_t its_room = each->ops->room(each);
        room = MIN(room, its_room);
    }
    if (fetch->download_waits != (room == 0)) {
        fetch->download_waits = room == 0;
        fetch->last_activity = loop_now();
        keep_time(fetch);
    }
    return room;
}

static bool on_data(struct attempt *attempt, struct chain *bytes)
{
    struct fetch_state *fetch = fetch_of_attempt(attempt);
    bool fits = true;
    FOR_EACH_SUBSCRIBER (each, fetch) {
        struct chain shared = {.store = bytes->store};
        if (each->next)
            chain_share(&shared, bytes);
        fits &= each->ops->data(each, each->next ? &shared : bytes);
        chain_clear(&shared);
    }
    if (fetch->fetch.passed_on_at) {
        if (!attempt->trailers) /* which may have the real status */
            report_response(fetch);
        fetch->last_activity = loop_now();
        keep_time(fetch);
    }
    return fits;
}

const struct attempt_ops fetch_attempt_ops = {
    .connecting = attempt_on_connecting,
    .sending = on_sending,
    .take = on_take,
    .uploaded = on_uploaded,
    .sent = on_sent,
    .interim = on_interim,
    .head = on_head,
    .room = on_room,
    .data = on_data,
    .ended = attempt_on_ended,
};

/* The job */

static void finish(struct fetch_state *fetch, enum reason failure, enum job_result result)
{
    timer_cancel(&fetch->stream_timer);
    fetch->failure = failure;
    job_finish(&fetch->fetch.job, result);
}

void fetch_end(struct fetch_state *fetch, enum reason failure)
{
    finish(fetch, failure, result_of(fetch, failure));
}

/* The last one stays, for the cancellation that follows. */
static void drop_those_that_left(struct fetch_state *fetch)
{
    struct subscriber **place = &fetch->subscribers;
    while (*place && fetch->subscribers->next) {
        struct subscriber *subscriber = *place;
        if (!subscriber->has_left) {
            place = &subscriber->next;
            continue;
        }
        *place = subscriber->next;
        subscriber->ops->end(subscriber, REASON_CLIENT_CLOSED);
    }
}

static void on_start(struct job *job, struct loop *loop)
{
    struct fetch_state *fetch = state_of_job(job);
    drop_those_that_left(fetch); /* no signal reaches a job that is queued */
    fetch->deadline = job->deadline;
    timer_init(&fetch->stream_timer, loop, "timing a stream", on_stream_timer);
    if (fetch_time_left(fetch) <= 0)
        finish(fetch, REASON_DEADLINE_IN_QUEUE, RESULT_UNKNOWN);
    else
        attempts_start(fetch, loop);
}

static void on_signal(struct job *job, unsigned bits)
{
    struct fetch_state *fetch = state_of_job(job);
    if (bits & SIGNAL_CANCEL) {
        attempts_stop(fetch);
        finish(fetch, REASON_CLIENT_CLOSED, RESULT_UNKNOWN);
        return;
    }
    if (bits & SIGNAL_SOME_LEFT)
        drop_those_that_left(fetch);
    if (bits & FETCH_UPLOAD)
        stop_awaiting_upload(fetch);
    if (bits & SIGNAL_HALF_CLOSE)
        attempts_half_close(fetch);
    else
        attempts_resume(fetch);
}

static void on_done(struct job *job, enum job_end end)
{
    const struct fetch_state *fetch = state_of_job(job);
    const enum reason failure = end == JOB_FINISHED ? fetch->failure : reason_of_job_end(end);
    for (struct subscriber *each = fetch->subscribers, *next; each; each = next) {
        next = each->next;
        each->ops->end(each, failure);
    }
}

enum reason reason_of_job_end(enum job_end end)
{
    static const enum reason reasons[] = {
        [JOB_WITHDRAWN] = REASON_CLIENT_CLOSED,
        [JOB_EXPIRED] = REASON_DEADLINE_IN_QUEUE,
        [JOB_DROPPED] = REASON_QUEUE_FULL,
        [JOB_SHED] = REASON_OVERLOADED,
    };
    return reasons[end];
}

/* Its life */

/* All in one piece. */
static void copy_texts(struct fetch_state *fetch)
{
    struct upstream_request *request = &fetch->request;
    struct job *job = &fetch->fetch.job;
    struct slice *const texts[] = {&request->method,  &request->target, &request->host,
                                   &request->upgrade, &job->label,      &job->tenant};
    request->headers = headers_copy(&request->headers, &fetch->arena);
    size_t len = 0;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        len += texts[i]->len;
    HEADERS_FOR_EACH (header, &request->headers)
        len += header->name.len + header->value.len;

    char *to = arena_text(&fetch->arena, len);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        *texts[i] = slice_copy_to(&to, *texts[i]);
    for (size_t i = 0; i < request->headers.count; i++) {
        struct header *header = &request->headers.items[i];
        header->name = slice_copy_to(&to, header->name);
        header->value = slice_copy_to(&to, header->value);
    }
    job->method = request->method;
    job->path = slice_before(request->target, '?');
}

static void join_affinity(struct fetch_state *fetch, struct affinity **affinity)
{
    fetch->is_login = is_connection_login(&fetch->request.headers);
    if (fetch->is_login && !*affinity)
        *affinity = affinity_create();
    if (*affinity)
        fetch->affinity = affinity_retain(*affinity);
}

struct fetch *fetch_create(const struct fetch_params *params, struct block_store *store)
{
    static const struct job_ops ops = {.start = on_start, .signal = on_signal, .done = on_done};
    /* Most fetches need no more than this while they wait. */
    struct arena arena = {.store = store, .blocks = block_take(store, BLOCK_HALF)};
    struct fetch_state *fetch = ARENA_NEW(&arena, struct fetch_state);
    fetch->arena = arena;
    fetch->fetch.job.ops = &ops;
    fetch->fetch.job.label = params->label;
    fetch->fetch.job.tenant = params->tenant;
    fetch->fetch.stickiness = params->stickiness;
    fetch->fetch.grpc_status = GRPC_NONE;
    fetch->upstream = params->upstream;
    fetch->request = params->request;
    fetch->response_limits = params->response_limits;
    fetch->source = params->source;
    fetch->idle_timeout = params->idle_timeout;
    fetch->long_poll = params->long_poll;
    fetch->upload_budget = fetch->stream_at = NEVER;
    copy_texts(fetch);
    upload_init(&fetch->upload, params, store);
    join_affinity(fetch, params->affinity);
    return &fetch->fetch;
}

void fetch_observe(struct fetch *fetch, struct subscriber *subscriber)
{
    struct fetch_state *state = state_of(fetch);
    subscriber->fetch = fetch;
    subscriber->next = state->subscribers;
    state->subscribers = subscriber;
    atomic_init(&state->references, state->references + 1);
}

void fetch_subscribe(struct fetch *fetch, struct subscriber *subscriber)
{
    struct fetch_state *state = state_of(fetch);
    fetch_observe(fetch, subscriber);
    atomic_init(&state->wanted_by, state->wanted_by + 1);
}

void fetch_release(struct subscriber *subscriber)
{
    struct fetch_state *fetch = state_of(subscriber->fetch);
    if (--fetch->references > 0)
        return;
    if (fetch->affinity)
        affinity_release(fetch->affinity);
    chain_clear(&fetch->upload.held);
    arena_free(&fetch->arena);
}

void fetch_unsubscribe(struct subscriber *subscriber, enum job_result why)
{
    struct fetch *fetch = subscriber->fetch;
    if (atomic_exchange(&subscriber->has_left, true))
        return;
    if (--state_of(fetch)->wanted_by == 0)
        pool_cancel(&fetch->job, why, SIGNAL_CANCEL);
    else
        pool_signal(&fetch->job, SIGNAL_SOME_LEFT);
}

bool fetch_client_left(struct subscriber *subscriber, bool passes_on)
{
    struct fetch *fetch = subscriber->fetch;
    if (state_of(fetch)->wanted_by > 1)
        return false;
    if (pool_client_left(&fetch->job))
        return true;
    if (passes_on)
        pool_signal(&fetch->job, SIGNAL_HALF_CLOSE);
    return false;
}
