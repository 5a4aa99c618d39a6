/* The loop's side of a response: the interim responses and the body that a session pulls. */
#include "internal.h"

#include "linkd/exchange/backlog.h"
#include "linkd/http/grpc.h"

const struct response *exchange_pull_interim(struct exchange *exchange)
{
    static const struct response go_on = {.status = 100, .body_length = BODY_ABSENT};
    if (exchange->response == &exchange->own_response || exchange->request.version == HTTP_1_0)
        return NULL;
    if (exchange->owes_continue) {
        exchange->owes_continue = false;
        return &go_on;
    }
    struct interim *interim = atomic_load(exchange->next_interim);
    if (!interim)
        return NULL;
    exchange->next_interim = &interim->next;
    return &interim->head;
}

/* A gRPC client is told why, which is known once the stage is back. */
static enum flow cut_short(struct exchange *exchange)
{
    if (!exchange->request.is_grpc || exchange->response->head.status != 200)
        return FLOW_CUT;
    if (!exchange->reason)
        return FLOW_OPEN;
    struct headers *trailers = ARENA_NEW(&exchange->arena, struct headers);
    grpc_describe_failure(trailers, &exchange->arena, exchange->reason);
    exchange->response->trailers = trailers;
    return FLOW_ENDED;
}

static enum flow take_pipe(struct exchange *exchange, struct chain *out)
{
    bool wake;
    const enum flow flow = pipe_take(&exchange->download, out, &wake);
    if (wake)
        exchange_signal(exchange, FETCH_DOWNLOAD);
    return flow;
}

/* What has left the download pipe before the client asked for it, in the order of the bytes. */
struct read_ahead {
    struct attachment attachment;
    struct backlog backlog;
    struct chain newest; /* so that a client that keeps up costs no disk */
    uint64_t spooled;
};

static void on_backlog_changed(void *exchange)
{
    exchange_advance(exchange);
}

static void drop_read_ahead(struct attachment *attachment)
{
    struct read_ahead *ahead = CONTAINER_OF(attachment, struct read_ahead, attachment);
    backlog_clear(&ahead->backlog);
    chain_clear(&ahead->newest);
}

void exchange_spool_response(struct exchange *exchange, const struct spool_settings *settings)
{
    struct read_ahead *ahead = ARENA_NEW(&exchange->arena, struct read_ahead);
    backlog_init(&ahead->backlog, exchange, settings, on_backlog_changed, exchange);
    ahead->newest.store = exchange->loop_context->store;
    exchange_attach(exchange, &ahead->attachment, drop_read_ahead);
    exchange->read_ahead = ahead;
}

/* It takes until it finds the pipe empty, since only then does the pipe have all its room again. */
void exchange_read_ahead(struct exchange *exchange)
{
    struct read_ahead *ahead = exchange->read_ahead;
    if (!exchange->client || !exchange->response || exchange->response != exchange->fetched ||
        exchange_is_tunnel(exchange))
        return;
    while (backlog_has_room(&ahead->backlog) && ahead->spooled < SPOOL_LIMIT) {
        const size_t before = ahead->newest.len;
        if (take_pipe(exchange, &ahead->newest) != FLOW_OPEN || ahead->newest.len == before)
            return;
        if (ahead->newest.len > block_store_share(exchange->loop_context->store)) {
            ahead->spooled += ahead->newest.len;
            backlog_write(&ahead->backlog, &ahead->newest);
        }
    }
}

static enum flow take_download(struct exchange *exchange, struct chain *out)
{
    struct read_ahead *ahead = exchange->read_ahead;
    if (ahead) {
        const enum flow flow = backlog_read(&ahead->backlog, out);
        if (flow == FLOW_CUT && !exchange->reason)
            exchange->reason = REASON_SPOOL_FAILED;
        if (flow != FLOW_ENDED)
            return flow;
        chain_move(out, &ahead->newest);
    }
    return take_pipe(exchange, out);
}

struct download {
    struct body_stream stream;
    struct exchange *exchange;
};

static enum flow pull_download(struct body_stream *stream, struct chain *out)
{
    return take_download(CONTAINER_OF(stream, struct download, stream)->exchange, out);
}

struct body_stream *exchange_download(struct exchange *exchange)
{
    struct download *download = ARENA_NEW(&exchange->arena, struct download);
    *download = (struct download){{pull_download}, exchange};
    return &download->stream;
}

enum flow exchange_pull_body(struct exchange *exchange, struct chain *out)
{
    const struct client_response *response = exchange->response;
    if (response->is_whole) {
        if (response_has_body(&response->head, exchange->request.method))
            exchange->bytes_out = (uint64_t)response->head.body_length;
        return FLOW_ENDED;
    }
    if (exchange->is_cut)
        return cut_short(exchange);

    const size_t before = out->len;
    const enum flow flow = response->stream ? response->stream->pull(response->stream, out)
                                            : take_download(exchange, out);
    exchange->bytes_out += out->len - before;
    if (flow == FLOW_ENDED)
        exchange->response->trailers = exchange->fetched_trailers;
    return flow == FLOW_CUT ? cut_short(exchange) : flow;
}
