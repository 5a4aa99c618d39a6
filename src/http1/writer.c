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
    size_t count = 0;
    if (framing == FRAMING_CHUNKED) {
        closing[count++] = SLICE("Transfer-Encoding: chunked\r\n");
    } else if (length >= 0) {
        closing[count++] = SLICE("Content-Length: ");
        closing[count++] = slice_from_u64(&length_digits, (uint64_t)length, 10);
        closing[count++] = SLICE("\r\n");
    }
    closing[count++] = connection_line(request, response, framing, keep_alive);
    closing[count++] = SLICE("\r\n");

    size_t len = total_len(opening, COUNT_OF(opening)) + total_len(closing, count);
    HEADERS_FOR_EACH (header, &response->headers)
        len += header->name.len + strlen(": ") + header->value.len + strlen("\r\n");

    char *at = put_all(chain_extend(out, len), opening, COUNT_OF(opening));
    HEADERS_FOR_EACH (header, &response->headers) {
        at = put(put(at, header->name), SLICE(": "));
        at = put(put(at, header->value), SLICE("\r\n"));
    }
    put_all(at, closing, count);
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

void http1_write_last_chunk(struct chain *out)
{
    chain_append(out, SLICE("0\r\n\r\n"));
}
