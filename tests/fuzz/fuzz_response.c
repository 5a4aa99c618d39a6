/* Whatever an upstream sends, it reads the same in any pieces, and a response that is accepted
 * means the same once it is written again. */
#include "linkd/http1/response_parser.h"
#include "linkd/http1/writer.h"

static const struct head_limits LIMITS = {.bytes = 400, .fields = 8};
static const struct head_limits ROOMY = {.bytes = 64 * KIB, .fields = 12};

struct reading {
    enum response_event last;
    struct slice written; /* as a client would be sent it */
};

static bool is_over(enum response_event event)
{
    return event == RESPONSE_END || event == RESPONSE_INVALID;
}

static void write_body(struct chain *out, const struct response *head, struct chain *body,
                       enum response_event last)
{
    if (head->body_length != BODY_UNSIZED) {
        chain_move(out, body);
        return;
    }
    http1_write_chunk(out, body);
    if (last == RESPONSE_END)
        http1_write_last_chunk(out, NULL);
}

static struct reading read_in_pieces(struct slice input, size_t step, struct head_limits limits,
                                     struct slice method, struct arena *arena)
{
    struct response_parser parser;
    struct chain out = {0}, body = {0};
    enum response_event event = RESPONSE_MORE;
    response_parser_init(&parser, arena, limits, method);
    for (; input.len && !is_over(event); input = slice_from(input, step)) {
        struct slice bytes = slice_upto(input, step), piece;
        do {
            event = response_parser_feed(&parser, &bytes, &piece);
            if (event == RESPONSE_INTERIM || event == RESPONSE_HEAD)
                http1_write_head(&out, &(struct request){.method = method}, &parser.response, true);
            if (event == RESPONSE_BODY)
                chain_append(&body, piece);
        } while (event != RESPONSE_MORE && !is_over(event));
    }
    write_body(&out, &parser.response, &body, event);
    return (struct reading){event, chain_take_text(&out, arena)};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct slice input = {(const char *)data, size};
    const struct slice method = size % 4 ? SLICE("GET") : SLICE("HEAD");
    struct arena arena = {0};
    const struct reading whole = read_in_pieces(input, size, LIMITS, method, &arena);
    const struct reading split = read_in_pieces(input, 1 + size % 7, LIMITS, method, &arena);
    ASSERT(split.last == whole.last && slice_equal(split.written, whole.written));

    if (whole.last != RESPONSE_INVALID) {
        const struct reading again = read_in_pieces(whole.written, KIB, ROOMY, method, &arena);
        ASSERT(again.last == whole.last && slice_equal(again.written, whole.written));
    }
    arena_free(&arena);
    return 0;
}
