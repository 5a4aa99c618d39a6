#include "linkd/http1/response_parser.h"

/* Each stays in the arena, where it takes many times the bytes that it came in. */
enum { MAX_INTERIM_HEADS = 256 };

void response_parser_init(struct response_parser *parser, struct arena *arena,
                          struct head_limits limits, struct slice method)
{
    *parser = (struct response_parser){.arena = arena, .limits = limits, .method = method};
}

/* `HTTP/1.1 200 OK`, where the phrase and the space before it are optional. */
static bool read_status_line(struct response_parser *parser, struct slice line)
{
    struct slice version, code;
    uint64_t status;
    if (!slice_next(&line, ' ', &version) || !slice_next(&line, ' ', &code) || code.len != 3 ||
        !slice_to_u64(code, &status) || status < 100 || !is_field_value(line))
        return false;

    if (slice_equal(version, SLICE("HTTP/1.1")))
        parser->version = HTTP_1_1;
    else if (slice_equal(version, SLICE("HTTP/1.0")))
        parser->version = HTTP_1_0;
    else
        return false;

    parser->response = (struct response){
        .status = (uint16_t)status,
        .phrase = arena_copy(parser->arena, line),
        .body_length = BODY_ABSENT,
    };
    return true;
}

/* A folded line starts with a space, so it has no valid name. */
static bool read_field(struct response_parser *parser, struct slice line)
{
    const size_t colon = slice_find(line, ':');
    if (parser->response.headers.count >= parser->limits.fields || colon == line.len ||
        !is_token(slice_upto(line, colon)) || !is_field_value(slice_from(line, colon)))
        return false;

    line = arena_copy(parser->arena, line);
    headers_add_named(&parser->response.headers, parser->arena, slice_upto(line, colon),
                      slice_trim(slice_from(line, colon + 1)));
    return true;
}

static bool settle_body(struct response_parser *parser)
{
    struct response *response = &parser->response;
    if (!declared_body_length(&response->headers, parser->version, &response->body_length))
        return false;
    const bool has_body = response_has_body(response, parser->method);
    parser->omits_body =
        !has_body && (response->body_length > 0 || response->body_length == BODY_UNSIZED);
    if (!has_body)
        response->body_length = response_content_length(response, parser->method);
    else if (response->body_length == BODY_ABSENT)
        response->body_length = BODY_UNSIZED;
    return true;
}

static enum head_event settle_switch(struct response_parser *parser)
{
    struct headers *headers = &parser->response.headers;
    const struct header *found = headers_find(headers, HEADER_UPGRADE);
    if (!found)
        return HEAD_INVALID;
    const struct header upgrade = *found;
    headers_keep_end_to_end(headers);
    headers_append(headers, parser->arena, upgrade);
    return HEAD_FINAL;
}

static enum head_event settle(struct response_parser *parser)
{
    if (!settle_body(parser))
        return HEAD_INVALID;
    if (parser->response.status == 101)
        return settle_switch(parser);
    headers_keep_end_to_end(&parser->response.headers);
    if (parser->response.status >= 200)
        return HEAD_FINAL;
    return ++parser->interim_count > MAX_INTERIM_HEADS ? HEAD_INVALID : HEAD_INTERIM;
}

enum head_event response_parser_line(struct response_parser *parser, struct slice line)
{
    parser->bytes_seen += line.len;
    if (parser->bytes_seen > parser->limits.bytes || !line.len || line.at[line.len - 1] != '\n')
        return HEAD_INVALID;
    const bool is_bare_lf = line.len == 1 || line.at[line.len - 2] != '\r';
    line.len -= is_bare_lf ? 1 : 2;

    if (!parser->in_head) {
        parser->in_head = true;
        parser->uses_bare_lf = is_bare_lf;
        return read_status_line(parser, line) ? HEAD_MORE : HEAD_INVALID;
    }
    /* Some small servers end every line with LF. A lone one was more likely inside a value. */
    if (is_bare_lf != parser->uses_bare_lf)
        return HEAD_INVALID;
    if (line.len)
        return read_field(parser, line) ? HEAD_MORE : HEAD_INVALID;
    parser->in_head = false;
    return settle(parser);
}
