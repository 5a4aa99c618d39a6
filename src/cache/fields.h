/* Reading the fields that several of the rules need. */
#pragma once

#include "linkd/http/date.h"
#include "linkd/http/headers.h"

/* Of the first such field; empty if there is none. */
static inline struct slice field_value(const struct headers *headers, enum header_id id)
{
    const struct header *header = headers_find(headers, id);
    return header ? header->value : SLICE("");
}

static inline bool field_date(const struct headers *headers, enum header_id id, time_t *when)
{
    return http_date_parse(field_value(headers, id), when);
}
