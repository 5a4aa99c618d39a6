/* The head is read a line at a time, since llhttp refuses much that real servers send. */
#include "linkd/http1/response_parser.h"

#include "chunk_decoder.h"

/* Each stays in the arena, where it takes many times the bytes that it came in. */
enum { MAX_INTERIM_HEADS = 256 };

enum { MAX_QUOTED = 120 };

/* Trailers past the limit on a head are left out. Past this, they may never end. */
#define MAX_TRAILERS MIB

void response_parser_init(struct response_parser *parser, struct arena *arena,
                          struct head_limits limits, struct slice method)
{
    *parser = (struct response_parser){.arena = arena, .limits = limits, .method = method};
}

static struct slice grow(struct growing_text *text, struct slice more, struct arena *arena)
{
    if (text->len + more.len >= text->capacity) {
        text->capacity = 2 * (text->len + more.len) + 1;
        char *larger = arena_text(arena, text->capacity);
        text->at = text->len ? memcpy(larger, text->at, text->len) : larger;
    }
    memcpy(text->at + text->len, more.at, more.len);
    text->len += more.len;
    return (struct slice){text->at, text->len};
}

/* A copy with a space for each control byte. */
static struct slice copy_clean(struct slice text, struct arena *arena, bool *was_clean)
{
    char *copy = memcpy(arena_text(arena, text.len), text.at, text.len);
    *was_clean = is_field_value(text);
    for (size_t i = 0; !*was_clean && i < text.len; i++)
        if (!is_field_value((struct slice){copy + i, 1}))
            copy[i] = ' ';
    return (struct slice){copy, text.len};
}

static enum response_event refuse(struct response_parser *parser, const char *fault,
                                  struct slice line)
{
    bool was_clean;
    line = copy_clean(slice_upto(line, MAX_QUOTED), parser->arena, &was_clean);
    parser->fault = arena_printf(parser->arena, "%s: \"%.*s\"", fault, SLICE_ARG(line)).at;
    return RESPONSE_INVALID;
}

static enum response_event refuse_field(struct response_parser *parser, const char *fault,
                                        const struct header *field)
{
    return refuse(parser, fault, ARENA_JOIN(parser->arena, field->name, SLICE(": "), field->value));
}

/* The head's lines */

/* `HTTP/1.1 200 OK`, where the phrase and the space before it are optional. IIS may say `403.1`. */
static enum response_event read_status_line(struct response_parser *parser, struct slice line)
{
    struct slice rest = slice_from(line, strlen("HTTP/1.")), minor_digits, code;
    uint64_t minor, status;
    if (!slice_starts_with(line, SLICE("HTTP/1.")) || !slice_next(&rest, ' ', &minor_digits) ||
        !slice_to_u64(minor_digits, &minor))
        return refuse(parser, "its response starts with no status line", line);
    parser->is_http_1_1 = minor >= 1; /* a later minor version is read as the latest known */
    rest = slice_trim(rest);
    if (!slice_next(&rest, ' ', &code) || slice_find(code, '.') != 3 ||
        !slice_to_u64(slice_upto(code, 3), &status) || status < 100)
        return refuse(parser, "its response has no valid status", line);

    bool was_clean;
    parser->response = (struct response){
        .status = (uint16_t)status,
        .phrase = slice_trim(copy_clean(rest, parser->arena, &was_clean)),
        .body_length = BODY_ABSENT,
    };
    parser->place = AT_FIELDS;
    return RESPONSE_MORE;
}

static bool is_framing(enum header_id id)
{
    return id == HEADER_CONTENT_LENGTH || id == HEADER_TRANSFER_ENCODING;
}

static enum response_event read_continuation(struct response_parser *parser, struct slice line)
{
    struct headers *headers = &parser->response.headers;
    if (parser->dropped_last_field)
        return RESPONSE_MORE;
    if (headers->count == 0)
        return refuse(parser, "its response has a line that continues no field", line);

    struct header *field = &headers->items[headers->count - 1];
    struct growing_text *value = &parser->folded_value;
    bool was_clean;
    const struct slice more = slice_trim(copy_clean(line, parser->arena, &was_clean));
    if (value->len == 0)
        grow(value, field->value, parser->arena);
    if (value->len > 0 && more.len > 0)
        grow(value, SLICE(" "), parser->arena);
    field->value = grow(value, more, parser->arena);
    parser->has_doubtful_framing |= is_framing(field->id);
    return RESPONSE_MORE;
}

static bool has_space(struct slice text)
{
    return slice_has(text, ' ') || slice_has(text, '\t');
}

static enum response_event read_field(struct response_parser *parser, struct slice line)
{
    struct headers *headers = &parser->response.headers;
    if (headers->count >= parser->limits.fields)
        return refuse(parser, "its response has more fields than limits.header_fields", line);

    bool was_clean;
    line = copy_clean(line, parser->arena, &was_clean);
    const size_t colon = slice_find(line, ':');
    const struct slice name = slice_trim(slice_upto(line, colon));
    const bool is_valid = is_token(name) && colon < line.len;
    if (name.at != line.at || (!is_valid && colon > 0 && (!name.len || has_space(name))))
        return refuse(parser, "its response has a line that is no field", line);

    /* A field with an odd name such as `X-Id[0]`, with no colon or with no name is dropped. */
    parser->has_doubtful_framing |= colon == line.len;
    parser->dropped_last_field = !is_valid;
    parser->folded_value = (struct growing_text){0};
    if (!is_valid)
        return RESPONSE_MORE;
    headers_add_named(headers, parser->arena, name, slice_trim(slice_from(line, colon + 1)));
    parser->has_doubtful_framing |=
        (!was_clean || name.len < colon) && is_framing(headers->items[headers->count - 1].id);
    return RESPONSE_MORE;
}

/* The whole head */

struct framing_fields {
    bool is_chunked;
    int64_t length;
    unsigned count;
    const struct header *bad_coding, *bad_length;
};

static void note_coding(struct framing_fields *found, const struct header *field, struct slice item)
{
    if (slice_equal_nocase(item, SLICE("chunked")))
        found->is_chunked = true;
    else if (!slice_equal_nocase(item, SLICE("identity")))
        found->bad_coding = field;
}

static void note_length(struct framing_fields *found, const struct header *field, struct slice item)
{
    uint64_t length;
    if (!slice_to_u64(item, &length) || length > INT64_MAX ||
        (found->length != BODY_ABSENT && found->length != (int64_t)length))
        found->bad_length = field;
    else
        found->length = (int64_t)length;
}

static struct framing_fields find_framing(const struct headers *headers)
{
    struct framing_fields found = {.length = BODY_ABSENT};
    HEADERS_FOR_EACH (field, headers) {
        if (!is_framing(field->id))
            continue;
        struct slice rest = field->value, item = rest;
        for (slice_next(&rest, ',', &item);;) {
            found.count++;
            (field->id == HEADER_CONTENT_LENGTH ? note_length : note_coding)(&found, field,
                                                                             slice_trim(item));
            if (!slice_next(&rest, ',', &item))
                break;
        }
    }
    return found;
}

/* Chunks win over a length (RFC 9112, 6.3). A server that sends both may not agree with linkd on
 * where its response ends, so its connection is not reused. */
static enum response_event read_framing(struct response_parser *parser)
{
    struct response *response = &parser->response;
    const struct framing_fields found = find_framing(&response->headers);
    if (found.bad_coding)
        return refuse_field(parser, "its response has an unknown coding", found.bad_coding);
    if (found.bad_length && !found.is_chunked)
        return refuse_field(parser, "its response has no one length", found.bad_length);
    parser->has_doubtful_framing |= found.is_chunked && found.count > 1;

    response->body_length = found.is_chunked ? BODY_UNSIZED : found.length;
    if (response->status == 101) {
        response->body_length = BODY_ABSENT;
        parser->body_end = UNTIL_CLOSE;
    } else if (!response_has_body(response, parser->method)) {
        parser->omits_body = found.is_chunked || found.length > 0;
        response->body_length = response_content_length(response, parser->method);
    } else if (response->body_length >= 0) {
        parser->body_left = (uint64_t)response->body_length;
    } else {
        response->body_length = BODY_UNSIZED;
        parser->body_end = found.is_chunked ? UNTIL_LAST_CHUNK : UNTIL_CLOSE;
    }
    return RESPONSE_HEAD;
}

/* A 101 says what it switches to, and a 426 what it would. */
static void keep_end_to_end(struct response *response, struct arena *arena)
{
    const bool keeps_upgrade = response->status == 101 || response->status == 426;
    const struct header *found =
        keeps_upgrade ? headers_find(&response->headers, HEADER_UPGRADE) : NULL;
    const struct header upgrade = found ? *found : (struct header){0};
    headers_keep_end_to_end(&response->headers);
    if (found)
        headers_append(&response->headers, arena, upgrade);
}

static enum response_event end_head(struct response_parser *parser)
{
    struct response *response = &parser->response;
    parser->dropped_last_field = false;
    if (response->status < 200 && response->status != 101) {
        parser->place = AT_STATUS;
        keep_end_to_end(response, parser->arena);
        return ++parser->interim_count <= MAX_INTERIM_HEADS
                   ? RESPONSE_INTERIM
                   : refuse(parser, "it sent too many interim responses", response->phrase);
    }
    if (read_framing(parser) == RESPONSE_INVALID)
        return RESPONSE_INVALID;
    parser->place = AT_BODY;
    parser->may_reuse = parser->is_http_1_1 && parser->body_end != UNTIL_CLOSE &&
                        !parser->has_doubtful_framing &&
                        !headers_have_token(&response->headers, HEADER_CONNECTION, SLICE("close"));
    keep_end_to_end(response, parser->arena);
    return RESPONSE_HEAD;
}

/* The body is whole by now, so a line that is no field is only left out. */
static enum response_event read_trailer(struct response_parser *parser, struct slice line)
{
    if (line.len == 0) {
        parser->place = AT_END;
        return RESPONSE_END;
    }
    const size_t colon = slice_find(line, ':');
    if (colon < line.len && parser->bytes_seen <= parser->limits.bytes)
        trailers_add(&parser->trailers, parser->arena, slice_upto(line, colon),
                     slice_from(line, colon + 1));
    return RESPONSE_MORE;
}

static enum response_event read_line(struct response_parser *parser, struct slice line)
{
    if (line.len > 0 && line.at[line.len - 1] == '\r')
        line.len--;
    if (parser->place == AT_STATUS)
        return read_status_line(parser, line);
    if (parser->place == AT_TRAILERS)
        return read_trailer(parser, line);
    if (line.len == 0)
        return end_head(parser);
    const bool is_folded = line.at[0] == ' ' || line.at[0] == '\t';
    return is_folded ? read_continuation(parser, line) : read_field(parser, line);
}

static enum response_event feed_lines(struct response_parser *parser, struct slice *bytes)
{
    enum response_event event = RESPONSE_MORE;
    while (event == RESPONSE_MORE && bytes->len > 0) {
        struct slice line = slice_before(*bytes, '\n');
        const bool is_whole = line.len < bytes->len;
        *bytes = slice_from(*bytes, line.len + 1);
        parser->bytes_seen += line.len + is_whole;
        const bool is_over = parser->bytes_seen > parser->limits.bytes;
        if (is_over && parser->place == AT_TRAILERS) /* enough to tell it from an empty line */
            line = slice_upto(line, parser->partial_line.len < 2 ? 2 : 0);
        if (!is_whole || parser->partial_line.len > 0)
            line = grow(&parser->partial_line, line, parser->arena);
        if (is_over && parser->place != AT_TRAILERS)
            return refuse(parser, "its response's head is over limits.response_head", line);
        if (parser->bytes_seen > MAX_TRAILERS)
            return refuse(parser, "its response's trailers are over 1 MiB", line);
        if (is_whole) {
            parser->partial_line.len = 0;
            event = read_line(parser, line);
        }
    }
    return event;
}

/* The body */

static enum response_event feed_chunks(struct response_parser *parser, struct slice *bytes,
                                       struct slice *body)
{
    if (!parser->chunks)
        parser->chunks = chunk_decoder_create(parser->arena);
    const enum response_event event = chunk_decoder_feed(parser->chunks, bytes, body);
    if (event == RESPONSE_INVALID)
        return refuse(parser, "its response has a broken chunk", *body);
    if (event != RESPONSE_END)
        return event;
    parser->place = AT_TRAILERS;
    parser->bytes_seen = 0;
    return feed_lines(parser, bytes);
}

enum response_event response_parser_feed(struct response_parser *parser, struct slice *bytes,
                                         struct slice *body)
{
    if (parser->place == AT_END)
        return RESPONSE_END;
    if (parser->place != AT_BODY)
        return feed_lines(parser, bytes);
    if (parser->body_end == UNTIL_LAST_CHUNK)
        return feed_chunks(parser, bytes, body);
    const bool is_sized = parser->body_end == UNTIL_LENGTH;
    if (is_sized && parser->body_left == 0)
        return RESPONSE_END;

    *body = is_sized ? slice_upto(*bytes, MIN(parser->body_left, bytes->len)) : *bytes;
    *bytes = slice_from(*bytes, body->len);
    parser->body_left -= is_sized ? body->len : 0;
    return body->len > 0 ? RESPONSE_BODY : RESPONSE_MORE;
}
