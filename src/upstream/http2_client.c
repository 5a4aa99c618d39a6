/* HTTP/2 sessions with servers: which one an attempt joins, what a session does in its turn, and
 * how it ends.
 *
 * One that has streams and room for more is on its endpoint's `shared` list, and one with none is
 * in the connection pool. Joining, resuming and leaving only ask for a turn, at the end of the
 * loop's own, so that all of their frames go in one write. */
#include "http2_client.h"

#include "linkd/net/socket.h"

#include <pthread.h>
#include <stdlib.h>

/* For a server that has yet to state its limit. RFC 9113 recommends no less. */
#define USUAL_STREAM_LIMIT 100

/* So that one fast upload cannot keep the loop to itself. */
#define BYTES_PER_TURN (256 * KIB)

/* A server that has said nothing for this long, while its streams give up, may be gone. */
#define SUSPECT_SILENCE SECOND

/* One frame's worth. */
#define LEAST_WINDOW_TO_SHARE ((int32_t)(16 * KIB))

/* Shared by all loops, and never changed once made. */
static nghttp2_session_callbacks *callbacks;
static nghttp2_option *options;

static struct client_session *session_of(struct pooled_connection *pooled)
{
    return CONTAINER_OF(pooled, struct client_session, connection.pooled);
}

static struct client_stream *stream_at(struct link *in_streams)
{
    return CONTAINER_OF(in_streams, struct client_stream, in_streams);
}

static void ask_for_turn(struct client_session *session)
{
    mail_post(session->connection.watch.loop, &session->turn, 1);
}

/* Frames about the connection */

/* All streams are still waiting. Those that the limit leaves no room for must go elsewhere. */
static void take_first_settings(struct client_session *session)
{
    size_t place = 0;
    session->has_settings = true;
    LIST_FOR_EACH (link, &session->streams) {
        struct client_stream *stream = stream_at(link);
        if (++place > session->stream_limit)
            stream_decline(stream, "it has no room for another stream");
        stream_mark_changed(stream);
    }
}

static void take_settings(struct client_session *session)
{
    struct link *first = list_first(&session->streams);
    struct local_endpoint *local = first ? stream_at(first)->attempt->local : NULL;
    session->stream_limit = nghttp2_session_get_remote_settings(
        session->nghttp2, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    if (local)
        local->stream_limit = MAX(session->stream_limit, 1);
    if (!session->has_settings) {
        upstream_save_tls_session(&session->connection, local);
        take_first_settings(session);
    }
}

static int on_frame(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *state)
{
    (void)nghttp2;
    struct client_session *session = state;
    if (frame->hd.stream_id)
        stream_take_frame(session, frame);
    else if (frame->hd.type == NGHTTP2_SETTINGS && !(frame->hd.flags & NGHTTP2_FLAG_ACK))
        take_settings(session);
    else if (frame->hd.type == NGHTTP2_GOAWAY)
        session->is_retired = true;
    return 0;
}

/* A GOAWAY with an error is nghttp2's own answer to a breach of the protocol. */
static int before_frame_sent(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *state)
{
    (void)nghttp2;
    struct client_session *session = state;
    if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code)
        session->fault = nghttp2_http2_strerror(frame->goaway.error_code);
    return 0;
}

static void make_callbacks_and_options(void)
{
    ASSERT(nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0);
    stream_set_callbacks(callbacks);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_before_frame_send_callback(callbacks, before_frame_sent);
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_max_send_header_block_length(options, INT32_MAX);
}

/* Moving bytes */

static void receive(struct client_session *session)
{
    struct upstream_connection *connection = &session->connection;
    const struct slice early = connection->early_input;
    const struct slice bytes = early.len ? early : upstream_read(connection, UPSTREAM_READ_SIZE);
    connection->early_input.len = 0;
    if (bytes.len == 0)
        return;
    session->silent_since = NEVER;
    const ssize_t result =
        nghttp2_session_mem_recv(session->nghttp2, (const uint8_t *)bytes.at, bytes.len);
    if (result < 0)
        session->fault = nghttp2_strerror((int)result);
}

/* Returns whether that was all that nghttp2 had. */
static bool make_frames(struct client_session *session)
{
    struct upstream_connection *connection = &session->connection;
    while (connection->output.len + connection->records.len < BYTES_PER_TURN) {
        const uint8_t *frame;
        const ssize_t len = nghttp2_session_mem_send(session->nghttp2, &frame);
        if (len < 0)
            session->fault = nghttp2_strerror((int)len);
        if (len <= 0)
            return true;
        chain_append(&connection->output, h2_text(frame, (size_t)len));
    }
    return false;
}

static void send_frames(struct client_session *session)
{
    struct upstream_connection *connection = &session->connection;
    h2_top_up_window(session->nghttp2, 0, NGHTTP2_MAX_WINDOW_SIZE);
    const bool is_all = make_frames(session);
    upstream_send(connection);
    if (!is_all && !upstream_has_unsent(connection))
        ask_for_turn(session);
    upstream_await(connection, true);
}

/* Joining and leaving */

static bool has_broken(const struct client_session *session)
{
    return session->connection.has_failed || session->connection.input != INPUT_OPEN ||
           session->fault;
}

static bool takes_streams(const struct client_session *session)
{
    return !session->is_retired && !has_broken(session) && !session->connection.output_is_broken;
}

static bool has_room(const struct client_session *session)
{
    return takes_streams(session) && session->stream_count < session->stream_limit;
}

/* A login would hold for every stream of its connection. */
static void share(struct client_session *session, const struct attempt *attempt)
{
    session->is_retired |= !attempt->local || attempt->affinity;
    if (!has_room(session))
        link_remove(&session->in_shared);
    else if (!link_is_listed(&session->in_shared))
        list_append(&attempt->local->shared, &session->in_shared);
}

static void join(struct client_session *session, struct attempt *attempt)
{
    struct client_stream *stream = ARENA_NEW(attempt->arena, struct client_stream);
    stream->attempt = attempt;
    stream->session = session;
    stream->upload.store = stream->download.store = attempt->arena->store;
    attempt->state = stream;
    list_append(&session->streams, &stream->in_streams);
    session->stream_count++;
    session->silent_since = MIN(session->silent_since, loop_now());
    share(session, attempt);
    if (session->has_settings) {
        stream_mark_changed(stream);
        ask_for_turn(session);
    } else {
        attempt->ops->connecting(attempt);
    }
}

/* Any client can send a gRPC call to a server that has only HTTP/1, which is no fault of its. */
static bool may_lack_http2(const struct client_session *session, const struct attempt *attempt)
{
    return !session->has_settings && session->connection.is_accepted && attempt->local &&
           !attempt->local->stream_limit && attempt->policy->protocol != UPSTREAM_HTTP2;
}

static void leave(struct client_stream *stream)
{
    struct client_session *session = stream->session;
    stream->attempt->is_excused |= may_lack_http2(session, stream->attempt);
    stream_close(stream);
    link_remove(&stream->in_streams);
    link_remove(&stream->in_changed);
    stream->session = NULL;
    session->stream_count--;
    share(session, stream->attempt);
}

/* Its last attempt has left. */
static void rest(struct client_session *session, const struct attempt *last)
{
    link_remove(&session->in_shared);
    if (session->has_settings && has_room(session))
        connection_pool_put(last, &session->connection.pooled);
    else
        pooled_close(&session->connection.pooled);
}

/* A turn */

static void fail_with_session(struct client_stream *stream)
{
    const struct client_session *session = stream->session;
    const struct upstream_connection *connection = &session->connection;
    struct attempt *attempt = stream->attempt;
    if (connection->has_failed) {
        upstream_fail_attempt(connection, attempt);
        stream_fail(stream, attempt->failure, attempt->why);
    } else if (session->fault) {
        stream_fail(stream, REASON_UPSTREAM_INVALID,
                    session->has_settings ? session->fault : "it does not speak HTTP/2");
    } else if (connection->tls_has_failed && !session->has_settings) {
        /* In TLS 1.3, a server's objection to its client shows only at the first read. */
        stream_fail(stream, REASON_UPSTREAM_TLS, upstream_error_text(connection, attempt->arena));
    } else if (!attempt->has_sent && !may_lack_http2(session, attempt)) {
        stream_decline(stream, upstream_error_text(connection, attempt->arena));
    } else {
        stream_fail(stream, REASON_UPSTREAM_CLOSED,
                    upstream_error_text(connection, attempt->arena));
    }
}

/* Those that are over leave, for the list `ended`. */
static void advance_streams(struct client_session *session, struct list *ended)
{
    if (has_broken(session))
        LIST_FOR_EACH (link, &session->streams)
            if (!stream_at(link)->is_over)
                fail_with_session(stream_at(link));
    for (struct link *link; (link = list_first(&session->changed));) {
        struct client_stream *stream = CONTAINER_OF(link, struct client_stream, in_changed);
        link_remove(link);
        stream_advance(stream);
        if (stream->is_over) {
            leave(stream);
            list_append(ended, &stream->in_streams);
        }
    }
}

static void run(void *state, short events)
{
    struct client_session *session = state;
    struct list ended;
    list_init(&ended);
    if ((events & EV_READ) && !has_broken(session))
        receive(session);
    do {
        advance_streams(session, &ended);
        if (session->connection.is_established)
            send_frames(session);
    } while (!list_is_empty(&session->changed) || (has_broken(session) && session->stream_count));

    if (session->stream_count > 0)
        share(session, stream_at(list_first(&session->streams))->attempt);
    else if (!list_is_empty(&ended))
        rest(session, stream_at(list_first(&ended))->attempt);
    else if (!takes_streams(session))
        pooled_close(&session->connection.pooled);

    /* The session may be gone by now, or taken up again by one of these. */
    for (struct link *link; (link = list_first(&ended));) {
        struct attempt *attempt = stream_at(link)->attempt;
        link_remove(link);
        attempt->ops->ended(attempt);
    }
}

static void on_turn(struct mail *mail, unsigned bits)
{
    (void)bits;
    run(CONTAINER_OF(mail, struct client_session, turn), 0);
}

/* A session's life */

static bool has_window(const struct client_session *session)
{
    return nghttp2_session_get_remote_window_size(session->nghttp2) >= LEAST_WINDOW_TO_SHARE;
}

/* Tomcat may never give back the window that a cancelled upload took. */
static bool is_clean(struct pooled_connection *pooled)
{
    const struct client_session *session = session_of(pooled);
    return has_room(session) && has_window(session) &&
           socket_is_quiet(session->connection.watch.fd);
}

static void close_session(struct pooled_connection *pooled)
{
    struct client_session *session = session_of(pooled);
    const bool is_sound = session->has_settings && !has_broken(session);
    if (is_sound) {
        make_frames(session);
        nghttp2_session_terminate_session(session->nghttp2, NGHTTP2_NO_ERROR);
        make_frames(session);
        upstream_send(&session->connection);
    }
    mail_withdraw(session->connection.watch.loop, &session->turn);
    upstream_close(&session->connection, is_sound);
    nghttp2_session_del(session->nghttp2);
    free(session);
}

static const struct pooled_ops pooled_ops = {.is_clean = is_clean, .close = close_session};

/* Its buffers outlive any one request, so they are not from a request's store. */
static struct client_session *open_session(struct attempt *attempt)
{
    static const nghttp2_settings_entry settings[] = {{NGHTTP2_SETTINGS_ENABLE_PUSH, 0}};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_callbacks_and_options);

    struct client_session *session = xcalloc(1, sizeof *session);
    if (!upstream_open(&session->connection, attempt, &pooled_ops, UPSTREAM_HTTP2)) {
        free(session);
        return NULL;
    }
    const uint32_t last_limit = attempt->local ? attempt->local->stream_limit : 0;
    session->stream_limit = last_limit ? last_limit : USUAL_STREAM_LIMIT;
    session->silent_since = NEVER;
    session->connection.user = session;
    session->connection.ready = run;
    session->turn = (struct mail){.name = "speaking HTTP/2 to an upstream", .deliver = on_turn};
    list_init(&session->streams);
    list_init(&session->changed);
    upstream_limit_unsent(&session->connection);
    ASSERT(nghttp2_session_client_new2(&session->nghttp2, callbacks, session, options) == 0);
    ASSERT(nghttp2_submit_settings(session->nghttp2, 0, settings, COUNT_OF(settings)) == 0);
    return session;
}

/* Some servers reopen the connection's window only as their handlers read, so one upload that is
 * left unread keeps it shut. */
static bool has_window_for(const struct client_session *session, const struct attempt *attempt)
{
    const int64_t length = attempt->request->body_length;
    return length == BODY_ABSENT || length == 0 || has_window(session);
}

/* One that is still connecting is as good as new. */
static struct client_session *find_shared(const struct attempt *attempt)
{
    LIST_FOR_EACH (link, &attempt->local->shared) {
        struct client_session *session = CONTAINER_OF(link, struct client_session, in_shared);
        const nanos age = loop_now() - session->connection.pooled.opened_at;
        if (session->has_settings && age >= attempt->policy->max_lifetime) {
            session->is_retired = true;
            link_remove(link);
        } else if (!session->has_settings ||
                   (attempt->reuse != REUSE_NONE && has_window_for(session, attempt))) {
            return session;
        }
    }
    return NULL;
}

static struct client_session *find_session(struct attempt *attempt)
{
    struct client_session *shared =
        attempt->local && !attempt->affinity ? find_shared(attempt) : NULL;
    if (shared)
        return shared;
    struct pooled_connection *idle = connection_pool_take(attempt, &pooled_ops);
    return idle ? session_of(idle) : open_session(attempt);
}

static void start(struct attempt *attempt)
{
    struct client_session *session = find_session(attempt);
    if (session)
        join(session, attempt);
    else
        attempt->ops->ended(attempt);
}

/* HTTP/2 has no half-close but the end of a request, so `half_closes` changes nothing. */
static void resume(struct attempt *attempt)
{
    struct client_stream *stream = attempt->state;
    if (!stream->session || !stream->session->has_settings)
        return;
    stream_mark_changed(stream);
    ask_for_turn(stream->session);
}

static void stop(struct attempt *attempt)
{
    struct client_stream *stream = attempt->state;
    struct client_session *session = stream->session;
    if (!session) {
        link_remove(&stream->in_streams); /* it was among the ended */
        return;
    }
    session->is_retired |= loop_now() - session->silent_since >= SUSPECT_SILENCE;
    leave(stream);
    ask_for_turn(session);
    if (session->stream_count == 0)
        rest(session, attempt);
}

const struct client http2_client = {
    .start = start,
    .resume = resume,
    .stop = stop,
};
