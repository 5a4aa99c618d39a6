/* What the server's and the client's HTTP/2 have in common, on nghttp2. It does no I/O. */
#pragma once

#include "linkd/http/headers.h"

#include <nghttp2/nghttp2.h>

static inline struct slice h2_text(const uint8_t *bytes, size_t len)
{
    return (struct slice){(const char *)bytes, len};
}

/* nghttp2 copies the field, and puts its name in lower case. */
static inline nghttp2_nv h2_field(struct slice name, struct slice value, uint8_t flags)
{
    return (nghttp2_nv){(uint8_t *)name.at, (uint8_t *)value.at, name.len, value.len, flags};
}

/* Puts the headers in `fields`, and returns how many that took. */
size_t h2_list_fields(nghttp2_nv *fields, const struct headers *headers);

/* In the callback that gives a body's last bytes: marks them so, and has any trailers follow. */
void h2_end_body(nghttp2_session *nghttp2, int32_t id, const struct headers *trailers,
                 struct arena *arena, uint32_t *flags);

/* Lets the peer send `full` bytes on a stream, or with 0 on the connection, once it may send no
 * more than half of that. */
void h2_top_up_window(nghttp2_session *nghttp2, int32_t id, int32_t full);
