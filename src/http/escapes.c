#include "linkd/http/escapes.h"

#include <ctype.h>

enum { ESCAPE_LEN = 3 };

struct url_char url_char_take(struct slice *rest)
{
    const char *at = rest->at;
    const bool is_escaped =
        at[0] == '%' && rest->len >= ESCAPE_LEN && hex_value(at[1]) >= 0 && hex_value(at[2]) >= 0;
    *rest = slice_from(*rest, is_escaped ? ESCAPE_LEN : 1);
    if (!is_escaped)
        return (struct url_char){at[0], false};
    return (struct url_char){(char)(16 * hex_value(at[1]) + hex_value(at[2])), true};
}

char *url_char_put(char *out, struct url_char c)
{
    static const char digits[] = "0123456789ABCDEF";
    if (!c.is_escaped) {
        *out = c.value;
        return out + 1;
    }
    const char escape[] = {'%', digits[(uint8_t)c.value >> 4], digits[c.value & 15]};
    return mempcpy(out, escape, sizeof escape);
}

bool char_is_unreserved(char c)
{
    return isalnum((unsigned char)c) || slice_has(SLICE("-._~"), c);
}

bool char_is_reserved(char c)
{
    return slice_has(SLICE(":/?#[]@!$&'()*+,;=%\\"), c);
}

struct slice escape_component(struct slice text, struct arena *arena)
{
    char *const start = arena_text(arena, ESCAPE_LEN * text.len), *end = start;
    for (size_t i = 0; i < text.len; i++)
        end = url_char_put(end, (struct url_char){text.at[i], !char_is_unreserved(text.at[i])});
    return (struct slice){start, (size_t)(end - start)};
}
