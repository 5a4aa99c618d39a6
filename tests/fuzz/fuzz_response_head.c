/* Whatever an upstream sends, a head that is accepted means the same once it is written again. */
#include "linkd/http1/response_parser.h"
#include "linkd/http1/writer.h"

static const struct head_limits LIMITS = {.bytes = 400, .fields = 8};
static const struct head_limits ROOMY = {.bytes = 4 * KIB, .fields = 10};

static enum head_event take_head(struct response_parser *parser, struct slice *input)
{
    enum head_event event = HEAD_MORE;
    while (input->len && event == HEAD_MORE) {
        const struct slice line = slice_upto(*input, slice_find(*input, '\n') + 1);
        *input = slice_from(*input, line.len);
        event = response_parser_line(parser, line);
    }
    return event;
}

static void check_round_trip(const struct response_parser *first, enum head_event event)
{
    const struct response *before = &first->response;
    struct chain out = {0};
    http1_write_head(&out, &(struct request){.method = first->method}, before, true);

    struct response_parser second;
    response_parser_init(&second, first->arena, ROOMY, first->method);
    struct slice written = chain_peek(&out);
    ASSERT(take_head(&second, &written) == event && written.len == 0);
    chain_clear(&out);

    const struct response *after = &second.response;
    ASSERT(after->status == before->status && after->body_length == before->body_length);
    ASSERT(after->headers.count == before->headers.count);
    for (size_t i = 0; i < after->headers.count; i++) {
        ASSERT(slice_equal(after->headers.items[i].name, before->headers.items[i].name));
        ASSERT(slice_equal(after->headers.items[i].value, before->headers.items[i].value));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice input = {(const char *)data, size};
    struct arena arena = {0};
    struct response_parser parser;
    response_parser_init(&parser, &arena, LIMITS, size % 2 ? SLICE("GET") : SLICE("HEAD"));

    enum head_event event;
    do {
        event = take_head(&parser, &input);
        if (event == HEAD_INTERIM || event == HEAD_FINAL)
            check_round_trip(&parser, event);
    } while (event == HEAD_INTERIM);
    arena_free(&arena);
    return 0;
}
