/* What the request parser makes of a connection's bytes, as text that tests can compare:
 *
 *     POST /a host=h length=2 close [X=1] <ab>;!bad_request */
#pragma once

#include "linkd/base/chain.h"
#include "linkd/base/random.h"
#include "linkd/http1/request_parser.h"

#include <stdlib.h>

static inline void transcribe_head(struct chain *out, const struct request *request)
{
    chain_printf(out, "%.*s %.*s host=%.*s", SLICE_ARG(request->method), SLICE_ARG(request->target),
                 SLICE_ARG(request->host));
    if (request->body_length == BODY_UNSIZED)
        chain_append(out, SLICE(" unsized"));
    else if (request->body_length != BODY_ABSENT)
        chain_printf(out, " length=%lld", (long long)request->body_length);
    chain_printf(out, "%s%s%s%.*s ", request->keep_alive ? "" : " close",
                 request->expects_continue ? " continue" : "",
                 request->upgrade.len ? " upgrade=" : "", SLICE_ARG(request->upgrade));
    HEADERS_FOR_EACH (header, &request->headers)
        chain_printf(out, "[%.*s=%.*s] ", SLICE_ARG(header->name), SLICE_ARG(header->value));
    chain_append(out, SLICE("<"));
}

/* What the rest of linkd takes for granted. */
static inline void check_validated(const struct request *request, struct head_limits limits)
{
    ASSERT(is_token(request->method) && is_field_value(request->host));
    ASSERT(is_field_value(request->target) &&
           !memchr(request->target.at, ' ', request->target.len));
    ASSERT(slice_starts_with(request->path, SLICE("/")) || slice_equal(request->path, SLICE("*")));
    ASSERT(request->headers.count <= limits.fields);
    HEADERS_FOR_EACH (header, &request->headers) {
        ASSERT(is_token(header->name) && is_field_value(header->value));
        ASSERT(!header_is_hop_by_hop(header->id) && header->id != HEADER_CONTENT_LENGTH);
    }
}

struct transcriber {
    struct request_parser *parser;
    struct head_limits limits;
    struct request request;
    struct arena arena;
    int64_t body_bytes;
    struct chain text;
};

/* False once the connection is beyond use. */
static inline bool transcribe_piece(struct transcriber *t, struct slice input)
{
    for (;;) {
        const struct parse_result result = request_parser_feed(t->parser, &input);
        switch (result.event) {
        case PARSE_MORE:
            ASSERT(input.len == 0);
            return true;
        case PARSE_HEAD:
            check_validated(&t->request, t->limits);
            transcribe_head(&t->text, &t->request);
            t->body_bytes = 0;
            break;
        case PARSE_BODY:
            chain_append(&t->text, result.body);
            t->body_bytes += (int64_t)result.body.len;
            break;
        case PARSE_END:
            ASSERT(t->request.body_length == BODY_UNSIZED ||
                   t->body_bytes == MAX(t->request.body_length, 0));
            chain_append(&t->text, SLICE(">;"));
            arena_free(&t->arena);
            request_parser_begin(t->parser, &t->request, &t->arena, t->limits);
            break;
        case PARSE_ERROR:
            chain_printf(&t->text, "!%s", reason_info(result.reason)->name);
            return false;
        }
    }
}

/* Splits `input` by `seed` into pieces of up to `longest` bytes, or not at all if that is 0. Each
 * piece is freed once it has been fed. The caller frees the text, which ends with a NUL. */
static inline struct slice transcribe(struct slice input, struct head_limits limits, size_t longest,
                                      uint64_t seed)
{
    struct transcriber t = {.parser = request_parser_create(), .limits = limits};
    request_parser_begin(t.parser, &t.request, &t.arena, limits);
    for (bool usable = true; usable && input.len;) {
        const size_t len =
            slice_upto(input, longest ? 1 + random_next(&seed) % longest : SIZE_MAX).len;
        char *const piece = memcpy(xmalloc(len), input.at, len);
        usable = transcribe_piece(&t, (struct slice){piece, len});
        free(piece);
        input = slice_from(input, len);
    }
    request_parser_destroy(t.parser);
    arena_free(&t.arena);

    char *const text = xcalloc(t.text.len + 1, 1);
    return (struct slice){text, chain_read(&t.text, text, t.text.len)};
}

static inline void transcript_free(struct slice text)
{
    free((void *)text.at);
}
