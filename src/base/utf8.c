#include "linkd/base/utf8.h"

size_t utf8_first_len(struct slice text)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const uint8_t *bytes = (const uint8_t *)text.at;
    if (text.len == 0 || bytes[0] < 0x80)
        return MIN(text.len, 1);

    const size_t len = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8 || text.len < len)
        return 0;
    uint32_t code = bytes[0] & (0x7fU >> len);
    for (size_t i = 1; i < len; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= least[len] && code <= 0x10ffff && !is_surrogate ? len : 0;
}

bool utf8_is_valid(struct slice text)
{
    for (size_t len; (len = utf8_first_len(text)) > 0;)
        text = slice_from(text, len);
    return text.len == 0;
}

struct slice utf8_skip_mark(struct slice text)
{
    const struct slice mark = SLICE("\xef\xbb\xbf");
    return slice_starts_with(text, mark) ? slice_from(text, mark.len) : text;
}

struct slice utf8_repair(struct arena *arena, struct slice text)
{
    const struct slice copy = arena_copy(arena, text);
    for (size_t at = 0; at < copy.len;) {
        const size_t len = utf8_first_len(slice_from(copy, at));
        if (len == 0)
            ((char *)copy.at)[at] = '?';
        at += MAX(len, 1);
    }
    return copy;
}
