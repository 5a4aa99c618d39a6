#include "linkd/http1/writer.h"

enum framing http1_framing(const struct request *request, const struct response *response)
{
    if (response->status == 101)
        return FRAMING_TUNNEL;
    if (!response_has_body(response, request->method))
        return FRAMING_NONE;
    if (response->body_length != BODY_UNSIZED)
        return FRAMING_LENGTH;
    return request->version == HTTP_1_0 ? FRAMING_CLOSE : FRAMING_CHUNKED;
}

static struct slice connection_line(const struct request *request, const struct response *response,
                                    enum framing framing, bool keep_alive)
{
    if (framing == FRAMING_TUNNEL)
        return SLICE("Connection: Upgrade\r\n");
    if (response->status < 200)
        return SLICE("");

    /* A 426 keeps its Upgrade, which Connection must then name. */
    const bool offers = response->status == 426 && headers_find(&response->headers, HEADER_UPGRADE);
    if (!keep_alive || framing == FRAMING_CLOSE)
        return offers ? SLICE("Connection: Upgrade, close\r\n") : SLICE("Connection: close\r\n");
    if (request->version == HTTP_1_0)
        return offers ? SLICE("Connection: Upgrade, keep-alive\r\n")
                      : SLICE("Connection: keep-alive\r\n");
    return offers ? SLICE("Connection: Upgrade\r\n") : SLICE("");
}

static size_t total_len(const struct slice *pieces, size_t count)
{
    size_t len = 0;
    for (size_t i = 0; i < count; i++)
        len += pieces[i].len;
    return len;
}

static inline char *put(char *at, struct slice text)
{
    return text.len ? mempcpy(at, text.at, text.len) : at;
}

static char *put_all(char *at, const struct slice *pieces, size_t count)
{
    for (size_t i = 0; i < count; i++)
        at = put(at, pieces[i]);
    return at;
}

/* Appends a head in one piece: what comes before its fields, the fields, and what comes after. */
static void write_head(struct chain *out, const struct slice *opening, size_t opening_count,
                       const struct headers *headers, const struct slice *closing,
                       size_t closing_count)
{
    size_t len = total_len(opening, opening_count) + total_len(closing, closing_count);
    HEADERS_FOR_EACH (header, headers)
        len += header->name.len + strlen(": ") + header->value.len + strlen("\r\n");

    char *at = put_all(chain_extend(out, len), opening, opening_count);
    HEADERS_FOR_EACH (header, headers) {
        at = put(put(at, header->name), SLICE(": "));
        at = put(put(at, header->value), SLICE("\r\n"));
    }
    put_all(at, closing, closing_count);
}

/* Returns how many pieces that takes, at most three. */
static size_t spell_framing(struct slice *pieces, bool is_chunked, int64_t length,
                            struct digits *digits)
{
    if (is_chunked) {
        pieces[0] = SLICE("Transfer-Encoding: chunked\r\n");
        return 1;
    }
    if (length < 0)
        return 0;
    pieces[0] = SLICE("Content-Length: ");
    pieces[1] = slice_from_u64(digits, (uint64_t)length, 10);
    pieces[2] = SLICE("\r\n");
    return 3;
}

void http1_write_request(struct chain *out, const struct request *request, nanos time_left)
{
    struct digits time_digits, length_digits;
    const struct slice opening[] = {
        request->method,
        SLICE(" "),
        request->target,
        SLICE(" HTTP/1.1\r\nHost: "),
        request->host,
        SLICE("\r\nX-Request-Timeout-Ms: "),
        slice_from_u64(&time_digits, (uint64_t)MAX(time_left / MILLISECOND, 1), 10),
        SLICE("\r\n"),
    };
    struct slice closing[7];
    size_t count = spell_framing(closing, request->body_length == BODY_UNSIZED,
                                 request->body_length, &length_digits);
    if (request->upgrade.len) {
        closing[count++] = SLICE("Upgrade: ");
        closing[count++] = request->upgrade;
        closing[count++] = SLICE("\r\nConnection: Upgrade\r\n");
    } else if (request->takes_trailers) {
        closing[count++] = SLICE("TE: trailers\r\nConnection: TE\r\n");
    }
    closing[count++] = SLICE("\r\n");
    write_head(out, opening, COUNT_OF(opening), &request->headers, closing, count);
}

void http1_write_head(struct chain *out, const struct request *request,
                      const struct response *response, bool keep_alive)
{
    const enum framing framing = http1_framing(request, response);
    const int64_t length = response_content_length(response, request->method);
    struct digits status_digits, length_digits;

    const struct slice opening[] = {
        SLICE("HTTP/1.1 "),
        slice_from_u64(&status_digits, response->status, 10),
        SLICE(" "),
        response->phrase.len ? response->phrase : status_phrase(response->status),
        SLICE("\r\n"),
    };

    struct slice closing[5];
    size_t count = spell_framing(closing, framing == FRAMING_CHUNKED, length, &length_digits);
    closing[count++] = connection_line(request, response, framing, keep_alive);
    closing[count++] = SLICE("\r\n");
    write_head(out, opening, COUNT_OF(opening), &response->headers, closing, count);
}

void http1_write_chunk(struct chain *out, struct chain *body)
{
    if (body->len == 0)
        return;
    struct digits digits;
    chain_append(out, slice_from_u64(&digits, body->len, 16));
    chain_append(out, SLICE("\r\n"));
    chain_move(out, body);
    chain_append(out, SLICE("\r\n"));
}

void http1_write_last_chunk(struct chain *out, const struct headers *trailers)
{
    write_head(out, &SLICE("0\r\n"), 1, trailers ? trailers : &(struct headers){0}, &SLICE("\r\n"),
               1);
}
