/* UTF-8: checking what is read, and keeping output valid whatever bytes it quotes. */
#pragma once

#include "linkd/base/arena.h"

/* How many bytes the character at the start of `text` has, or 0 if there is no valid one. */
size_t utf8_first_len(struct slice text);
bool utf8_is_valid(struct slice text);

/* Without the byte order mark that some editors put first. */
struct slice utf8_skip_mark(struct slice text);

/* A copy, with a NUL after it, in which `?` stands for each byte that is not valid. */
struct slice utf8_repair(struct arena *arena, struct slice text);
