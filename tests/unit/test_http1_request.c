#include "transcript.h"
#include "unit.h"

#define GET "GET / HTTP/1.1\r\nHost: h\r\n"
#define POST "POST / HTTP/1.1\r\nHost: h\r\n"
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"
#define CHUNKED_SEEN "POST / host=h unsized <"
#define NEXT GET "\r\n"
#define NEXT_SEEN "GET / host=h <>;"
#define UPGRADE "Connection: keep-alive, Upgrade\r\nUpgrade: "

static const struct head_limits LIMITS = {.bytes = 2 * KIB, .fields = 8};

struct example {
    struct slice input;
    const char *seen;
};

static const struct example VALID[] = {
    {SLICE_INIT(GET "x-a:  1 \t\r\nX-Empty:\r\nX-Blank:  \r\nx-a: 2\xff\r\n\r\n"),
     "GET / host=h [x-a=1] [X-Empty=] [X-Blank=] [x-a=2\xff] <>;"},
    {SLICE_INIT("GET /%2f//a?f[a]=\"{|}\"? HTTP/1.1\r\nHost: [::1]:80\r\n\r\n"),
     "GET /%2f//a?f[a]=\"{|}\"? host=[::1]:80 <>;"},
    {SLICE_INIT("GET /\xe4\xb9\xa6 HTTP/1.1\r\nHost: h\r\n\r\n"), "GET /\xe4\xb9\xa6 host=h <>;"},
    {SLICE_INIT("VERSION-CONTROL / HTTP/1.1\r\nHost: h\r\n\r\n"), "VERSION-CONTROL / host=h <>;"},
    {SLICE_INIT("OPTIONS * HTTP/1.1\r\nHost: h\r\n\r\n"), "OPTIONS * host=h <>;"},
    {SLICE_INIT("OPTIONS http://a HTTP/1.1\r\nHost: h\r\n\r\n"), "OPTIONS * host=a <>;"},
    {SLICE_INIT("GET HTTP://a:8//b?c HTTP/1.1\r\nHost: h\r\n\r\n"), "GET //b?c host=a:8 <>;"},
    {SLICE_INIT("GET https://a?c/d HTTP/1.1\r\nHost: h\r\n\r\n"), "GET /?c/d host=a <>;"},
    {SLICE_INIT("GET / HTTP/1.0\r\n\r\n"), "GET / host= close <>;"},
    {SLICE_INIT("GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n" NEXT),
     "GET / host= <>;" NEXT_SEEN},
    {SLICE_INIT(GET "Connection: x, close\r\n\r\n"), "GET / host=h close <>;"},
    {SLICE_INIT(GET "Proxy-Connection: close\r\n\r\n" NEXT), NEXT_SEEN NEXT_SEEN},
    {SLICE_INIT(GET "X-Hop: 1\r\nConnection: x-hop\r\nTE: trailers\r\nKeep-Alive: 5\r\n\r\n"),
     NEXT_SEEN},
    {SLICE_INIT(POST "Connection: host, content-length\r\nContent-Length: 2\r\n\r\nab" NEXT),
     "POST / host=h length=2 <ab>;" NEXT_SEEN},
    {SLICE_INIT(POST "Content-Length: 0\r\n\r\n\r\n" NEXT), "POST / host=h length=0 <>;" NEXT_SEEN},
    {SLICE_INIT(POST "Expect: 100-Continue\r\nContent-Length: 1\r\n\r\n"),
     "POST / host=h length=1 continue <"},
    {SLICE_INIT(GET "Expect: 100-continue\r\n\r\n"), NEXT_SEEN},
    {SLICE_INIT("PUT / HTTP/1.0\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\na"),
     "PUT / host= length=1 close <a>;"},
    {SLICE_INIT(CHUNKED "2;a=b\r\nab\r\n00A\r\n\r\n0\r\n\r\nxyz\r\n0\r\nX-Sum: 1\r\n\r\n" NEXT),
     CHUNKED_SEEN "ab\r\n0\r\n\r\nxyz>;" NEXT_SEEN},
    {SLICE_INIT(GET UPGRADE "WebSocket\r\n\r\n"), "GET / host=h upgrade=WebSocket <>;"},
    {SLICE_INIT(GET UPGRADE "H2C, a/1,,h2c;x\r\nUpgrade: TLS/1.2, HTTP/2.0, b\r\n\r\n"),
     "GET / host=h upgrade=a/1, b <>;"},
    {SLICE_INIT("GET / HTTP/1.0\r\n" UPGRADE "a\r\n\r\n"), "GET / host= <>;"},
    {SLICE_INIT("GET / HTTP/1.0\n\n"), "GET / host= close <>;"},
    {SLICE_INIT("PUT / HTTP/1.1\nHost: h\nX:\nContent-Length: 2\n\n\r\n" NEXT),
     "PUT / host=h length=2 [X=] <\r\n>;" NEXT_SEEN},
    {SLICE_INIT(CHUNKED "1;a=b;c\r\nx\r\n1 ; a = \"\\\";\"\r\ny\r\n1 \r\nz\r\n0;a;b\r\n\r\n"),
     CHUNKED_SEEN "xyz>;"},
    {SLICE_INIT(GET "Upgrade: websocket\r\n\r\n"), NEXT_SEEN},
    {SLICE_INIT(GET UPGRADE "h2c\r\nHTTP2-Settings: AA\r\n\r\n" NEXT), NEXT_SEEN NEXT_SEEN},
    {SLICE_INIT(POST UPGRADE "websocket\r\n\r\n"), "POST / host=h upgrade=websocket <>;"},
    {SLICE_INIT(GET UPGRADE "websocket\r\nContent-Length: 2\r\n\r\nab" NEXT),
     "GET / host=h length=2 upgrade=websocket <ab>;" NEXT_SEEN},
    {SLICE_INIT(POST UPGRADE "h2c\r\nTransfer-Encoding: Chunked\r\n\r\n1\r\na\r\n0\r\n\r\n" NEXT),
     CHUNKED_SEEN "a>;" NEXT_SEEN},
};

static const struct slice BAD_HEADS[] = {
    SLICE_INIT("\x16"),
    SLICE_INIT("GET /\r\n"),
    SLICE_INIT("GET / HTTP/0.9\r\n"),
    SLICE_INIT("PRI * HTTP/2.0\r\n"),
    SLICE_INIT("GET / RTSP/1.0\r\n"),
    SLICE_INIT("GET /a b HTTP/1.1\r\n"),
    SLICE_INIT("GET / HTTP/1.1\nHost: h\r\n\r\n"),
    SLICE_INIT("GET / HTTP/1.1\nHost: h\n\r\n"),
    SLICE_INIT("GET / HTTP/1.1\nHost: h\nX: a\n b\n\n"),
    SLICE_INIT(GET "\n"),
    SLICE_INIT("Get / HTTP/1.1\r\nHost: h\r\n\r\n"),
    SLICE_INIT("GET  HTTP/1.1\r\nHost: h\r\n\r\n"),
    SLICE_INIT("GET /a\tb HTTP/1.1\r\nHost: h\r\n\r\n"),
    SLICE_INIT("GET /a\0b HTTP/1.1\r\nHost: h\r\n\r\n"),
    SLICE_INIT("GET * HTTP/1.1\r\nHost: h\r\n\r\n"),
    SLICE_INIT("GET a HTTP/1.1\r\nHost: h\r\n\r\n"),
    SLICE_INIT("GET ftp://a/ HTTP/1.1\r\nHost: h\r\n\r\n"),
    SLICE_INIT("GET http://user@a/ HTTP/1.1\r\nHost: h\r\n\r\n"),
    SLICE_INIT("GET http:///a HTTP/1.1\r\nHost: h\r\n\r\n"),
    SLICE_INIT("CONNECT h:443 HTTP/1.1\r\nHost: h\r\n\r\n"),
    SLICE_INIT("CONNECT / HTTP/1.1\r\nHost: h\r\n\r\n"),
    SLICE_INIT("GET / HTTP/1.1\r\n\r\n"),
    SLICE_INIT("GET / HTTP/1.1\r\nHost:\r\n\r\n"),
    SLICE_INIT("GET / HTTP/1.1\r\nHost: a/b\r\n\r\n"),
    SLICE_INIT("GET / HTTP/1.1\r\nHost: a,b\r\n\r\n"),
    SLICE_INIT("GET / HTTP/1.1\r\nHost: a%2eb\r\n\r\n"),
    SLICE_INIT("GET / HTTP/1.1\r\nHost: a..\r\n\r\n"),
    SLICE_INIT("GET / HTTP/1.1\r\nHost: a:1:2\r\n\r\n"),
    SLICE_INIT("GET / HTTP/1.1\r\nHost: [::1\r\n\r\n"),
    SLICE_INIT("GET / HTTP/1.1\r\n Host: h\r\n\r\n"),
    SLICE_INIT(GET "Host: h\r\n\r\n"),
    SLICE_INIT(GET "X: a\r\n b\r\n\r\n"),
    SLICE_INIT(GET "X:\r\n\tb\r\n\r\n"),
    SLICE_INIT(GET "X : a\r\n\r\n"),
    SLICE_INIT(GET "Connection : a\r\n\r\n"),
    SLICE_INIT(GET ": a\r\n\r\n"),
    SLICE_INIT(GET "X\r\n\r\n"),
    SLICE_INIT(GET "X: a\rY: b\r\n\r\n"),
    SLICE_INIT(GET "X: a\nY: b\r\n\r\n"),
    SLICE_INIT(GET "X: a\0b\r\n\r\n"),
    SLICE_INIT(GET "\rX\r\n\r\n"),
    SLICE_INIT(POST "Content-Length: 1\r\nContent-Length: 1\r\n\r\na"),
    SLICE_INIT(POST "Content-Length: 1, 1\r\n\r\na"),
    SLICE_INIT(POST "Content-Length: +1\r\n\r\na"),
    SLICE_INIT(POST "Content-Length : 1\r\n\r\na"),
    SLICE_INIT(POST "Content-Length:\r\n\r\n"),
    SLICE_INIT(POST "Content-Length: 18446744073709551614\r\n\r\n"),
    SLICE_INIT(POST "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
    SLICE_INIT(POST "Transfer-Encoding:\r\nContent-Length: 1\r\n\r\na"),
    SLICE_INIT(POST "Transfer-Encoding:\r\n\r\n"),
    SLICE_INIT(POST "Transfer-Encoding: gzip\r\n\r\n"),
    SLICE_INIT(POST "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"),
    SLICE_INIT(POST "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
    SLICE_INIT("POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
};

/* Each follows a first chunk, `a`. */
static const struct slice BAD_CHUNKS[] = {
    SLICE_INIT("XX0\r\n\r\n"),
    SLICE_INIT("\n0\r\n\r\n"),
    SLICE_INIT("\r\n\r\n0\r\n\r\n"),
    SLICE_INIT("\r\n0\n\r\n"),
    SLICE_INIT("\r\n0x0\r\n\r\n"),
    SLICE_INIT("\r\n1 1\r\nb\r\n0\r\n\r\n"),
    SLICE_INIT("\r\n;a\r\n\r\n"),
    SLICE_INIT("\r\n1;a\0\r\nb\r\n0\r\n\r\n"),
    SLICE_INIT("\r\n-1\r\n\r\n"),
    SLICE_INIT("\r\n10000000000000000\r\n\r\n"),
    SLICE_INIT("\r\n1;a\nb\r\nc\r\n0\r\n\r\n"),
    SLICE_INIT("\r\n1;a=\"\r\n\"\r\nb\r\n0\r\n\r\n"),
    SLICE_INIT("\r\n0\r\nX: a\r\n b\r\n\r\n"),
    SLICE_INIT("\r\n0\r\nGET / HTTP/1.1\r\n\r\n"),
};

static struct arena scratch;

static void expect(struct slice input, const char *seen)
{
    for (size_t longest = 0; longest <= 1; longest++) {
        const struct slice text = transcribe(input, LIMITS, longest, 0);
        ck_assert_msg(strcmp(text.at, seen) == 0, "%.*s\ngave %.200s",
                      SLICE_ARG(slice_upto(input, 200)), text.at);
        transcript_free(text);
    }
}

static struct slice repeat(const char *text, size_t times)
{
    const struct slice piece = slice_of(text);
    char *const all = arena_text(&scratch, piece.len * times);
    for (size_t i = 0; i < times; i++)
        memcpy(all + i * piece.len, piece.at, piece.len);
    return (struct slice){all, piece.len * times};
}

static struct slice around(const char *before, struct slice middle, const char *after)
{
    return ARENA_JOIN(&scratch, slice_of(before), middle, slice_of(after));
}

START_TEST(valid_requests_are_parsed)
{
    for (size_t i = 0; i < COUNT_OF(VALID); i++)
        expect(VALID[i].input, VALID[i].seen);
}
END_TEST

START_TEST(ambiguous_heads_are_refused_before_they_are_announced)
{
    for (size_t i = 0; i < COUNT_OF(BAD_HEADS); i++)
        expect(BAD_HEADS[i], "!bad_request");
    expect(SLICE(POST "Expect: more\r\n\r\n"), "!expectation_failed");
}
END_TEST

START_TEST(a_badly_chunked_body_never_ends)
{
    for (size_t i = 0; i < COUNT_OF(BAD_CHUNKS); i++)
        expect(around(CHUNKED "1\r\na", BAD_CHUNKS[i], ""), CHUNKED_SEEN "a!bad_request");
    expect(SLICE("POST / HTTP/1.1\nHost: h\nTransfer-Encoding: chunked\n\n0\n\n"),
           CHUNKED_SEEN "!bad_request");
}
END_TEST

START_TEST(a_head_may_reach_its_limits_and_no_more)
{
    const size_t room = LIMITS.bytes - strlen(GET "TE: \r\n\r\n");
    expect(around(GET "TE: ", repeat("a", room), "\r\n\r\n"), NEXT_SEEN);
    expect(around(GET "TE: ", repeat("a", room + 1), "\r\n\r\n"), "!head_too_large");
    expect(around(GET, repeat("TE: a\r\n", LIMITS.fields - 1), "\r\n"), NEXT_SEEN);
    expect(around(GET, repeat("TE: a\r\n", LIMITS.fields), "\r\n"), "!head_too_large");
    expect(around("GET /", repeat("a", LIMITS.bytes), ""), "!target_too_long");
    expect(repeat("\r\n", LIMITS.bytes), "!bad_request");
    expect(around(GET "Connection: ", repeat("b,a,", 300), "\r\nA: 1\r\n\r\n"), NEXT_SEEN);
}
END_TEST

START_TEST(framing_is_bounded_but_small_chunks_are_not)
{
    expect(around(CHUNKED, repeat("1\r\na\r\n", 3000), "0\r\n\r\n"),
           around(CHUNKED_SEEN, repeat("a", 3000), ">;").at);
    expect(around(CHUNKED "1;", repeat("e", LIMITS.bytes), ""), CHUNKED_SEEN "!bad_request");
    expect(around(CHUNKED "0\r\n", repeat("X: a\r\n", 400), ""), CHUNKED_SEEN "!head_too_large");

    const char *padded = around("1;", repeat("e", 800), "\r\na\r\n").at;
    expect(around(CHUNKED, repeat(padded, 4), ""), CHUNKED_SEEN "aa!bad_request");
}
END_TEST

START_TEST(a_trickled_head_takes_memory_in_proportion)
{
    const struct head_limits limits = {.bytes = 64 * KIB, .fields = 8};
    const struct slice head = around(GET "X: ", repeat("a", 60 * KIB), "\r\n\r\n");
    struct arena arena = {.store = block_store_create()};
    struct request request;
    struct request_parser *parser = request_parser_create();
    request_parser_begin(parser, &request, &arena, limits);

    for (size_t i = 0; i < head.len; i++) {
        struct slice byte = {head.at + i, 1};
        ASSERT(request_parser_feed(parser, &byte).event ==
               (i + 1 < head.len ? PARSE_MORE : PARSE_HEAD));
    }
    struct block_stats stats = {0};
    block_store_stats(arena.store, &stats);
    ck_assert_uint_lt(stats.used_bytes, 4 * limits.bytes);

    request_parser_destroy(parser);
    arena_free(&arena);
    block_store_destroy(arena.store);
}
END_TEST

/* A few valid requests in a row, with up to two bytes changed. */
static struct slice random_connection(uint64_t *seed)
{
    struct slice requests[3];
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        requests[i] = VALID[random_next(seed) % COUNT_OF(VALID)].input;
    const struct slice input = arena_join(&scratch, requests, COUNT_OF(requests));

    static const char TROUBLE[] = "\r\n \t:;,\"0f\x80";
    for (uint64_t changes = random_next(seed) % 3; changes; changes--) {
        const char byte = TROUBLE[random_next(seed) % sizeof TROUBLE];
        ((char *)input.at)[random_next(seed) % input.len] = byte;
    }
    return input;
}

START_TEST(any_split_gives_the_same_requests)
{
    for (uint64_t round = 0, seed = 1; round < 5000; round++) {
        const struct slice input = random_connection(&seed);
        const struct head_limits limits = {.bytes = 20 + random_next(&seed) % 300, .fields = 4};
        const struct slice whole = transcribe(input, limits, 0, 0);
        const struct slice split = transcribe(input, limits, 1 + round % 40, seed);
        ck_assert_msg(slice_equal(whole, split), "%s\n%s\n%s", input.at, whole.at, split.at);
        transcript_free(whole);
        transcript_free(split);
        arena_free(&scratch);
    }
}
END_TEST

UNIT_MAIN(valid_requests_are_parsed, ambiguous_heads_are_refused_before_they_are_announced,
          a_badly_chunked_body_never_ends, a_head_may_reach_its_limits_and_no_more,
          framing_is_bounded_but_small_chunks_are_not, a_trickled_head_takes_memory_in_proportion,
          any_split_gives_the_same_requests)
