/* linkd's own HTTP/1.1 client: one attempt on one connection, with both directions flowing at once.
 *
 * Each event moves what it can and then calls conclude(), the only place where an attempt ends. */
#include "connection.h"

#include "linkd/http1/response_parser.h"
#include "linkd/http1/writer.h"

/* The reset that proves a request unread comes a round trip after it. */
#define PROOF_PATIENCE (500 * MILLISECOND)
#define PROOF_POLL (2 * MILLISECOND)

/* So that one fast upload cannot keep the loop to itself. */
#define TAKES_PER_EVENT 4

enum sending {
    SENDING_NOTHING, /* yet */
    SENDING_BODY,
    SENDING_REST, /* all of the request is in `output` */
    SENDING_DONE,
    SENDING_TUNNEL,
    SENDING_TUNNEL_REST,
    SENDING_STOPPED, /* before its end */
};

struct stream {
    struct attempt *attempt;
    struct upstream_connection *connection;
    struct response_parser parser;
    enum sending sending;
    size_t bytes_sent;
    bool has_head, is_whole, has_stray_bytes, is_paused;
    struct timer proof_timer;
    nanos proof_due;
};

/* The request */

static void add_body(struct stream *stream, struct chain *piece, enum flow flow)
{
    struct chain *output = &stream->connection->output;
    const bool is_tunnel = stream->sending == SENDING_TUNNEL;
    if (is_tunnel || stream->attempt->request->body_length != BODY_UNSIZED) {
        chain_move(output, piece);
    } else {
        http1_write_chunk(output, piece);
        if (flow == FLOW_ENDED)
            http1_write_last_chunk(output, stream->attempt->request->trailers);
    }
    if (flow == FLOW_ENDED)
        stream->sending = is_tunnel ? SENDING_TUNNEL_REST : SENDING_REST;
}

/* Returns whether there was any. An upload that its client breaks off never ends here, since the
 * attempt is stopped. */
static bool take_body(struct stream *stream)
{
    if (stream->sending != SENDING_BODY && stream->sending != SENDING_TUNNEL)
        return false;
    struct chain piece = {.store = stream->connection->output.store};
    const enum flow flow = stream->attempt->ops->take(stream->attempt, &piece);
    const bool has_any = piece.len > 0 || flow == FLOW_ENDED;
    add_body(stream, &piece, flow);
    return has_any;
}

/* Returns whether the socket took it all. */
static bool flush(struct stream *stream)
{
    struct attempt *attempt = stream->attempt;
    struct upstream_connection *connection = stream->connection;
    const size_t sent = upstream_send(connection);
    stream->bytes_sent += sent;
    attempt->has_sent |= sent > 0;
    if (sent > 0 && attempt->body_streams && !stream->has_head)
        attempt->ops->uploaded(attempt);
    /* A server that refuses an upload may close at once, and its refusal is still to be read. */
    if (connection->output_is_broken)
        stream->sending = SENDING_STOPPED;
    return !upstream_has_unsent(connection);
}

static void send_what_there_is(struct stream *stream)
{
    for (unsigned takes = 1; flush(stream) && take_body(stream); takes++)
        if (takes == TAKES_PER_EVENT && upstream_has_unsent(stream->connection))
            return;
    if (upstream_has_unsent(stream->connection))
        return;
    if (stream->sending == SENDING_REST) {
        stream->sending = SENDING_DONE;
        stream->attempt->ops->sent(stream->attempt);
    }
    stream->attempt->has_half_closed =
        stream->sending == SENDING_DONE && stream->attempt->half_closes;
    if (stream->attempt->has_half_closed || stream->sending == SENDING_TUNNEL_REST)
        upstream_shut_output(stream->connection);
}

static void begin_request(struct stream *stream)
{
    struct attempt *attempt = stream->attempt;
    const struct upstream_request *request = attempt->request;
    pooled_begin_use(&stream->connection->pooled, attempt);
    const nanos time_left = attempt->ops->sending(attempt);
    if (time_left <= 0) {
        attempt_fail_late(attempt);
        return;
    }
    const struct request head = {
        .method = request->method,
        .target = request->target,
        .host = attempt_host(attempt),
        .headers = request->headers,
        .upgrade = request->upgrade,
        .body_length = request->body_length,
        .takes_trailers = request->takes_trailers,
    };
    http1_write_request(&stream->connection->output, &head, time_left);
    stream->sending = request_has_body(&head) ? SENDING_BODY : SENDING_REST;

    /* A body in hand goes with the head. Any other is not touched until the head has gone. */
    if (attempt->body_streams)
        upstream_limit_unsent(stream->connection);
    else
        take_body(stream);
    send_what_there_is(stream);
}

/* The response */

static bool was_offered(const struct upstream_request *request, const struct response *response)
{
    const struct header *chosen = headers_find(&response->headers, HEADER_UPGRADE);
    for (struct slice rest = request->upgrade, offer; chosen && slice_next(&rest, ',', &offer);)
        if (slice_starts_with_nocase(chosen->value, slice_trim(slice_before(offer, '/'))))
            return true;
    return false;
}

static void take_head(struct stream *stream)
{
    struct attempt *attempt = stream->attempt;
    const struct response *response = &stream->parser.response;
    if (response->status == 101 && !was_offered(attempt->request, response)) {
        attempt_fail(attempt, REASON_UPSTREAM_INVALID,
                     "it switched to a protocol that nobody asked for");
        return;
    }
    stream->has_head = true;
    if (response->status == 101) {
        stream->sending = SENDING_TUNNEL;
    } else if (response->status >= 300 && stream->sending != SENDING_DONE) {
        stream->sending = SENDING_STOPPED;
        chain_clear(&stream->connection->output);
    }
    if (!stream->parser.may_reuse)
        pooled_note_closing(&stream->connection->pooled);
    attempt->ops->head(attempt, response);
}

static void parse(struct stream *stream, struct slice bytes, struct chain *body)
{
    struct attempt *attempt = stream->attempt;
    struct response_parser *parser = &stream->parser;
    while (!attempt->failure && !stream->is_whole) {
        struct slice piece;
        switch (response_parser_feed(parser, &bytes, &piece)) {
        case RESPONSE_MORE:
            return;
        case RESPONSE_INTERIM:
            attempt->ops->interim(attempt, &parser->response);
            break;
        case RESPONSE_HEAD:
            take_head(stream);
            break;
        case RESPONSE_BODY:
            chain_append(body, piece);
            break;
        case RESPONSE_END:
            stream->is_whole = true;
            attempt->trailers = parser->trailers;
            stream->has_stray_bytes = bytes.len > 0;
            break;
        case RESPONSE_INVALID:
            attempt_fail(attempt, REASON_UPSTREAM_INVALID, parser->fault);
            break;
        }
    }
}

static void receive(struct stream *stream)
{
    struct attempt *attempt = stream->attempt;
    struct upstream_connection *connection = stream->connection;
    struct response_parser *parser = &stream->parser;
    const size_t room = attempt->ops->room(attempt);
    stream->is_paused = room == 0;
    if (stream->is_paused)
        return;

    struct chain body = {.store = connection->output.store};
    struct slice bytes = SLICE("");
    const size_t plain_ahead = connection->tls ? 0 : MIN(parser->body_left, room);
    if (plain_ahead > BLOCK_LARGE)
        parser->body_left -= upstream_read_into(connection, &body, plain_ahead);
    else
        bytes = upstream_read(connection, room);
    parse(stream, bytes, &body);
    attempt->has_heard = parser->response.status != 0;

    attempt_deliver(attempt, &body);
}

/* The end */

/* A server that declines an upgrade may have stopped speaking HTTP all the same, as Node does. */
static bool may_reuse(const struct stream *stream)
{
    return stream->is_whole && stream->sending == SENDING_DONE && stream->parser.may_reuse &&
           !stream->has_stray_bytes && !stream->attempt->failure &&
           stream->attempt->request->upgrade.len == 0;
}

static void stop(struct attempt *attempt)
{
    struct stream *stream = attempt->state;
    timer_cancel(&stream->proof_timer);
    if (stream->has_stray_bytes ||
        (attempt->is_reused && !attempt->has_heard && attempt->failure == REASON_UPSTREAM_INVALID))
        pooled_note_stray_bytes(&stream->connection->pooled);
    stream->connection->pooled.may_get_stray_body = stream->parser.omits_body;
    upstream_release_connection(stream->connection, attempt, may_reuse(stream));
}

static void conclude(struct stream *stream);

static void on_proof_poll(struct timer *timer)
{
    conclude(CONTAINER_OF(timer, struct stream, proof_timer));
}

/* A request that met a closed connection may go again, whatever its method, if the server cannot
 * have read it. Returns whether that is yet to show. */
static bool awaits_proof(struct stream *stream)
{
    struct attempt *attempt = stream->attempt;
    if (!attempt->is_reused || !attempt->has_sent || attempt->has_heard ||
        method_is_idempotent(attempt->request->method))
        return false;
    if (!stream->proof_due) {
        stream->proof_due = loop_now() + PROOF_PATIENCE;
        timer_init(&stream->proof_timer, attempt->loop, "a closed connection", on_proof_poll);
    }
    const enum receipt receipt = upstream_receipt(stream->connection, stream->bytes_sent);
    attempt->has_sent = receipt != RECEIPT_DISPROVED;
    if (receipt != RECEIPT_NOT_YET_KNOWN || loop_now() >= stream->proof_due)
        return false;
    watch_set(&stream->connection->watch, 0);
    timer_set(&stream->proof_timer, loop_now() + PROOF_POLL);
    return true;
}

/* A tunnel's messages have framing of their own, so it may end in any way. */
static void judge_end_of_input(struct stream *stream)
{
    struct attempt *attempt = stream->attempt;
    const struct upstream_connection *connection = stream->connection;
    stream->is_whole = stream->has_head && stream->parser.body_end == UNTIL_CLOSE &&
                       (connection->input == INPUT_ENDED || stream->parser.response.status == 101);
    if (stream->is_whole)
        return;
    /* In TLS 1.3, a server's objection to its client shows only at the first read. */
    const bool is_tls = connection->tls_has_failed && !attempt->is_reused && !attempt->has_heard;
    attempt_fail(attempt, is_tls ? REASON_UPSTREAM_TLS : REASON_UPSTREAM_CLOSED,
                 upstream_error_text(connection, attempt->arena));
}

static void conclude(struct stream *stream)
{
    struct attempt *attempt = stream->attempt;
    if (!attempt->failure && !stream->is_whole) {
        if (stream->connection->input == INPUT_OPEN) {
            upstream_await(stream->connection, !stream->is_paused);
            return;
        }
        if (!attempt->has_heard && !stream->proof_due)
            pooled_note_closing(&stream->connection->pooled);
        if (awaits_proof(stream))
            return;
        judge_end_of_input(stream);
    }
    stop(attempt);
    attempt->ops->ended(attempt);
}

/* Events */

static bool is_flowing(const struct stream *stream)
{
    return stream->sending != SENDING_NOTHING && stream->connection->input == INPUT_OPEN &&
           !stream->is_whole && !stream->attempt->failure;
}

static void on_ready(void *user, short events)
{
    struct stream *stream = user;
    if (stream->connection->has_failed) {
        upstream_fail_attempt(stream->connection, stream->attempt);
    } else if (stream->sending == SENDING_NOTHING) {
        begin_request(stream);
    } else {
        if (is_flowing(stream) && (events & EV_READ))
            receive(stream);
        if (is_flowing(stream))
            send_what_there_is(stream);
    }
    conclude(stream);
}

static void start(struct attempt *attempt)
{
    struct upstream_connection *connection = upstream_connect(attempt);
    if (!connection) {
        attempt->ops->ended(attempt);
        return;
    }
    struct stream *stream = ARENA_NEW(attempt->arena, struct stream);
    stream->attempt = attempt;
    stream->connection = connection;
    attempt->state = connection->user = stream;
    connection->ready = on_ready;
    response_parser_init(&stream->parser, attempt->arena, attempt->response_limits,
                         attempt->request->method);
    if (connection->is_established)
        on_ready(stream, 0);
}

static void resume(struct attempt *attempt)
{
    struct stream *stream = attempt->state;
    if (is_flowing(stream))
        on_ready(stream, stream->is_paused ? EV_READ : 0);
}

const struct client http1_client = {
    .start = start,
    .resume = resume,
    .stop = stop,
};
