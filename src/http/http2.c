#include "linkd/http/http2.h"

size_t h2_list_fields(nghttp2_nv *fields, const struct headers *headers)
{
    size_t count = 0;
    HEADERS_FOR_EACH (header, headers) {
        /* An id never comes again, and would only push other fields out of HPACK's table. */
        const bool is_id = header->id == HEADER_X_REQUEST_ID || header->id == HEADER_TRACEPARENT;
        if (header->id != HEADER_UPGRADE) /* which a 426 has, and HTTP/2 forbids */
            fields[count++] =
                h2_field(header->name, header->value, is_id ? NGHTTP2_NV_FLAG_NO_INDEX : 0);
    }
    return count;
}

void h2_end_body(nghttp2_session *nghttp2, int32_t id, const struct headers *trailers,
                 struct arena *arena, uint32_t *flags)
{
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (!trailers)
        return;
    *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    nghttp2_nv *fields = ARENA_ARRAY(arena, nghttp2_nv, trailers->count);
    const int error = nghttp2_submit_trailer(nghttp2, id, fields, h2_list_fields(fields, trailers));
    ASSERT(error == 0);
}

void h2_top_up_window(nghttp2_session *nghttp2, int32_t id, int32_t full)
{
    const int32_t left = id ? nghttp2_session_get_stream_local_window_size(nghttp2, id)
                            : nghttp2_session_get_local_window_size(nghttp2);
    if (left >= 0 && left <= full / 2)
        nghttp2_submit_window_update(nghttp2, NGHTTP2_FLAG_NONE, id, full - left);
}
