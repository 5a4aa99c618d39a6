/* From an upstream's lines, through the parser and the writer, to what a client is sent. */
#include "linkd/http1/response_parser.h"
#include "linkd/http1/writer.h"
#include "unit.h"

#define OK "HTTP/1.1 200 OK\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n"
#define INVALID "invalid"
#define TIMES_4(text) text text text text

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

/* Gives what a client would be sent, with the body unframed and `$` at its end. */
static void forward(const struct request *request, struct slice received, size_t step,
                    struct response_parser *parser, struct chain *out)
{
    for (; received.len; received = slice_from(received, step)) {
        struct slice bytes = slice_upto(received, step), body;
        for (enum response_event event; (event = response_parser_feed(parser, &bytes, &body));) {
            if (event == RESPONSE_INTERIM || event == RESPONSE_HEAD)
                http1_write_head(out, request, &parser->response, true);
            if (event == RESPONSE_BODY)
                chain_append(out, body);
            if (event == RESPONSE_INVALID)
                chain_clear(out);
            if (event == RESPONSE_END || event == RESPONSE_INVALID) {
                chain_append(out, event == RESPONSE_END ? SLICE("$") : SLICE(INVALID));
                return;
            }
        }
    }
}

/* Whole, and a byte at a time. Returns whether the connection could be used again. */
static bool expect(const struct request *request, const char *received, const char *sent)
{
    struct arena arena = {0};
    struct response_parser parser;
    for (size_t step = 1; step <= KIB; step *= KIB) {
        struct chain out = {0};
        response_parser_init(&parser, &arena, LIMITS, request->method);
        forward(request, slice_of(received), step, &parser, &out);
        expect_text(&out, sent);
    }
    arena_free(&arena);
    return parser.may_reuse;
}

START_TEST(fields_keep_their_order_and_spelling)
{
    expect(&GET, "HTTP/1.1 404 Gone fishing\r\nb:1 \r\nContent-Length: 02\r\nA:\r\nb: \xff\r\n\r\n",
           "HTTP/1.1 404 Gone fishing\r\nb: 1\r\nA: \r\nb: \xff\r\nContent-Length: 2\r\n\r\n");
    expect(&GET, "HTTP/1.0 200\nA: 1\n\n", OK "A: 1\r\n" CHUNKED "\r\n");
    expect(&GET, "HTTP/1.2 200\r\n\r\n", OK CHUNKED "\r\n");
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
    expect(&HEAD, OK "Content-Length: 5\r\n\r\n", OK "Content-Length: 5\r\n\r\n$");
    expect(&HEAD, OK CHUNKED "\r\n", OK "\r\n$");
    expect(&GET, "HTTP/1.1 204 x\r\nContent-Length: 0\r\n\r\n", "HTTP/1.1 204 x\r\n\r\n$");
    expect(&GET, "HTTP/1.1 304 x\r\nContent-Length: 5\r\n\r\n",
           "HTTP/1.1 304 x\r\nContent-Length: 5\r\n\r\n$");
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

START_TEST(sloppy_fields_come_out_clean)
{
    expect(&GET, OK "A : 1\r\nB: 2;\n \t3\r\n\t4\r\n\n", OK "A: 1\r\nB: 2; 3 4\r\n" CHUNKED "\r\n");
    expect(&GET,
           OK "A: 1\x01"
              "2\r3\x7f\r\nB:\r\n 4\r\n\r\n",
           OK "A: 1 2 3\r\nB: 4\r\n" CHUNKED "\r\n");
    expect(&GET, OK "A: 1\r\nB[0]: 2\r\n 3\r\n\r\n", OK "A: 1\r\n" CHUNKED "\r\n");
    ck_assert(!expect(&GET, OK "A\r\nContent-Length: 0\r\n\r\n", OK "Content-Length: 0\r\n\r\n$"));
    expect(&GET, "HTTP/1.1 403.1 No\r\n\r\n", "HTTP/1.1 403 No\r\n" CHUNKED "\r\n");
    expect(&GET, "HTTP/1.1  200 a\rb\r\n\r\n", "HTTP/1.1 200 a b\r\n" CHUNKED "\r\n");
    expect(&GET, "HTTP/1.1 426 x\r\nUpgrade: a\r\nConnection: upgrade\r\nContent-Length: 0\r\n\r\n",
           "HTTP/1.1 426 x\r\nUpgrade: a\r\nContent-Length: 0\r\nConnection: Upgrade\r\n\r\n$");
}
END_TEST

#define TWO "Content-Length: 2\r\n"
#define CHUNKS "\r\n2\r\nok\r\n0\r\n\r\n"

START_TEST(framing_in_two_minds_is_the_connections_last)
{
    ck_assert(expect(&GET, OK TWO "\r\nok", OK TWO "\r\nok$"));
    ck_assert(expect(&GET, OK TWO "Content-Length: 2, 2\r\n\r\nok", OK TWO "\r\nok$"));
    ck_assert(expect(&GET, OK TWO "Transfer-Encoding: identity\r\n\r\nok", OK TWO "\r\nok$"));
    ck_assert(expect(&GET, OK CHUNKED CHUNKS, OK CHUNKED "\r\nok$"));
    ck_assert(!expect(&GET, OK "Content-Length: 9\r\n" CHUNKED CHUNKS, OK CHUNKED "\r\nok$"));
    ck_assert(!expect(&GET, OK CHUNKED CHUNKED CHUNKS, OK CHUNKED "\r\nok$"));
    ck_assert(!expect(&GET, "HTTP/1.0 200 OK\r\n" CHUNKED CHUNKS, OK CHUNKED "\r\nok$"));
    ck_assert(!expect(&GET, OK "Content-Length : 2\r\n\r\nok", OK TWO "\r\nok$"));
    ck_assert(!expect(&GET, OK "Content-Length:\r\n 2\r\n\r\nok", OK TWO "\r\nok$"));
    ck_assert(!expect(&GET, OK TWO "Connection: close\r\n\r\nok", OK TWO "\r\nok$"));
}
END_TEST

START_TEST(chunks_may_be_sloppy_but_not_broken)
{
    expect(&GET, OK CHUNKED "\r\n1;a=b;c=\"d\"\r\no\r\n001 \nk\n0\nA: 1\r\n b\n\n",
           OK CHUNKED "\r\nok$");
    expect(&GET, OK CHUNKED "\r\n2\r\nok\r\n0\r\nA: 1\r\n", OK CHUNKED "\r\nok");
#define LONG_TRAILERS OK CHUNKED "\r\n0\r\nA: " TIMES_4(TIMES_4(TIMES_4("abcd"))) "\r\nB\n\rC\r\n"
    expect(&GET, LONG_TRAILERS, OK CHUNKED "\r\n");
    expect(&GET, LONG_TRAILERS "\r\n", OK CHUNKED "\r\n$");
    expect(&GET, OK CHUNKED "\r\n" TIMES_4("         ") "00001\r\n\r\n", INVALID);
    static const char *const BROKEN[] = {
        OK CHUNKED "\r\n\r\n",        OK CHUNKED "\r\nz\r\n",
        OK CHUNKED "\r\n-1\r\n",      OK CHUNKED "\r\n1 1\r\n",
        OK CHUNKED "\r\n1\r\nok\r\n", OK CHUNKED "\r\n1\r\no;\r\n",
        OK CHUNKED "\r\n1\r\r\n",     OK CHUNKED "\r\n10000000000000000\r\n",
    };
    for (size_t i = 0; i < COUNT_OF(BROKEN); i++)
        expect(&GET, BROKEN[i], INVALID);
}
END_TEST

START_TEST(malformed_ambiguous_and_oversized_heads_are_invalid)
{
    static const char *const HEADS[] = {
        "hello\r\n",
        "\r\n",
        "HTTP/2 200\r\n",
        "HTTP/1.1 20\r\n",
        "HTTP/1.1 099 x\r\n",
        "HTTP/1.1 2000\r\n",
        OK "X Y\r\n",
        "HTTP/1.1 20.1\r\n",
        OK "X Y: a\r\n",
        OK " X: a\r\n",
        OK "Content-Length:\r\n\r\n",
        OK "Content-Length: 2x\r\n\r\n",
        OK "Content-Length: 9223372036854775808\r\n\r\n",
        OK "Content-Length: 1\r\nContent-Length: 2\r\n\r\n",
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
    http1_write_last_chunk(&out, NULL);
    expect_text(&out, "b\r\nhello world\r\n0\r\n\r\n");
}
END_TEST

UNIT_MAIN(fields_keep_their_order_and_spelling, hop_by_hop_fields_stop,
          framing_suits_the_request_and_the_status, an_interim_head_leaves_nothing_to_the_next,
          sloppy_fields_come_out_clean, framing_in_two_minds_is_the_connections_last,
          chunks_may_be_sloppy_but_not_broken, malformed_ambiguous_and_oversized_heads_are_invalid,
          a_last_answer_says_close, an_empty_chunk_is_not_the_last)
