/* Whatever frames a client sends, and however they are split, the HTTP/2 session starts only
 * requests that are fit to forward, writes only whole frames, and gives back all its memory.
 *
 * The first byte of the input chooses the size of the pieces and what else befalls the connection.
 * The rest follows the client's preface and SETTINGS. */
#include "../../src/server/http2.h"
#include "../../src/server/internal.h"
#include "../unit/transcript.h"

enum { PIECE_BITS = 15, DRAINS = 16, TIMES_OUT = 32, IS_ABANDONED = 64, NEVER_READS = 128 };

static const struct limit_settings limits = {
    .request_head = 2 * KIB,
    .header_fields = 16,
    .http2_streams = 4,
    .body_progress = 1,
    .buffer_memory = 64 * KIB,
};

static void respond(struct exchange *exchange, uint16_t status, size_t len)
{
    struct chain body = {.store = exchange->arena.store};
    if (len)
        memset(chain_extend(&body, len), 'x', len);
    exchange_respond(exchange, &(struct response){.status = status}, &body);
}

static void on_body(struct exchange *exchange)
{
    respond(exchange, 200, 1);
}

/* The length of the target chooses a small answer, a large one, reading the body, or no answer. */
static void on_request(struct exchange *exchange)
{
    check_validated(&exchange->request,
                    (struct head_limits){limits.request_head, limits.header_fields});
    const size_t choice = exchange->request.target.len % 4;
    if (choice == 1 || choice == 2)
        respond(exchange, 200, choice == 1 ? 2 : 70 * KIB);
    else if (choice == 3)
        exchange_read_body(exchange, (struct body_rules){.buffer = 100, .max = 100}, on_body);
}

static void on_failure(struct exchange *exchange, enum reason reason)
{
    respond(exchange, reason_info(reason)->status, 0);
}

static void on_finish(struct exchange *exchange)
{
    (void)exchange;
}

static void read_frames(struct chain *output)
{
    while (output->len > 0) {
        uint8_t header[H2_FRAME_HEADER_SIZE];
        ASSERT(chain_read(output, (char *)header, sizeof header) == sizeof header);
        chain_drop(output, (size_t)(header[0] << 16 | header[1] << 8 | header[2]));
    }
}

static void advance(struct connection *connection, bool reads)
{
    for (bool has_read = true; has_read && !connection->ending;) {
        http2_session.advance(connection->session);
        has_read = reads && connection->output.len > 0;
        if (reads)
            read_frames(&connection->output);
    }
}

static void converse(struct connection *connection, uint8_t plan, struct slice input)
{
    const size_t piece = (plan & PIECE_BITS) ? (plan & PIECE_BITS) : input.len;
    const bool reads = !(plan & NEVER_READS);
    http2_session.receive(connection->session, SLICE(NGHTTP2_CLIENT_MAGIC "\0\0\0\4\0\0\0\0\0"));
    for (struct slice rest = input; rest.len && !connection->ending;) {
        http2_session.receive(connection->session, slice_upto(rest, piece));
        rest = slice_from(rest, piece);
        connection->is_draining = (plan & DRAINS) && rest.len < input.len / 2;
        advance(connection, reads);
    }
    if ((plan & TIMES_OUT) && !connection->ending)
        http2_session.time_out(connection->session);
    if ((plan & IS_ABANDONED) && !connection->ending)
        http2_session.abandon(connection->session, REASON_DRAINING);
    connection->peer_has_ended = connection->input_has_ended = true;
    advance(connection, reads);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct exchange_handler handler = {on_request, on_failure, on_finish};
    static struct server server = {.loop_context.handler = &handler};
    if (size == 0)
        return 0;
    if (!server.loop_context.loop)
        server.loop_context.loop = loop_create("fuzz");

    struct block_budget budget = {0};
    server.loop_context.store = block_store_create();
    block_store_join(server.loop_context.store, &budget);
    block_budget_set(&budget, limits.buffer_memory);
    struct connection connection = {
        .server = &server,
        .loop_context = &server.loop_context,
        .limits = &limits,
        .peer = {.is_unix = true, .listener = SLICE("")},
        .output = {.store = server.loop_context.store},
    };
    connection.session = http2_session.create(&connection);
    converse(&connection, data[0], (struct slice){(const char *)data + 1, size - 1});

    http2_session.destroy(connection.session, REASON_NONE);
    mail_withdraw(server.loop_context.loop, &connection.rerun);
    chain_clear(&connection.output);
    ASSERT(server.loop_context.live == 0 && block_store_destroy(server.loop_context.store) == 0);
    return 0;
}
