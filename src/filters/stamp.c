/* Gives every response its X-Request-Id, and a Date if it has none. */
#include "filter.h"

#include <time.h>

/* Each thread spells the time once a second. */
static struct slice http_date(struct arena *arena)
{
    static _Thread_local time_t spelled_at;
    static _Thread_local char text[sizeof "Thu, 01 Jan 1970 00:00:00 GMT"];
    const time_t now = time(NULL);
    if (now != spelled_at) {
        struct tm parts;
        strftime(text, sizeof text, "%a, %d %b %Y %H:%M:%S GMT", gmtime_r(&now, &parts));
        spelled_at = now;
    }
    return arena_copy(arena, (struct slice){text, sizeof text - 1});
}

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
        headers_add(headers, head->arena, HEADER_DATE, http_date(head->arena));
    if (has_id)
        headers_remove(headers, HEADER_X_REQUEST_ID);
    headers_add(headers, head->arena, HEADER_X_REQUEST_ID, context_of(exchange)->request_id);
}

const struct filter stamp_filter = {.on_head = stamp};
