/* Reading a field that holds a date. */
#pragma once

#include "linkd/http/date.h"
#include "linkd/http/headers.h"

static inline bool field_date(const struct headers *headers, enum header_id id, time_t *when)
{
    return http_date_parse(headers_value(headers, id), when);
}
