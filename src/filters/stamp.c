/* Gives every response its X-Request-Id, and a Date if it has none. */
#include "filter.h"

#include "linkd/http/date.h"

static void stamp(const struct exchange *exchange, struct filter_state state, struct outgoing *head)
{
    (void)state;
    struct headers *headers = &head->response->headers;
    bool has_date = false, has_id = false;
    HEADERS_FOR_EACH (header, headers) {
        has_date |= header->id == HEADER_DATE;
        has_id |= header->id == HEADER_X_REQUEST_ID;
    }
    if (!has_date)
        headers_add(headers, head->arena, HEADER_DATE, http_date_format(time(NULL), head->arena));
    if (has_id)
        headers_remove(headers, HEADER_X_REQUEST_ID);
    headers_add(headers, head->arena, HEADER_X_REQUEST_ID, context_of(exchange)->request_id);
}

const struct filter stamp_filter = {.on_head = stamp};
