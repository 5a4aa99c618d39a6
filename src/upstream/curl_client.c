/* The libcurl client: one attempt as one transfer, by nothing but what libcurl documents.
 *
 * libcurl's callbacks only move bytes and set flags. advance() does the rest once libcurl has
 * returned, and is the only place where a transfer's attempt ends. */
#include "curl_connection.h"

#include <errno.h>

#define CURL_8_TOO_LARGE 100 /* CURLE_TOO_LARGE, which libcurl 7 lacks */

struct stream {
    struct attempt *attempt;
    struct libcurl_connection *connection;
    struct transfer transfer;
    struct curl_slist *fields;
    size_t head_size; /* at least */
    nanos send_by;

    struct chain upload; /* taken, and not yet read by libcurl */
    curl_off_t taken, uploaded;
    bool has_all, upload_is_paused, gave_end;
    bool is_ready;  /* libcurl has its connection */
    bool has_begun; /* and the attempt's owner knows */
    bool is_sent;
};

/* libcurl's callbacks */

/* A second call is libcurl repeating the request by itself, as it would after a 417. */
static int on_ready(void *argument, char *ip, char *local_ip, int port, int local_port)
{
    (void)ip, (void)local_ip, (void)port, (void)local_port;
    struct stream *stream = argument;
    const bool may_send = !stream->is_ready && loop_now() < stream->send_by;
    stream->is_ready = true;
    stream->attempt->has_sent |= may_send;
    transfer_touch(&stream->transfer);
    return may_send ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
}

static size_t on_read(char *to, size_t size, size_t count, void *argument)
{
    struct stream *stream = argument;
    const size_t len = chain_read(&stream->upload, to, size * count);
    stream->upload_is_paused = len == 0 && !stream->has_all;
    stream->gave_end = len == 0 && stream->has_all;
    if (stream->upload_is_paused)
        return CURL_READFUNC_PAUSE;
    transfer_touch(&stream->transfer);
    return len;
}

/* The request */

static void add_field(struct stream *stream, struct slice name, struct slice value)
{
    transfer_add_field(&stream->fields, name, value, stream->attempt->arena);
    stream->head_size += name.len + value.len + strlen(":\r\n");
}

/* A proxy may go by Host, so there it must name the server, as the target does. */
static void set_fields(struct stream *stream)
{
    const struct attempt *attempt = stream->attempt;
    const struct endpoint *endpoint = attempt->endpoint;
    const struct headers *headers = &attempt->request->headers;
    struct digits digits;
    add_field(stream, SLICE("Host"),
              has_forwarding_proxy(endpoint) ? endpoint->authority : attempt_host(attempt));
    add_field(stream, SLICE("X-Request-Timeout-Ms"),
              slice_from_u64(&digits, (uint64_t)MAX(attempt->time_left / MILLISECOND, 1), 10));
    HEADERS_FOR_EACH (header, headers)
        add_field(stream, header->name, header->value);
    if (attempt->request->takes_trailers) {
        add_field(stream, SLICE("TE"), SLICE("trailers"));
        add_field(stream, SLICE("Connection"), SLICE("TE"));
    }

    if (!headers_find(headers, HEADER_ACCEPT))
        transfer_add_line(&stream->fields, "Accept:");
    if (!headers_find(headers, HEADER_EXPECT))
        transfer_add_line(&stream->fields, "Expect:");
    curl_easy_setopt(stream->transfer.easy, CURLOPT_HTTPHEADER, stream->fields);
}

/* A target is a path or `*`, whose absolute form has no path (RFC 9112, 3.2.4). */
static struct slice target_of(const struct attempt *attempt)
{
    const struct slice target = attempt->request->target;
    if (!has_forwarding_proxy(attempt->endpoint))
        return arena_copy(attempt->arena, target);
    return ARENA_JOIN(attempt->arena, SLICE("http://"), attempt->endpoint->authority,
                      slice_starts_with(target, SLICE("/")) ? target : SLICE(""));
}

static void set_request(struct stream *stream)
{
    CURL *easy = stream->transfer.easy;
    const struct attempt *attempt = stream->attempt;
    const struct upstream_request *request = attempt->request;
    const struct slice target = target_of(attempt);
    stream->head_size = request->method.len + target.len + strlen("  HTTP/1.1\r\n\r\n");
    set_fields(stream);
    curl_easy_setopt(easy, CURLOPT_REQUEST_TARGET, target.at);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, arena_copy(attempt->arena, request->method).at);
    curl_easy_setopt(easy, CURLOPT_NOBODY, (long)slice_equal(request->method, SLICE("HEAD")));
    curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, on_ready);
    curl_easy_setopt(easy, CURLOPT_PREREQDATA, stream);

    stream->has_all = request->body_length == BODY_ABSENT || request->body_length == 0;
    if (request->body_length == BODY_ABSENT)
        return;
    curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)MAX(request->body_length, -1));
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, on_read);
    curl_easy_setopt(easy, CURLOPT_READDATA, stream);
}

static void take_body(struct stream *stream)
{
    if (!stream->has_all && stream->upload.len == 0) {
        stream->has_all =
            stream->attempt->ops->take(stream->attempt, &stream->upload) == FLOW_ENDED;
        stream->taken += (curl_off_t)stream->upload.len;
    }
}

static void begin_request(struct stream *stream)
{
    struct attempt *attempt = stream->attempt;
    stream->has_begun = true;
    if (!attempt->is_reused)
        pooled_begin_use(&stream->connection->pooled, attempt);
    attempt->ops->sending(attempt);
    if (!attempt->has_sent)
        attempt_fail_late(attempt);
}

static void follow_upload(struct stream *stream)
{
    struct attempt *attempt = stream->attempt;
    const curl_off_t before = stream->uploaded;
    curl_easy_getinfo(stream->transfer.easy, CURLINFO_SIZE_UPLOAD_T, &stream->uploaded);
    if (stream->uploaded > before && attempt->body_streams && !stream->transfer.has_head)
        attempt->ops->uploaded(attempt);
    stream->is_sent = stream->has_all && stream->uploaded >= stream->taken &&
                      (stream->gave_end || attempt->request->body_length != BODY_UNSIZED);
    if (stream->is_sent)
        attempt->ops->sent(attempt);
}

/* Not to a proxy, which would close both ways and so lose the response. */
static void pass_on_half_close(struct stream *stream)
{
    struct attempt *attempt = stream->attempt;
    const int fd = transfer_socket(&stream->transfer);
    long head_sent = 0;
    curl_easy_getinfo(stream->transfer.easy, CURLINFO_REQUEST_SIZE, &head_sent);
    if (stream->is_sent && (size_t)head_sent >= stream->head_size && fd >= 0 &&
        !attempt->endpoint->proxy)
        attempt->has_half_closed = shutdown(fd, SHUT_WR) == 0;
}

/* The response */

/* tinyproxy up to 1.11.2 says 401 to a wrong password. What it only relays has Via, or the server's
 * own name. */
static bool is_proxys_challenge(const struct response *response)
{
    const struct header *server = headers_find_named(&response->headers, SLICE("Server"));
    return response->status == 407 ||
           (response->status == 401 && !headers_find_named(&response->headers, SLICE("Via")) &&
            server && slice_starts_with(server->value, SLICE("tinyproxy")));
}

static void take_head(struct stream *stream)
{
    struct attempt *attempt = stream->attempt;
    const struct response_parser *parser = &stream->transfer.parser;
    if (!parser->may_reuse)
        pooled_note_closing(&stream->connection->pooled);
    if (parser->response.status == 101)
        attempt_fail(attempt, REASON_UPSTREAM_INVALID,
                     "it switched to a protocol that nobody asked for");
    else if (has_forwarding_proxy(attempt->endpoint) && is_proxys_challenge(&parser->response))
        attempt_fail(attempt, REASON_UPSTREAM_REFUSED, "its proxy wants other credentials");
    else
        attempt->ops->head(attempt, &parser->response);
}

static void receive(struct stream *stream)
{
    struct attempt *attempt = stream->attempt;
    struct transfer *transfer = &stream->transfer;
    struct chain body = {.store = attempt->arena->store};
    for (enum response_event event; !attempt->failure && !transfer->is_whole &&
                                    (event = transfer_parse(transfer, &body)) != RESPONSE_MORE;) {
        if (event == RESPONSE_INTERIM)
            attempt->ops->interim(attempt, &transfer->parser.response);
        else if (event == RESPONSE_HEAD)
            take_head(stream);
        else if (event == RESPONSE_INVALID)
            attempt_fail(attempt, REASON_UPSTREAM_INVALID, transfer->parser.fault);
    }
    attempt->has_heard = transfer->parser.response.status != 0;

    attempt_deliver(attempt, &body);
}

/* libcurl cannot finish while an upload is paused, so any news of a response wakes that too. */
static void regulate(struct stream *stream)
{
    struct attempt *attempt = stream->attempt;
    struct transfer *transfer = &stream->transfer;
    if (!transfer->has_head || transfer->parser.response.status < 300)
        take_body(stream);
    const bool wakes_upload = stream->upload_is_paused &&
                              (transfer->has_head || stream->has_all || stream->upload.len > 0);
    const bool holds = transfer->has_head && attempt->ops->room(attempt) == 0;
    if (wakes_upload || holds != transfer->is_held) {
        stream->upload_is_paused = false;
        transfer_hold(transfer, holds);
    }
    if (attempt->half_closes && !attempt->has_half_closed)
        pass_on_half_close(stream);
}

/* The end */

static enum reason reason_of(CURLcode result, bool is_connected)
{
    switch ((int)result) {
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_SSL_CLIENTCERT:
    case CURLE_PEER_FAILED_VERIFICATION:
        return REASON_UPSTREAM_TLS;
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_WEIRD_SERVER_REPLY:
    case CURLE_BAD_CONTENT_ENCODING:
    case CURLE_OUT_OF_MEMORY: /* libcurl 7's word for a line that is too long */
    case CURL_8_TOO_LARGE:
        return is_connected ? REASON_UPSTREAM_INVALID : REASON_UPSTREAM_REFUSED;
    default:
        return is_connected ? REASON_UPSTREAM_CLOSED : REASON_UPSTREAM_REFUSED;
    }
}

/* libcurl is done, and the response is not. On a connection that was made, a failure to connect or
 * to rewind is libcurl being kept from trying again. */
static void judge_failure(struct stream *stream)
{
    struct attempt *attempt = stream->attempt;
    const struct transfer *transfer = &stream->transfer;
    const struct libcurl_connection *connection = stream->connection;
    const int error = libcurl_connect_error(connection, transfer);
    if (!attempt->has_heard)
        pooled_note_closing(&connection->pooled);
    if (!attempt->is_connected && error)
        attempt_fail_to_connect(attempt, error);
    else if (attempt->is_connected && (transfer->result == CURLE_COULDNT_CONNECT ||
                                       transfer->result == CURLE_SEND_FAIL_REWIND))
        attempt_fail(attempt, REASON_UPSTREAM_CLOSED, "it closed the connection");
    else
        attempt_fail(attempt, reason_of(transfer->result, attempt->is_connected),
                     transfer_error_text(transfer));
}

static bool may_reuse(const struct stream *stream)
{
    const struct transfer *transfer = &stream->transfer;
    return transfer->is_whole && transfer->parser.may_reuse && transfer->input.len == 0 &&
           !transfer->tls_has_more && stream->is_sent && !stream->attempt->has_half_closed &&
           !stream->attempt->failure;
}

static void stop(struct attempt *attempt)
{
    struct stream *stream = attempt->state;
    struct transfer *transfer = &stream->transfer;
    const curl_socket_t idle_socket = may_reuse(stream) ? transfer->idle_socket : CURL_SOCKET_BAD;
    transfer_stop(transfer);
    stream->connection->pooled.may_get_stray_body = transfer->parser.omits_body;
    libcurl_release_connection(stream->connection, attempt, idle_socket);
    curl_slist_free_all(stream->fields);
    chain_clear(&stream->upload);
}

static void end(struct attempt *attempt)
{
    stop(attempt);
    attempt->ops->ended(attempt);
}

/* Events */

static void advance(struct transfer *transfer)
{
    struct stream *stream = CONTAINER_OF(transfer, struct stream, transfer);
    struct attempt *attempt = stream->attempt;
    if (stream->is_ready && !stream->has_begun)
        begin_request(stream);
    if (attempt->has_sent && !stream->is_sent)
        follow_upload(stream);
    receive(stream);

    if (transfer->is_done && !transfer->is_whole && !attempt->failure)
        judge_failure(stream);
    attempt->trailers = transfer->parser.trailers;
    if (transfer->is_whole || attempt->failure)
        end(attempt);
    else if (attempt->has_sent)
        regulate(stream);
}

static void start(struct attempt *attempt)
{
    if (attempt->request->upgrade.len > 0 || attempt->request->is_grpc) {
        attempt_fail_locally(
            attempt, attempt->request->is_grpc ? REASON_GRPC_VIA_PROXY : REASON_UPGRADE_VIA_PROXY,
            "only plain HTTP/1.1 can go through a proxy");
        attempt->ops->ended(attempt);
        return;
    }
    struct stream *stream = attempt->state = ARENA_NEW(attempt->arena, struct stream);
    stream->attempt = attempt;
    stream->connection = libcurl_connect(attempt);
    stream->send_by = loop_now() + attempt->time_left;
    stream->upload.store = attempt->arena->store;
    stream->transfer.easy = stream->connection->easy;
    stream->transfer.progress = advance;
    response_parser_init(&stream->transfer.parser, attempt->arena, attempt->response_limits,
                         attempt->request->method);
    set_request(stream);
    if (!attempt->body_streams)
        take_body(stream);
    if (!transfer_start(&stream->transfer, attempt->loop)) {
        attempt_fail_to_connect(attempt, EMFILE);
        end(attempt);
    }
}

static void resume(struct attempt *attempt)
{
    struct stream *stream = attempt->state;
    advance(&stream->transfer);
}

const struct client libcurl_client = {
    .start = start,
    .resume = resume,
    .stop = stop,
};
