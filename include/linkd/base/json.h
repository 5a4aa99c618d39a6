/* Reading JSON that came from outside, whose shape is not known. */
#pragma once

#include <jansson.h>
#include <string.h>

/* NULL unless it is a string, with no NUL that would cut it short. */
static inline const char *json_as_text(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

/* NULL if `object` is NULL, is no object, or has no such string under `key`. */
static inline const char *json_text(const json_t *object, const char *key)
{
    return json_as_text(json_object_get(object, key));
}
