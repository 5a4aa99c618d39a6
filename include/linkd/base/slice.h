/* A view of bytes that something else owns. It is not NUL-terminated unless its maker says so. */
#pragma once

#include "linkd/base/core.h"

#include <string.h>

struct slice {
    const char *at;
    size_t len;
};

/* clang-format off */
#define SLICE_INIT(literal) {"" literal, sizeof(literal) - 1}
/* clang-format on */
#define SLICE(literal) ((struct slice)SLICE_INIT(literal))
#define SLICE_ARG(text) (int)(text).len, (text).at /* for "%.*s" */

/* NULL gives the empty slice. */
static inline struct slice slice_of(const char *text)
{
    return text ? (struct slice){text, strlen(text)} : SLICE("");
}

static inline struct slice slice_upto(struct slice text, size_t len)
{
    return (struct slice){text.at, MIN(len, text.len)};
}

static inline struct slice slice_from(struct slice text, size_t offset)
{
    return offset < text.len ? (struct slice){text.at + offset, text.len - offset} : SLICE("");
}

static inline bool slice_equal(struct slice a, struct slice b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.at, b.at, a.len) == 0);
}

/* NULL is the same as empty. */
static inline bool text_equal(const char *a, const char *b)
{
    return slice_equal(slice_of(a), slice_of(b));
}

static inline bool slice_starts_with(struct slice text, struct slice prefix)
{
    return slice_equal(slice_upto(text, prefix.len), prefix);
}

static inline char ascii_lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

/* In lower case, for the lowest four bits. */
static inline char hex_digit(uint64_t bits)
{
    return "0123456789abcdef"[bits & 15];
}

/* The value of a hexadecimal digit, or -1. */
int hex_value(char c);

bool slice_equal_nocase(struct slice a, struct slice b);
bool slice_starts_with_nocase(struct slice text, struct slice prefix);
bool slice_ends_with_nocase(struct slice text, struct slice ending);

/* The offset of the first `wanted`, or text.len. */
size_t slice_find(struct slice text, char wanted);

static inline bool slice_has(struct slice text, char wanted)
{
    return slice_find(text, wanted) < text.len;
}

/* All before the first `mark`, which is all of it if there is none. */
static inline struct slice slice_before(struct slice text, char mark)
{
    return slice_upto(text, slice_find(text, mark));
}

bool slice_contains(struct slice text, struct slice part);

/* Without the double quotes around it, if it has both. */
struct slice slice_unquote(struct slice text);

/* Copies the bytes to `*room`, moves that past them, and returns the copy. */
struct slice slice_copy_to(char **room, struct slice text);

/* Without the spaces and tabs at either end. */
struct slice slice_trim(struct slice text);

/* Takes the piece before the next `separator` off `rest`. False once `rest` is empty. */
bool slice_next(struct slice *rest, char separator, struct slice *piece);

/* Decimal digits and nothing else, without overflow. */
bool slice_to_u64(struct slice text, uint64_t *value);

/* Spells `value` in base 10 or 16, somewhere inside `digits`. */
struct digits {
    char text[20];
};
struct slice slice_from_u64(struct digits *digits, uint64_t value, unsigned base);

/* Well mixed, and keyed afresh by each process so that peers cannot choose collisions. */
uint64_t slice_hash(struct slice text);

/* The same in every process, on every machine. */
uint64_t slice_hash_stable(struct slice text);
