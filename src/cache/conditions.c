/* A client's conditions and ranges, answered from a stored response (RFC 9110, 13 and 14). */
#include "linkd/cache/rules.h"

#include "fields.h"

#include <inttypes.h>

static bool is_weak(struct slice tag)
{
    return slice_starts_with(tag, SLICE("W/"));
}

static struct slice opaque_part(struct slice tag)
{
    return is_weak(tag) ? slice_from(tag, strlen("W/")) : tag;
}

static bool lists_tag(const struct headers *request, struct slice tag)
{
    HEADERS_FOR_EACH (header, request) {
        struct slice list = header->id == HEADER_IF_NONE_MATCH ? header->value : SLICE("");
        for (struct slice held; next_member(&list, &held);)
            if (slice_equal(held, SLICE("*")) ||
                (tag.len && slice_equal(opaque_part(held), opaque_part(tag))))
                return true;
    }
    return false;
}

bool request_is_unmodified(const struct headers *request, const struct response *stored)
{
    if (stored->status < 200 || stored->status >= 300)
        return false;
    if (headers_find(request, HEADER_IF_NONE_MATCH))
        return lists_tag(request, headers_value(&stored->headers, HEADER_ETAG));
    time_t since, modified;
    return field_date(request, HEADER_IF_MODIFIED_SINCE, &since) &&
           (field_date(&stored->headers, HEADER_LAST_MODIFIED, &modified) ||
            field_date(&stored->headers, HEADER_DATE, &modified)) &&
           modified <= since;
}

void head_make_unmodified(struct response *head)
{
    struct headers *headers = &head->headers;
    size_t kept = 0;
    HEADERS_FOR_EACH (header, headers)
        if (header->id == HEADER_CONTENT_LOCATION ||
            !slice_starts_with_nocase(header->name, SLICE("Content-")))
            headers->items[kept++] = *header;
    headers->count = kept;
    *head = (struct response){.status = 304, .headers = *headers, .body_length = BODY_ABSENT};
}

/* Only a strong validator will do, which a date is once the response is a second younger. */
static bool meets_if_range(const struct headers *request, const struct headers *stored)
{
    const struct header *condition = headers_find(request, HEADER_IF_RANGE);
    time_t held, modified, date;
    if (!condition)
        return true;
    if (!http_date_parse(condition->value, &held))
        return condition->value.len && !is_weak(condition->value) &&
               slice_equal(condition->value, headers_value(stored, HEADER_ETAG));
    return field_date(stored, HEADER_LAST_MODIFIED, &modified) && modified == held &&
           field_date(stored, HEADER_DATE, &date) && date > modified;
}

/* False unless it is one range of bytes. One that lies past the end comes out empty. */
static bool parse_range(struct slice text, uint64_t length, struct byte_range *range)
{
    if (!slice_starts_with_nocase(text, SLICE("bytes=")) || !slice_has(text, '-'))
        return false;
    text = slice_trim(slice_from(text, strlen("bytes=")));
    const struct slice before = slice_before(text, '-');
    const struct slice after = slice_from(text, before.len + 1);
    uint64_t first = 0, last = UINT64_MAX;
    if ((before.len && !slice_to_u64(before, &first)) ||
        ((after.len || !before.len) && !slice_to_u64(after, &last)) || last < first)
        return false;
    *range = before.len ? (struct byte_range){MIN(first, length), MIN(last, length - 1) + 1}
                        : (struct byte_range){length - MIN(last, length), length};
    return true;
}

struct byte_range head_apply_range(struct response *head, const struct headers *request,
                                   struct arena *arena)
{
    const uint64_t length = head->body_length >= 0 ? (uint64_t)head->body_length : UINT64_MAX;
    struct byte_range range;
    if (head->status != 200 || head->body_length <= 0 ||
        !parse_range(headers_value(request, HEADER_RANGE), length, &range) ||
        !meets_if_range(request, &head->headers))
        return (struct byte_range){0, length};

    if (range.from == range.to) {
        *head = (struct response){.status = 416};
        headers_add(&head->headers, arena, HEADER_CONTENT_RANGE,
                    arena_printf(arena, "bytes */%" PRIu64, length));
        return range;
    }
    *head = (struct response){
        .status = 206, .headers = head->headers, .body_length = (int64_t)(range.to - range.from)};
    headers_remove(&head->headers, HEADER_CONTENT_RANGE);
    headers_add(&head->headers, arena, HEADER_CONTENT_RANGE,
                arena_printf(arena, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, range.from,
                             range.to - 1, length));
    return range;
}
