/* The names in `access_log_fields`. */
#pragma once

#include "linkd/base/slice.h"

enum { LOG_FIELDS_MAX = 12, LOG_FIELD_NAME_MAX = 48 };

enum log_source {
    LOG_QUERY,
    LOG_SCHEME,
    LOG_LISTENER,
    LOG_REQUEST_HEADER,
    LOG_RESPONSE_HEADER,
    LOG_COOKIE,
    LOG_PARAMETER,
};

/* False if it is no field's name. `item` is what follows a prefix such as `http_`. */
bool log_field_parse(struct slice name, enum log_source *source, struct slice *item);
