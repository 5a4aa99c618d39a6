/* llhttp judges the framing. It is built strict, for the sake of requests, so each line between
 * the chunks is handed to it clean: with CRLF, and without padding or extensions. */
#include "chunk_decoder.h"

#include <llhttp.h>

/* Of extensions, with no body in between. */
#define MAX_SKIPPED MIB

struct chunk_decoder {
    llhttp_t parser;
    uint64_t data_left;
    bool has_ended;
    char line[40]; /* the start of the current one */
    size_t line_len, skipped;
};

static int on_chunk_header(llhttp_t *parser)
{
    struct chunk_decoder *decoder = parser->data;
    decoder->data_left = parser->content_length;
    decoder->has_ended = parser->content_length == 0;
    return HPE_OK;
}

static bool execute(struct chunk_decoder *decoder, struct slice text)
{
    return llhttp_execute(&decoder->parser, text.at, text.len) == HPE_OK;
}

struct chunk_decoder *chunk_decoder_create(struct arena *arena)
{
    static const llhttp_settings_t settings = {.on_chunk_header = on_chunk_header};
    struct chunk_decoder *decoder = ARENA_NEW(arena, struct chunk_decoder);
    llhttp_init(&decoder->parser, HTTP_RESPONSE, &settings);
    decoder->parser.data = decoder;
    const bool is_primed =
        execute(decoder, SLICE("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"));
    ASSERT(is_primed);
    return decoder;
}

/* `line` has no line ending, and may have lost its tail. */
static bool take_line(struct chunk_decoder *decoder, struct slice line)
{
    if (line.len == 0)
        return execute(decoder, SLICE("\r\n"));
    const struct slice size = slice_trim(slice_before(line, ';'));
    const bool may_be_cut = size.at + size.len == decoder->line + sizeof decoder->line;
    return size.len > 0 && !may_be_cut && !slice_has(size, '\r') && execute(decoder, size) &&
           execute(decoder, SLICE("\r\n"));
}

/* Returns whether the line is now whole. */
static bool gather_line(struct chunk_decoder *decoder, struct slice *bytes, struct slice *line)
{
    const size_t end = slice_find(*bytes, '\n');
    const size_t kept = MIN(end, sizeof decoder->line - decoder->line_len);
    const bool is_whole = end < bytes->len;
    memcpy(decoder->line + decoder->line_len, bytes->at, kept);
    decoder->line_len += kept;
    decoder->skipped += end;
    *bytes = slice_from(*bytes, end + 1);

    *line = (struct slice){decoder->line, decoder->line_len};
    if (line->len > 0 && line->at[line->len - 1] == '\r')
        line->len--;
    if (is_whole)
        decoder->line_len = 0;
    return is_whole;
}

enum response_event chunk_decoder_feed(struct chunk_decoder *decoder, struct slice *bytes,
                                       struct slice *body)
{
    while (bytes->len > 0 && decoder->data_left == 0 && !decoder->has_ended) {
        const bool is_whole = gather_line(decoder, bytes, body);
        if (decoder->skipped > MAX_SKIPPED || (is_whole && !take_line(decoder, *body)))
            return RESPONSE_INVALID;
    }
    if (decoder->has_ended)
        return RESPONSE_END;
    if (bytes->len == 0)
        return RESPONSE_MORE;

    *body = slice_upto(*bytes, MIN(decoder->data_left, bytes->len));
    *bytes = slice_from(*bytes, body->len);
    decoder->data_left -= body->len;
    decoder->skipped = 0;
    return execute(decoder, *body) ? RESPONSE_BODY : RESPONSE_INVALID;
}
