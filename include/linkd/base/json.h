/* Reading JSON that came from outside, whose shape is not known. */
#pragma once

#include <jansson.h>

/* NULL if `object` is NULL, is no object, or has no string under `key`. */
static inline const char *json_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}
