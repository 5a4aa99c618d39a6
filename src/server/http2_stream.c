/* A stream's life, which is also its exchange's hold on the client. */
#include "http2.h"

/* A client that waited this long meant its request, and the limit on streams bounds their rate. */
#define RAPID_RESET_WINDOW (100 * MILLISECOND)

void h2_stream_mark_changed(struct h2_stream *stream)
{
    if (!link_is_listed(&stream->in_changed))
        list_append(&stream->session->changed, &stream->in_changed);
}

static void notify(void *client)
{
    struct h2_stream *stream = client;
    if (list_is_empty(&stream->session->changed))
        connection_run_soon(stream->session->connection);
    h2_stream_mark_changed(stream);
}

void h2_stream_open(struct h2_session *session, int32_t id)
{
    static const struct client_ops ops = {.notify = notify};
    struct connection *connection = session->connection;
    struct exchange *exchange =
        exchange_create(connection->loop_context, &connection->peer, &ops, NULL);
    struct h2_stream *stream = ARENA_NEW(&exchange->arena, struct h2_stream);
    exchange->client = stream;
    exchange->request.version = HTTP_2;
    exchange->request.body_length = BODY_ABSENT;

    stream->session = session;
    stream->exchange = exchange;
    stream->id = id;
    stream->cookie.store = stream->body.store = connection->loop_context->store;
    list_append(&session->streams, &stream->in_streams);
    session->stream_count++;
    nghttp2_session_set_stream_user_data(session->nghttp2, id, stream);
}

void h2_stream_fail(struct h2_stream *stream, enum reason reason)
{
    stream->input = H2_INPUT_OVER;
    stream->input_pace = (struct pace){0};
    exchange_fail(stream->exchange, reason);
    h2_stream_mark_changed(stream);
}

void h2_stream_release(struct h2_stream *stream, enum reason reason)
{
    struct h2_session *session = stream->session;
    /* A request that nghttp2 found malformed gets no response, but belongs in the log. */
    if (stream->refusal)
        exchange_fail(stream->exchange, stream->refusal);
    nghttp2_session_set_stream_user_data(session->nghttp2, stream->id, NULL);
    link_remove(&stream->in_streams);
    session->stream_count--;
    link_remove(&stream->in_changed);
    chain_clear(&stream->cookie);
    chain_clear(&stream->body);
    exchange_release(stream->exchange, reason);
    if (list_is_empty(&session->streams))
        session->idle_since = loop_now();
}

/* The frame may have to wait for the client to read, but the exchange need not. */
void h2_stream_reset(struct h2_stream *stream, uint32_t error_code, enum reason reason)
{
    nghttp2_submit_rst_stream(stream->session->nghttp2, NGHTTP2_FLAG_NONE, stream->id, error_code);
    h2_stream_release(stream, reason);
}

static int on_stream_close(nghttp2_session *nghttp2, int32_t id, uint32_t error_code, void *session)
{
    (void)nghttp2, (void)error_code;
    struct h2_stream *stream = h2_find_stream(session, id);
    if (!stream) {
        h2_lingering_closed(session, id);
        return 0;
    }
    if (stream->output == H2_SENT) {
        h2_count_response(session);
        h2_stream_release(stream, REASON_NONE);
        return 0;
    }
    if (stream->output == H2_AWAITING_HEAD &&
        loop_now() - stream->exchange->began_at < RAPID_RESET_WINDOW)
        h2_count_reset(session);
    h2_stream_release(stream, REASON_CLIENT_CLOSED);
    return 0;
}

void h2_stream_set_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
}
