/* The %-escapes of RFC 3986, section 2. */
#pragma once

#include "linkd/base/arena.h"

/* One character of a URL. */
struct url_char {
    char value;
    bool is_escaped;
};

/* Takes one off `rest`, which is not empty. A `%` without two hexadecimal digits is itself. */
struct url_char url_char_take(struct slice *rest);

/* Writes one byte, or three in upper case, and returns their end. */
char *url_char_put(char *out, struct url_char c);

/* Whether it never needs an escape. */
bool char_is_unreserved(char c);

/* Whether its escape says something that the character itself does not. */
bool char_is_reserved(char c);

/* `text` as a query's value, or as one segment. */
struct slice escape_component(struct slice text, struct arena *arena);
