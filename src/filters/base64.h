/* cjose 0.6 aborts the program on base64 whose padding follows a lone digit, as in `A===`. So no
 * text from outside reaches it, by itself or inside a token or a key, without this check. */
#pragma once

#include "linkd/base/slice.h"

/* In either alphabet, with or without padding. It leaves the digits themselves for cjose to judge.
 */
static inline bool base64_is_whole(struct slice text)
{
    const size_t digits = slice_find(text, '=');
    return digits % 4 != 1 && slice_starts_with(SLICE("=="), slice_from(text, digits));
}

/* How many bytes it stands for. */
static inline size_t base64_size(struct slice text)
{
    return slice_find(text, '=') * 3 / 4;
}
