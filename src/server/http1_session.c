/* HTTP/1 on one connection. Requests are served one at a time, which keeps pipelined responses in
 * order: those that come early wait, unparsed, in `input`. */
#include "connection.h"

#include "linkd/http1/request_parser.h"
#include "linkd/http1/writer.h"

#include <stdlib.h>

/* Reading and dropping this much of an unwanted body is cheaper than a new connection. */
#define DISCARD_LIMIT ((int64_t)(64 * KIB))

enum reading {
    READING_NOTHING, /* between requests */
    READING_HEAD,
    READING_BODY, /* which is dropped if the exchange is already over */
    READING_DONE, /* until the response is out */
    READING_TUNNEL,
    READING_FAILED,
};

struct session {
    struct connection *connection;
    struct request_parser *parser;
    struct exchange *exchange;
    struct chain input;
    struct pace pace;
    nanos reading_since; /* when READING_NOTHING or READING_HEAD began */
    enum reading reading;
    enum framing framing;
    bool has_sent_head, keep_alive;
};

static void encode(const struct request *request, const struct response *response,
                   struct chain *out)
{
    http1_write_head(out, request, response, request->keep_alive);
}

static void notify(void *client)
{
    connection_run(((struct session *)client)->connection);
}

static void await_request(struct session *session)
{
    session->reading = READING_NOTHING;
    session->connection->has_whole_request = false;
    session->reading_since = loop_now();
}

static void begin_request(struct session *session)
{
    static const struct client_ops ops = {.encode = encode, .notify = notify};
    struct connection *connection = session->connection;
    struct exchange *exchange =
        exchange_create(connection->loop_context, &connection->peer, &ops, session);
    const struct head_limits limits = {
        .bytes = connection->limits->request_head,
        .fields = connection->limits->header_fields,
    };
    request_parser_begin(session->parser, &exchange->request, &exchange->arena, limits);
    session->exchange = exchange;
    session->reading = READING_HEAD;
    session->reading_since = exchange->began_at;
    session->pace = (struct pace){0};
    session->has_sent_head = false;
}

/* Where the next request would start is now unknown, so this is the connection's last. */
static void refuse(struct session *session, enum reason reason)
{
    session->reading = READING_FAILED;
    session->keep_alive = false;
    if (session->exchange)
        exchange_fail(session->exchange, reason);
    else
        connection_end(session->connection, ENDING_LINGER, reason);
}

static void take_head(struct session *session)
{
    ASSERT(session->exchange);
    session->reading = READING_BODY;
    session->connection->may_need_reset = session->exchange->request.version == HTTP_1_0;
    if (session->connection->lacks_tls)
        refuse(session, REASON_TLS_REQUIRED);
    else
        exchange_start(session->exchange);
}

static void take_end(struct session *session)
{
    if (!session->exchange) {
        await_request(session);
        return;
    }
    const bool has_switched = session->has_sent_head && session->framing == FRAMING_TUNNEL;
    session->reading = has_switched ? READING_TUNNEL : READING_DONE;
    session->connection->has_whole_request = true;
    exchange_end_body(session->exchange);
}

static bool head_is_over_budget(const struct session *session)
{
    if (session->reading != READING_HEAD)
        return false;
    ASSERT(session->exchange);
    const struct arena *arena = &session->exchange->arena;
    return arena->blocks->next && block_store_is_spent(arena->store);
}

/* Returns whether parsing can go on. */
static bool parse_step(struct session *session, struct slice *bytes)
{
    const struct parse_result result = request_parser_feed(session->parser, bytes);
    switch (result.event) {
    case PARSE_MORE:
        if (head_is_over_budget(session))
            refuse(session, REASON_BUFFERS_FULL);
        return false;
    case PARSE_HEAD:
        take_head(session);
        break;
    case PARSE_BODY:
        pace_count(&session->pace, result.body.len, session->connection->limits, loop_now());
        if (session->exchange)
            exchange_push_body(session->exchange, result.body);
        break;
    case PARSE_END:
        take_end(session);
        break;
    case PARSE_ERROR:
        refuse(session, result.reason);
        break;
    }
    return session->reading == READING_HEAD || session->reading == READING_BODY;
}

/* Some clients end a body with a line break, which is no start of another request. */
static void skip_blank_lines(struct slice *bytes)
{
    while (bytes->len > 0 && (bytes->at[0] == '\r' || bytes->at[0] == '\n'))
        *bytes = slice_from(*bytes, 1);
}

/* Takes from `bytes` what belongs to the current request, beginning one if there is none. */
static void consume(struct session *session, struct slice *bytes)
{
    if (session->reading == READING_NOTHING && connection_has_room(session->connection)) {
        skip_blank_lines(bytes);
        if (bytes->len > 0)
            begin_request(session);
    }
    if (session->reading == READING_HEAD || session->reading == READING_BODY) {
        while (parse_step(session, bytes))
            continue;
    } else if (session->reading == READING_TUNNEL) {
        exchange_push_body(session->exchange, *bytes);
        bytes->len = 0;
    }
    if (session->reading == READING_FAILED)
        bytes->len = 0;
}

/* Returns whether any was taken. */
static bool consume_waiting_input(struct session *session)
{
    struct slice bytes = chain_peek(&session->input);
    const size_t waiting = bytes.len;
    if (waiting == 0)
        return false;
    consume(session, &bytes);
    chain_drop(&session->input, waiting - bytes.len);
    return bytes.len < waiting;
}

static void receive(void *state, struct slice bytes)
{
    struct session *session = state;
    if (session->input.len == 0)
        consume(session, &bytes);
    chain_append(&session->input, bytes);
}

static bool can_keep_alive(const struct session *session)
{
    const struct request *request = &session->exchange->request;
    if (!request->keep_alive || session->framing == FRAMING_CLOSE ||
        session->framing == FRAMING_TUNNEL)
        return false;
    /* In a drain, requests that have already come are still owed their responses. */
    const struct connection *connection = session->connection;
    if (connection->is_draining && (session->input.len == 0 || connection->is_distrusted))
        return false;
    if (session->reading == READING_BODY)
        return !request->expects_continue && request->body_length >= 0 &&
               request->body_length - (int64_t)session->exchange->bytes_in <= DISCARD_LIMIT;
    return session->reading == READING_DONE;
}

static void send_head(struct session *session)
{
    const struct request *request = &session->exchange->request;
    struct client_response *response = session->exchange->response;
    struct chain *output = &session->connection->output;
    session->has_sent_head = true;
    session->framing = http1_framing(request, &response->head);
    session->keep_alive = can_keep_alive(session);

    /* Whoever encoded the head could not know what has happened on the connection since. */
    if (session->keep_alive != request->keep_alive) {
        chain_drop(&response->bytes, response->encoded);
        http1_write_head(output, request, &response->head, false);
    }
    chain_move(output, &response->bytes);
    /* After an early 101, the tunnel starts where the request's body ends. */
    if (session->framing == FRAMING_TUNNEL && session->reading == READING_DONE)
        session->reading = READING_TUNNEL;
    else if (session->framing == FRAMING_CLOSE)
        connection_reset_on_exit(session->connection);
}

static enum flow send_body(struct session *session)
{
    struct chain *output = &session->connection->output;
    if (session->framing != FRAMING_CHUNKED)
        return exchange_pull_body(session->exchange, output);

    struct chain chunk = {.store = output->store};
    const enum flow flow = exchange_pull_body(session->exchange, &chunk);
    http1_write_chunk(output, &chunk);
    if (flow == FLOW_ENDED)
        http1_write_last_chunk(output, session->exchange->response->trailers);
    return flow;
}

/* An HTTP/2 upstream can break off after the last byte of its length. The client can't be told, and
 * may already have sent its next request. */
static bool has_sent_length(const struct session *session)
{
    const struct exchange *exchange = session->exchange;
    return session->framing == FRAMING_LENGTH &&
           (int64_t)exchange->bytes_out == exchange->response->head.body_length;
}

static enum ending ending_after(const struct session *session, enum flow flow)
{
    if (flow == FLOW_CUT && session->framing == FRAMING_CLOSE)
        return ENDING_RESET; /* a close would say that the body was whole */
    if (session->keep_alive && (flow == FLOW_ENDED || has_sent_length(session)))
        return ENDING_NONE;
    const bool is_quiet = session->reading == READING_DONE && session->input.len == 0;
    return is_quiet ? ENDING_CLOSE : ENDING_LINGER;
}

/* Returns whether the exchange is over. */
static bool send_response(struct session *session)
{
    struct exchange *exchange = session->exchange;
    struct connection *connection = session->connection;
    if (!session->has_sent_head) {
        for (const struct response *interim; (interim = exchange_pull_interim(exchange));)
            http1_write_head(&connection->output, &exchange->request, interim, true);
        if (!exchange->response)
            return false;
        send_head(session);
    }
    if (!exchange->response->is_whole && !connection_has_room(connection))
        return false;
    const enum flow flow = send_body(session);
    if (flow == FLOW_OPEN)
        return false;

    session->keep_alive &= !connection->is_distrusted;
    connection_end(connection, ending_after(session, flow), REASON_NONE);
    session->exchange = NULL;
    exchange_release(exchange, REASON_NONE);
    if (session->reading == READING_DONE && !connection->ending)
        await_request(session);
    else if (!session->keep_alive)
        session->reading = READING_FAILED; /* its trailers would have no arena to go in */
    return true;
}

static void handle_end_of_input(struct session *session)
{
    struct connection *connection = session->connection;
    struct exchange *exchange = session->exchange;
    const bool has_read_all = connection->input_has_ended && session->input.len == 0;
    if (session->reading == READING_TUNNEL) {
        if (has_read_all)
            exchange_end_body(exchange);
    } else if (!exchange) {
        if (has_read_all)
            connection_end(connection, ENDING_CLOSE, REASON_NONE);
    } else if ((has_read_all && session->reading != READING_DONE &&
                exchange_needs_body(exchange)) ||
               !exchange_end_input(exchange)) {
        const bool is_unframed = session->has_sent_head && session->framing == FRAMING_CLOSE;
        connection_end(connection, is_unframed ? ENDING_RESET : ENDING_CLOSE, REASON_CLIENT_CLOSED);
    }
}

static bool is_ready_for_input(struct session *session)
{
    if (session->input.len > 0)
        return false;
    const bool is_in_body = session->reading == READING_BODY || session->reading == READING_TUNNEL;
    return !is_in_body || !session->exchange || exchange_wants_body(session->exchange);
}

static void update_interest(struct session *session)
{
    struct connection *connection = session->connection;
    const struct limit_settings *limits = connection->limits;
    const bool is_idle = session->reading == READING_NOTHING && session->input.len == 0;
    connection->wants_input = is_ready_for_input(session);
    connection->evictable_since =
        is_idle || session->reading == READING_HEAD ? session->reading_since : NEVER;
    connection->stalled_since = connection->due = NEVER;

    if (is_idle) {
        connection->due =
            connection_idle_due(connection, session->reading_since, limits->keepalive_timeout);
    } else if (session->reading == READING_HEAD) {
        connection->stalled_since = session->reading_since;
        connection->due = connection->stalled_since + limits->head_timeout;
    } else if (session->reading == READING_BODY) {
        pace_set_waiting(&session->pace, connection->wants_input, loop_now());
        connection->stalled_since = pace_stalled_since(&session->pace);
        connection->due = connection->stalled_since + limits->body_timeout;
    }
}

static void advance(void *state)
{
    struct session *session = state;
    struct connection *connection = session->connection;
    for (bool moved = true; moved && !connection->ending;)
        moved = (session->exchange && send_response(session)) || consume_waiting_input(session);
    if (connection->peer_has_ended && !connection->ending)
        handle_end_of_input(session);
    if (!connection->ending)
        update_interest(session);
}

static void time_out(void *state)
{
    struct session *session = state;
    if (session->reading == READING_NOTHING)
        connection_end(session->connection, ENDING_CLOSE, REASON_NONE);
    else
        refuse(session, REASON_CLIENT_TIMEOUT);
}

static void abandon(void *state, enum reason reason)
{
    struct session *session = state;
    refuse(session, reason);
    if (session->exchange && session->has_sent_head && session->framing == FRAMING_CLOSE)
        connection_end(session->connection, ENDING_RESET, reason);
}

static void *create(struct connection *connection)
{
    struct session *session = xmalloc(sizeof *session);
    *session = (struct session){
        .connection = connection,
        .parser = request_parser_create(),
        .input = {.store = connection->loop_context->store},
    };
    await_request(session);
    return session;
}

static void destroy(void *state, enum reason reason)
{
    struct session *session = state;
    if (session->exchange)
        exchange_release(session->exchange, reason);
    request_parser_destroy(session->parser);
    chain_clear(&session->input);
    free(session);
}

const struct session_ops http1_session = {
    .create = create,
    .receive = receive,
    .advance = advance,
    .time_out = time_out,
    .abandon = abandon,
    .destroy = destroy,
};
