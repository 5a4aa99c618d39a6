/* llhttp reads a request's fields and frames its body. This file adds what llhttp leaves out, or
 * does differently from one version to the next: limits, line endings and chunk extensions.
 *
 * A head is gathered in the arena and shown to llhttp whole, so no name or value is ever in pieces
 * or copied twice. A body is shown one run of data, or one line of framing, at a time. */
#include "linkd/http1/request_parser.h"

#include <llhttp.h>
#include <stdlib.h>

#if LLHTTP_VERSION_MAJOR < 9 && !LLHTTP_STRICT_MODE
#error "llhttp 8 accepts smuggled requests unless it is built with LLHTTP_STRICT_MODE=1"
#endif

/* The framing that a chunk may have for free. Extensions beyond it are paid for with data. */
enum { CHUNK_ALLOWANCE = 32 };

enum phase { IN_HEAD, IN_DATA, IN_CHUNK_SIZE, IN_CHUNK_END, IN_TRAILERS, AT_END };

/* The first line of a head decides how all of its lines end. A body's framing is always CRLF. */
enum line_end { ENDS_UNKNOWN, ENDS_CRLF, ENDS_LF };

/* Where a chunk's size line has got to. */
enum size_line { AT_DIGITS, AT_SPACE, AT_EXTENSION, AT_QUOTED, AT_ESCAPED, AT_FAULT };

struct request_parser {
    llhttp_t llhttp;
    struct request *request;
    struct arena *arena;
    struct head_limits limits;
    enum phase phase;

    size_t budget;   /* how many more bytes may come that are not data */
    size_t line_len; /* of the line so far */
    bool after_cr;
    enum line_end line_end;
    enum size_line size_line;

    char *head; /* and then the trailers */
    size_t head_len, head_capacity;
    size_t head_lines;
    size_t fields_start; /* 0 until the request line has been read */

    uint64_t data_left; /* of the chunk, or of a sized body */
};

static int on_name(llhttp_t *llhttp, const char *at, size_t len)
{
    struct request_parser *parser = llhttp->data;
    if (parser->phase == IN_HEAD)
        headers_add_named(&parser->request->headers, parser->arena, (struct slice){at, len},
                          SLICE(""));
    return HPE_OK;
}

static int on_value(llhttp_t *llhttp, const char *at, size_t len)
{
    struct request_parser *parser = llhttp->data;
    if (parser->phase != IN_HEAD)
        return HPE_OK;
    struct headers *headers = &parser->request->headers;
    if (headers->count == 0)
        return HPE_USER;
    headers->items[headers->count - 1].value = slice_trim((struct slice){at, len});
    return HPE_OK;
}

static int on_chunk_size(llhttp_t *llhttp)
{
    struct request_parser *parser = llhttp->data;
    parser->data_left = llhttp->content_length;
    parser->phase = parser->data_left ? IN_DATA : IN_TRAILERS;
    const size_t earned = CHUNK_ALLOWANCE + MIN(parser->data_left, parser->limits.bytes);
    parser->budget = MIN(parser->budget + earned, parser->limits.bytes);
    return HPE_OK;
}

/* The pause also comes before the one for an upgrade, which is not llhttp's to decide. */
static int on_end(llhttp_t *llhttp)
{
    struct request_parser *parser = llhttp->data;
    parser->phase = AT_END;
    return HPE_PAUSED;
}

static const llhttp_settings_t callbacks = {
    .on_header_field = on_name,
    .on_header_value = on_value,
    .on_chunk_header = on_chunk_size,
    .on_message_complete = on_end,
};

struct request_parser *request_parser_create(void)
{
    return xcalloc(1, sizeof(struct request_parser));
}

void request_parser_destroy(struct request_parser *parser)
{
    free(parser);
}

void request_parser_begin(struct request_parser *parser, struct request *request,
                          struct arena *arena, struct head_limits limits)
{
    *parser = (struct request_parser){
        .request = request, .arena = arena, .limits = limits, .budget = limits.bytes};
    *request = (struct request){.body_length = BODY_ABSENT};
}

/* False if llhttp objects, or ends the request before the end of `bytes`. */
static bool execute(struct request_parser *parser, struct slice bytes)
{
    const llhttp_errno_t error = llhttp_execute(&parser->llhttp, bytes.at, bytes.len);
    return error == HPE_OK ||
           (error == HPE_PAUSED && llhttp_get_error_pos(&parser->llhttp) == bytes.at + bytes.len);
}

static struct parse_result failure(enum reason reason)
{
    return (struct parse_result){.event = PARSE_ERROR, .reason = reason};
}

static struct parse_result just(enum parse_event event)
{
    return (struct parse_result){.event = event};
}

enum line { LINE_PARTIAL, LINE_WHOLE, LINE_EMPTY, LINE_INVALID, LINE_OVER_BUDGET };

/* Takes the rest of a line off `input`, or as much as there is. It must end as the others do, and
 * may not be folded onto the one before. */
static enum line take_line(struct request_parser *parser, struct slice *input)
{
    const struct slice allowed = slice_upto(*input, parser->budget);
    if (allowed.len == 0)
        return LINE_OVER_BUDGET;

    const struct slice text = slice_before(allowed, '\n');
    const bool ends = text.len < allowed.len;
    if (text.len) {
        const bool is_folded = parser->line_len == 0 && (text.at[0] == ' ' || text.at[0] == '\t');
        if (is_folded || parser->after_cr || slice_find(text, '\r') < text.len - 1)
            return LINE_INVALID;
        parser->after_cr = text.at[text.len - 1] == '\r';
    }
    const enum line_end end = parser->after_cr ? ENDS_CRLF : ENDS_LF;
    if (ends && parser->line_end != ENDS_UNKNOWN && parser->line_end != end)
        return LINE_INVALID;

    const size_t taken = text.len + ends;
    *input = (struct slice){input->at + taken, input->len - taken};
    parser->budget -= taken;
    parser->line_len += taken;
    if (!ends)
        return LINE_PARTIAL;

    const bool is_empty = parser->line_len == strlen("\n") + parser->after_cr;
    parser->line_end = end;
    parser->line_len = 0;
    parser->after_cr = false;
    return is_empty ? LINE_EMPTY : LINE_WHOLE;
}

/* Some clients follow a body with a line ending. Refusing at once what cannot start a method
 * spares a client that speaks TLS here the wait for a timeout. */
static bool skip_to_method(struct request_parser *parser, struct slice *input)
{
    for (; input->len && (input->at[0] == '\r' || input->at[0] == '\n'); parser->budget--) {
        if (parser->budget == 0)
            return false;
        *input = slice_from(*input, 1);
    }
    return input->len == 0 || (input->at[0] >= 'A' && input->at[0] <= 'Z');
}

/* Takes lines off `input` up to the end of the head. */
static enum reason scan_head(struct request_parser *parser, struct slice *input, bool *is_whole)
{
    while (input->len && !*is_whole) {
        switch (take_line(parser, input)) {
        case LINE_PARTIAL:
            break;
        case LINE_WHOLE:
            if (parser->head_lines++ > parser->limits.fields)
                return REASON_HEAD_TOO_LARGE;
            break;
        case LINE_EMPTY:
            *is_whole = true;
            break;
        case LINE_INVALID:
            return REASON_BAD_REQUEST;
        case LINE_OVER_BUDGET:
            return parser->head_lines ? REASON_HEAD_TOO_LARGE : REASON_TARGET_TOO_LONG;
        }
    }
    return REASON_NONE;
}

/* A head in one piece gets just the room that it needs. Outgrown copies stay in the arena. */
static void gather(struct request_parser *parser, struct slice bytes)
{
    if (bytes.len == 0)
        return;
    const size_t needed = parser->head_len + bytes.len;
    if (needed > parser->head_capacity) {
        parser->head_capacity = MAX(needed, MIN(2 * parser->head_capacity, parser->limits.bytes));
        char *const larger = arena_text(parser->arena, parser->head_capacity);
        if (parser->head_len)
            memcpy(larger, parser->head, parser->head_len);
        parser->head = larger;
    }
    memcpy(parser->head + parser->head_len, bytes.at, bytes.len);
    parser->head_len = needed;
}

static bool take_word(struct slice *line, struct slice *word)
{
    while (slice_next(line, ' ', word))
        if (word->len > 0)
            return true;
    return false;
}

/* llhttp knows a fixed list of methods and only ASCII targets, and a gateway must pass others. So
 * the line is split here, request_validate() checks the pieces, and llhttp sees a stand-in. */
static bool read_request_line(struct request_parser *parser)
{
    struct request *request = parser->request;
    const struct slice head = {parser->head, parser->head_len};
    const size_t lf = slice_find(head, '\n');
    struct slice line = slice_upto(head, lf - (parser->line_end == ENDS_CRLF));
    parser->fields_start = lf + 1;

    if (!take_word(&line, &request->method) || !take_word(&line, &request->target))
        return false;
    line = slice_trim(line);
    request->path = slice_before(request->target, '?');

    if (slice_equal(line, SLICE("HTTP/1.0")))
        request->version = HTTP_1_0;
    return request->version == HTTP_1_0 || slice_equal(line, SLICE("HTTP/1.1"));
}

/* Goes on to the body only if llhttp will frame it as the validated request says. */
static bool begin_body(struct request_parser *parser)
{
    const int64_t length = parser->request->body_length;
    if (parser->phase == AT_END)
        return !request_has_body(parser->request);

    parser->budget = parser->limits.bytes;
    parser->line_end = ENDS_CRLF;
    parser->head_len = parser->head_capacity = 0;
    if (parser->llhttp.flags & F_CHUNKED) {
        parser->phase = IN_CHUNK_SIZE;
        return length == BODY_UNSIZED;
    }
    parser->phase = IN_DATA;
    parser->data_left = parser->llhttp.content_length;
    return length > 0 && parser->data_left == (uint64_t)length;
}

/* A name such as `Id[0]`, which is dropped. A name with a space or a control byte in it might
 * be read as another, so that one is left for llhttp to refuse. */
static bool is_odd_name(struct slice name)
{
    for (size_t i = 0; i < name.len; i++)
        if ((unsigned char)name.at[i] <= ' ' || name.at[i] == 0x7f)
            return false;
    return name.len > 0 && !is_token(name);
}

/* Control bytes but NUL become spaces, in a field whose value linkd does not act on. */
static char *put_clean_line(char *to, struct slice line)
{
    const size_t colon = slice_find(line, ':');
    const struct slice name = slice_upto(line, colon);
    if (colon < line.len && is_odd_name(name))
        return to;
    const enum header_id id = header_identify(name);
    memcpy(to, line.at, line.len);
    for (size_t i = colon; i < line.len && (id == HEADER_OTHER || id == HEADER_COOKIE); i++)
        if (to[i] && !is_field_value((struct slice){to + i, 1}))
            to[i] = ' ';
    return mempcpy(to + line.len, "\r\n", 2);
}

/* The same fields without what is sloppy in them, and with the CRLFs that llhttp needs. */
static struct slice clean_fields(const struct request_parser *parser, struct slice fields)
{
    char *const text = arena_text(parser->arena, fields.len + parser->head_lines);
    char *at = text;
    for (struct slice line; slice_next(&fields, '\n', &line);)
        at = put_clean_line(at, slice_upto(line, line.len - (parser->line_end == ENDS_CRLF)));
    return (struct slice){text, (size_t)(at - text)};
}

static bool read_fields(struct request_parser *parser, struct slice fields)
{
    parser->request->headers.count = 0;
    llhttp_init(&parser->llhttp, HTTP_REQUEST, &callbacks);
    parser->llhttp.data = parser;
    return execute(parser, SLICE("PUT / HTTP/1.1\r\n")) && execute(parser, fields);
}

static struct parse_result finish_head(struct request_parser *parser)
{
    const struct slice fields =
        slice_from((struct slice){parser->head, parser->head_len}, parser->fields_start);
    if (!(parser->line_end == ENDS_CRLF && read_fields(parser, fields)) &&
        !read_fields(parser, clean_fields(parser, fields)))
        return failure(REASON_BAD_REQUEST);
    const enum reason reason = request_validate(parser->request, parser->arena);
    if (reason)
        return failure(reason);
    return begin_body(parser) ? just(PARSE_HEAD) : failure(REASON_BAD_REQUEST);
}

static struct parse_result feed_head(struct request_parser *parser, struct slice *input)
{
    if (parser->head_len == 0 && !skip_to_method(parser, input))
        return failure(REASON_BAD_REQUEST);

    const struct slice before = *input;
    bool is_whole = false;
    const enum reason reason = scan_head(parser, input, &is_whole);
    gather(parser, slice_upto(before, before.len - input->len));

    /* The earlier fault wins, as it would if the input had been split after it. */
    if (parser->head_lines && !parser->fields_start && !read_request_line(parser))
        return failure(REASON_BAD_REQUEST);
    if (reason)
        return failure(reason);
    return is_whole ? finish_head(parser) : just(PARSE_MORE);
}

static struct parse_result feed_data(struct request_parser *parser, struct slice *input)
{
    const struct slice data = slice_upto(*input, MIN(parser->data_left, input->len));
    *input = slice_from(*input, data.len);
    parser->data_left -= data.len;
    if (parser->data_left == 0)
        parser->phase = IN_CHUNK_END; /* unless llhttp now says that the request is over */
    if (!execute(parser, data))
        return failure(REASON_BAD_REQUEST);
    return (struct parse_result){.event = PARSE_BODY, .body = data};
}

static enum size_line size_line_after(enum size_line at, char c)
{
    if (at == AT_DIGITS && hex_value(c) >= 0)
        return AT_DIGITS;
    if (c == '\r' || c == '\n') /* which take_line() allows only at the end */
        return at == AT_QUOTED || at == AT_ESCAPED ? AT_FAULT : MAX(at, AT_SPACE);
    if (!is_field_value((struct slice){&c, 1}))
        return AT_FAULT;
    switch (at) {
    case AT_DIGITS:
    case AT_SPACE:
        if (c == ';')
            return AT_EXTENSION;
        return c == ' ' || c == '\t' ? AT_SPACE : AT_FAULT;
    case AT_EXTENSION:
        return c == '"' ? AT_QUOTED : AT_EXTENSION;
    case AT_QUOTED:
        if (c == '"')
            return AT_EXTENSION;
        return c == '\\' ? AT_ESCAPED : AT_QUOTED;
    case AT_ESCAPED:
        return AT_QUOTED;
    default:
        return AT_FAULT;
    }
}

/* Extensions are checked here and dropped, since versions of llhttp disagree about them. */
static bool execute_size_line(struct request_parser *parser, struct slice piece, bool ends)
{
    size_t digits = 0;
    for (size_t i = 0; i < piece.len; i++) {
        parser->size_line = size_line_after(parser->size_line, piece.at[i]);
        digits += parser->size_line == AT_DIGITS;
    }
    if (parser->size_line == AT_FAULT || !execute(parser, slice_upto(piece, digits)))
        return false;
    if (!ends)
        return true;
    parser->size_line = AT_DIGITS;
    return execute(parser, SLICE("\r\n"));
}

/* llhttp has checked their lines. */
static void take_trailers(struct request_parser *parser)
{
    struct slice rest = {parser->head, parser->head_len};
    for (struct slice line, name; slice_next(&rest, '\n', &line);) {
        line.len -= strlen("\r");
        if (slice_next(&line, ':', &name))
            trailers_add(&parser->request->trailers, parser->arena, name, line);
    }
}

/* Each line must end where llhttp thinks it does. */
static enum reason feed_framing(struct request_parser *parser, struct slice *input)
{
    const enum phase phase = parser->phase;
    const struct slice before = *input;
    const enum line line = take_line(parser, input);
    if (line == LINE_OVER_BUDGET && phase == IN_TRAILERS)
        return REASON_HEAD_TOO_LARGE;
    if (line == LINE_OVER_BUDGET || line == LINE_INVALID)
        return REASON_BAD_REQUEST;
    const struct slice piece = slice_upto(before, before.len - input->len);
    if (phase == IN_CHUNK_SIZE ? !execute_size_line(parser, piece, line != LINE_PARTIAL)
                               : !execute(parser, piece))
        return REASON_BAD_REQUEST;

    bool agrees;
    if (line == LINE_PARTIAL) {
        agrees = parser->phase == phase;
    } else if (phase == IN_CHUNK_SIZE) {
        agrees = parser->phase != IN_CHUNK_SIZE;
    } else if (phase == IN_CHUNK_END) {
        agrees = line == LINE_EMPTY;
        parser->phase = IN_CHUNK_SIZE;
    } else {
        agrees = (line == LINE_EMPTY) == (parser->phase == AT_END);
    }
    if (!agrees)
        return REASON_BAD_REQUEST;
    if (phase == IN_TRAILERS)
        gather(parser, piece);
    if (parser->phase == AT_END)
        take_trailers(parser);
    return REASON_NONE;
}

struct parse_result request_parser_feed(struct request_parser *parser, struct slice *input)
{
    while (parser->phase != AT_END) {
        if (input->len == 0)
            return just(PARSE_MORE);
        if (parser->phase == IN_HEAD)
            return feed_head(parser, input);
        if (parser->phase == IN_DATA)
            return feed_data(parser, input);
        const enum reason reason = feed_framing(parser, input);
        if (reason)
            return failure(reason);
    }
    return just(PARSE_END);
}
