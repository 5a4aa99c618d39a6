#include "linkd/http/message.h"

bool method_is_safe(struct slice method)
{
    static const struct slice safe[] = {
        SLICE_INIT("GET"),   SLICE_INIT("HEAD"),   SLICE_INIT("OPTIONS"), SLICE_INIT("TRACE"),
        SLICE_INIT("QUERY"), SLICE_INIT("SEARCH"), SLICE_INIT("REPORT"),  SLICE_INIT("PROPFIND"),
    };
    for (size_t i = 0; i < COUNT_OF(safe); i++)
        if (slice_equal(method, safe[i]))
            return true;
    return false;
}

bool method_is_idempotent(struct slice method)
{
    return method_is_safe(method) || slice_equal(method, SLICE("PUT")) ||
           slice_equal(method, SLICE("DELETE"));
}

bool declared_body_length(const struct headers *headers, enum http_version version, int64_t *length)
{
    const struct header *framing = NULL;
    HEADERS_FOR_EACH (header, headers) {
        if (header->id != HEADER_CONTENT_LENGTH && header->id != HEADER_TRANSFER_ENCODING)
            continue;
        if (framing)
            return false;
        framing = header;
    }

    if (!framing) {
        *length = BODY_ABSENT;
        return true;
    }
    if (framing->id == HEADER_TRANSFER_ENCODING) {
        *length = BODY_UNSIZED;
        return version == HTTP_1_1 && slice_equal_nocase(framing->value, SLICE("chunked"));
    }
    uint64_t declared;
    if (!slice_to_u64(framing->value, &declared) || declared > INT64_MAX)
        return false;
    *length = (int64_t)declared;
    return true;
}

bool request_has_body(const struct request *request)
{
    return request->body_length > 0 || request->body_length == BODY_UNSIZED;
}

bool response_has_body(const struct response *response, struct slice method)
{
    return response->status >= 200 && response->status != 204 && response->status != 304 &&
           !slice_equal(method, SLICE("HEAD"));
}

int64_t response_content_length(const struct response *response, struct slice method)
{
    if (response->status < 200 || response->status == 204)
        return BODY_ABSENT;
    if (response->body_length == BODY_ABSENT && response_has_body(response, method))
        return 0;
    return response->body_length >= 0 ? response->body_length : BODY_ABSENT;
}

struct slice response_media_type(const struct response *response)
{
    const struct header *type = headers_find(&response->headers, HEADER_CONTENT_TYPE);
    return type ? slice_trim(slice_before(type->value, ';')) : SLICE("");
}

bool response_is_endless(const struct response *response)
{
    return response->status == 101 ||
           slice_equal_nocase(response_media_type(response), SLICE("text/event-stream"));
}
