/* From an upstream's lines, through the parser and the writer, to what a client is sent. */
#include "linkd/http1/response_parser.h"
#include "linkd/http1/writer.h"
#include "unit.h"

#define OK "HTTP/1.1 200 OK\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n"
#define INVALID "invalid"

static const struct head_limits LIMITS = {.bytes = 200, .fields = 4};
static const struct request GET = {.method = SLICE_INIT("GET")};
static const struct request HEAD = {.method = SLICE_INIT("HEAD")};
static const struct request OLD_GET = {.method = SLICE_INIT("GET"), .version = HTTP_1_0};

static void expect_text(struct chain *chain, const char *expected)
{
    char text[512] = "";
    chain_read(chain, text, sizeof text - 1);
    ck_assert_str_eq(text, expected);
}

static void expect(const struct request *request, const char *received, const char *sent)
{
    struct arena arena = {0};
    struct chain out = {0};
    struct response_parser parser;
    response_parser_init(&parser, &arena, LIMITS, request->method);

    enum head_event event = HEAD_MORE;
    for (struct slice rest = slice_of(received); rest.len && event != HEAD_INVALID;) {
        const struct slice line = slice_upto(rest, slice_find(rest, '\n') + 1);
        rest = slice_from(rest, line.len);
        event = response_parser_line(&parser, line);
        if (event == HEAD_INTERIM || event == HEAD_FINAL)
            http1_write_head(&out, request, &parser.response, true);
    }
    if (event == HEAD_INVALID) {
        chain_clear(&out);
        chain_append(&out, SLICE(INVALID));
    }
    expect_text(&out, sent);
    arena_free(&arena);
}

START_TEST(fields_keep_their_order_and_spelling)
{
    expect(&GET, "HTTP/1.1 404 Gone fishing\r\nb:1 \r\nContent-Length: 02\r\nA:\r\nb: \xff\r\n\r\n",
           "HTTP/1.1 404 Gone fishing\r\nb: 1\r\nA: \r\nb: \xff\r\nContent-Length: 2\r\n\r\n");
    expect(&GET, "HTTP/1.0 200\nA: 1\n\n", OK "A: 1\r\n" CHUNKED "\r\n");
    expect(&GET, "HTTP/1.1 999\r\n\r\n", "HTTP/1.1 999 \r\n" CHUNKED "\r\n");
}
END_TEST

START_TEST(hop_by_hop_fields_stop)
{
    expect(&GET, OK "X: 1\r\nConnection: close, x, content-length\r\nContent-Length: 1\r\n\r\n",
           OK "Content-Length: 1\r\n\r\n");
    expect(&GET, OK "Upgrade: h2\r\nKeep-Alive: 1\r\n" CHUNKED "\r\n", OK CHUNKED "\r\n");
    expect(&GET, "HTTP/1.1 101 Yes\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n",
           "HTTP/1.1 101 Yes\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n");
}
END_TEST

START_TEST(framing_suits_the_request_and_the_status)
{
    expect(&HEAD, OK "Content-Length: 5\r\n\r\n", OK "Content-Length: 5\r\n\r\n");
    expect(&HEAD, OK CHUNKED "\r\n", OK "\r\n");
    expect(&GET, "HTTP/1.1 204 x\r\nContent-Length: 0\r\n\r\n", "HTTP/1.1 204 x\r\n\r\n");
    expect(&GET, "HTTP/1.1 304 x\r\nContent-Length: 5\r\n\r\n",
           "HTTP/1.1 304 x\r\nContent-Length: 5\r\n\r\n");
    expect(&OLD_GET, OK CHUNKED "\r\n", OK "Connection: close\r\n\r\n");
    expect(&OLD_GET, OK "Content-Length: 1\r\n\r\n",
           OK "Content-Length: 1\r\nConnection: keep-alive\r\n\r\n");
}
END_TEST

START_TEST(an_interim_head_leaves_nothing_to_the_next)
{
    expect(&GET, "HTTP/1.1 103 x\r\nLink: a\r\n\r\n" OK "\r\n",
           "HTTP/1.1 103 x\r\nLink: a\r\n\r\n" OK CHUNKED "\r\n");
}
END_TEST

#define TIMES_4(text) text text text text

START_TEST(malformed_ambiguous_and_oversized_heads_are_invalid)
{
    static const char *const HEADS[] = {
        "hello\r\n",
        "\r\n",
        "HTTP/2 200\r\n",
        "HTTP/1.1 20\r\n",
        "HTTP/1.1 099 x\r\n",
        "HTTP/1.1 2000\r\n",
        "HTTP/1.1 200 a\rb\r\n",
        "HTTP/1.1 101 x\r\n\r\n",
        "HTTP/1.0 200 OK\r\n" CHUNKED "\r\n",
        OK "X: cut",
        OK "X\r\n",
        OK ": a\r\n",
        OK "X : a\r\n",
        OK "X: a\r\n b: c\r\n",
        OK "X: a\rY: b\r\n",
        OK "X: a\nY: b\r\n",
        OK "Content-Length: 2x\r\n\r\n",
        OK "Content-Length: 9223372036854775808\r\n\r\n",
        OK "Content-Length: 1\r\nContent-Length: 1\r\n\r\n",
        OK "Content-Length: 1\r\n" CHUNKED "\r\n",
        OK "Transfer-Encoding: gzip, chunked\r\n\r\n",
        OK TIMES_4("X: 1\r\n") "X: 1\r\n",
        OK "X: " TIMES_4(TIMES_4(TIMES_4("abc"))) "\r\n",
        TIMES_4(TIMES_4("HTTP/1.1 102\r\n\r\n")),
    };
    for (size_t i = 0; i < COUNT_OF(HEADS); i++)
        expect(&GET, HEADS[i], INVALID);
}
END_TEST

START_TEST(a_last_answer_says_close)
{
    struct chain out = {0};
    http1_write_head(&out, &GET, &(struct response){.status = 200, .body_length = BODY_ABSENT},
                     false);
    expect_text(&out, OK "Content-Length: 0\r\nConnection: close\r\n\r\n");
}
END_TEST

START_TEST(an_empty_chunk_is_not_the_last)
{
    struct chain out = {0}, body = {0};
    http1_write_chunk(&out, &body);
    chain_append(&body, SLICE("hello world"));
    http1_write_chunk(&out, &body);
    http1_write_last_chunk(&out);
    expect_text(&out, "b\r\nhello world\r\n0\r\n\r\n");
}
END_TEST

UNIT_MAIN(fields_keep_their_order_and_spelling, hop_by_hop_fields_stop,
          framing_suits_the_request_and_the_status, an_interim_head_leaves_nothing_to_the_next,
          malformed_ambiguous_and_oversized_heads_are_invalid, a_last_answer_says_close,
          an_empty_chunk_is_not_the_last)
