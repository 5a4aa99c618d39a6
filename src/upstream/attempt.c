#include "attempt.h"

#include <errno.h>

#define LARGE_ANSWER (32 * KIB)

static void fail(struct attempt *attempt, enum reason reason, const char *why)
{
    attempt->failure = reason;
    attempt->why = why;
}

static void give_up(struct attempt *attempt, enum reason reason, const char *why)
{
    fail(attempt, reason, why);
    attempt->is_blameless = true;
}

/* libcurl's callbacks */

static bool on_sending(void *owner)
{
    struct attempt *attempt = owner;
    struct relay *relay = &attempt->call->relay;
    channel_count_use(attempt->channel);
    const nanos time_left = relay_time_left(relay);
    if (time_left <= 0) {
        give_up(attempt, REASON_DEADLINE_UPSTREAM, "the deadline passed while connecting");
        return false;
    }
    /* The deadline stands still while an upload waits for its client, as it may at a retry. */
    const struct job *job = &relay->stage.job;
    timeout_line_set(&attempt->timeout, MIN(time_left, job->deadline - job->submitted_at));
    relay_sending(relay);
    return true;
}

static bool take_head(struct attempt *attempt, const struct response *response)
{
    attempt->is_tunnel = response->status == 101;
    if (attempt->is_tunnel &&
        !(attempt->upload->kind == UPLOAD_TUNNEL &&
          headers_have_token(&response->headers, HEADER_UPGRADE, SLICE("websocket")))) {
        fail(attempt, REASON_UPSTREAM_INVALID, "it switched to a protocol that nobody asked for");
        return false;
    }
    attempt->has_head = true;
    relay_head(&attempt->call->relay, response);
    attempt->ops->answered(attempt);
    return true;
}

static bool on_head_line(void *owner, struct slice line)
{
    struct attempt *attempt = owner;
    if (attempt->has_head)
        return true; /* a trailer */
    attempt->has_heard = true;
    switch (response_parser_line(&attempt->parser, line)) {
    case HEAD_MORE:
        return true;
    case HEAD_INTERIM:
        relay_interim(&attempt->call->relay, &attempt->parser.response);
        return true;
    case HEAD_FINAL:
        return take_head(attempt, &attempt->parser.response);
    default:
        fail(attempt, REASON_UPSTREAM_INVALID, "its response head is malformed or too large");
        return false;
    }
}

static size_t on_write(void *owner, struct slice bytes)
{
    struct attempt *attempt = owner;
    if (!attempt->has_head) {
        fail(attempt, REASON_UPSTREAM_INVALID, "its response has no proper head");
        return 0;
    }
    switch (relay_write(&attempt->call->relay, bytes)) {
    case RELAY_TAKEN:
        attempt->received += bytes.len;
        return bytes.len;
    case RELAY_WAIT:
        attempt->download_is_paused = true;
        return CURL_WRITEFUNC_PAUSE;
    default:
        give_up(attempt, REASON_UPSTREAM_INVALID, "its response is too large to hold");
        return 0;
    }
}

static size_t on_read(void *owner, char *to, size_t most)
{
    struct attempt *attempt = owner;
    /* A server that refuses an upload may close at once, and then a write fails the transfer with
     * the refusal still unread. */
    if (!attempt->has_head && !outbound_is_quiet(attempt->channel->connection)) {
        attempt->upload->is_paused = attempt->reads_first = true;
        return CURL_READFUNC_PAUSE;
    }
    return upload_read(attempt->upload, to, most);
}

/* The end */

/* Whether the response is whole, whatever libcurl goes on to say of the connection. A tunnel's
 * messages have framing of their own, so it may end anywhere. */
static bool is_surely_whole(const struct attempt *attempt)
{
    const struct response *response = &attempt->parser.response;
    return attempt->has_head && (!response_has_body(response, attempt->call->request.method) ||
                                 (int64_t)attempt->received == response->body_length);
}

static void judge(struct attempt *attempt, CURLcode code)
{
    const struct outbound *connection = attempt->channel->connection;
    const bool ended_well = code == CURLE_OK && attempt->has_head && !attempt->download_is_paused &&
                            attempt->parser.response.body_length == BODY_UNSIZED;
    if (attempt->failure || ended_well || is_surely_whole(attempt))
        return;
    fail(attempt, outbound_reason(connection, code), outbound_explain(connection, code));
    attempt->is_blameless =
        connection->socket_error == EMFILE || connection->socket_error == ENFILE;
}

static void on_done(void *owner, CURLcode code)
{
    struct attempt *attempt = owner;
    judge(attempt, code);
    /* After an answer in HTTP/1.0, libcurl would speak that, which has no chunks or upgrades. */
    attempt->is_reusable = !code && !attempt->failure && upload_is_complete(attempt->upload) &&
                           attempt->parser.version == HTTP_1_1;
    attempt->ops->ended(attempt);
}

/* libcurl has stopped reading, but would not end the transfer until the upload is over too. */
static void drop_upload(struct attempt *attempt)
{
    struct upload *upload = attempt->upload;
    struct outbound *connection = attempt->channel->connection;
    if (!upload->is_stopped && attempt->has_head) {
        upload->is_stopped = true; /* so that libcurl finishes, and says what it has found */
        upload->is_paused = false;
        outbound_resume(connection);
        return;
    }
    /* It is stuck in a write, or there is no response. Only a response's end or the connection's
     * stops it reading. */
    if (!outbound_is_quiet(connection))
        judge(attempt, CURLE_GOT_NOTHING);
    else if (!attempt->has_head)
        return;
    attempt->ops->ended(attempt);
}

static void on_progress(void *owner)
{
    struct attempt *attempt = owner;
    struct upload *upload = attempt->upload;
    struct outbound *connection = attempt->channel->connection;
    if (upload->kind == UPLOAD_NONE || !connection->has_sent)
        return;

    if (upload->is_held && attempt->has_head) {
        upload->is_held = false;
        upload->is_stopped = !attempt->is_tunnel;
        attempt_resume(attempt);
    } else if (!attempt->download_is_paused && !(connection->wanted & EV_READ)) {
        drop_upload(attempt);
    } else if (attempt->reads_first) {
        attempt->reads_first = false;
        attempt_resume(attempt);
    } else if (attempt->is_tunnel && upload->has_ended && !(connection->wanted & EV_WRITE) &&
               !attempt->output_has_ended) {
        attempt->output_has_ended = true;
        outbound_end_output(connection);
    }
}

void attempt_start(struct attempt *attempt)
{
    static const struct outbound_ops ops = {
        .sending = on_sending,
        .head_line = on_head_line,
        .write = on_write,
        .read = on_read,
        .progress = on_progress,
        .done = on_done,
    };
    const struct call_request *request = &attempt->call->request;
    struct arena *arena = &attempt->call->relay.arena;
    upload_rewind(attempt->upload);
    response_parser_init(&attempt->parser, arena, request->response_limits, request->method);
    request_apply(attempt->channel, request, attempt->upload, &attempt->timeout, arena);
    outbound_start(attempt->channel->connection, &ops, attempt);
}

void attempt_resume(struct attempt *attempt)
{
    if (!attempt->download_is_paused && !attempt->upload->is_paused)
        return;
    attempt->download_is_paused = attempt->upload->is_paused = false;
    outbound_resume(attempt->channel->connection);
}

void attempt_leave(struct attempt *attempt)
{
    struct channel *channel = attempt->channel;
    attempt->channel = NULL;
    channel->may_get_stray_body = attempt->parser.omits_body;
    channel->expects_large_answer = attempt->received > LARGE_ANSWER;
    if (attempt->is_reusable)
        channel_give_back(channel, attempt->call->request.plan->settings, clock_now());
    else
        channel_close(channel);
}
