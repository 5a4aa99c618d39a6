/* One line of the access log. It is formatted by hand, since there is one for every request. */
#pragma once

#include "chosen_fields.h"

#include "linkd/base/line_writer.h"
#include "linkd/exchange/exchange.h"

struct access_line {
    char text[LINE_MAX_BYTES];
    size_t len;
};

/* A JSON object and a newline, whatever bytes the finished exchange holds. `chosen` may be NULL. */
struct slice access_line_format(struct access_line *line, const struct exchange *exchange,
                                const struct chosen_fields *chosen, nanos wall);
