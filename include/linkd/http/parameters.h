/* The `name=value` pairs of a query or of a Cookie header. */
#pragma once

#include "linkd/http/message.h"

/* As they were sent, but for the spaces around them. Without a `=`, the value is empty. */
struct parameter {
    struct slice name, value;
};

/* Takes the pair before the next of `separators` off `rest`. False once `rest` is empty. */
bool parameter_next(struct slice *rest, const char *separators, struct parameter *parameter);

/* Whether `sent` is `text`, once its escapes are decoded and each `+` is a space. */
bool parameter_is(struct slice sent, struct slice text);

/* Whether some application would take the name `sent` for `name`: in any letter case, with one mark
 * for another, or with an index in brackets after it. */
bool parameter_resembles(struct slice sent, struct slice name);

/* Without its `?`. */
static inline struct slice request_query(const struct request *request)
{
    return slice_from(request->target, slice_find(request->target, '?') + 1);
}
