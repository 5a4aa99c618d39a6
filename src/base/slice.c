#include "linkd/base/slice.h"

#include "linkd/base/random.h"

#include <endian.h>

static uint64_t hash_key;

__attribute__((constructor)) static void choose_hash_key(void)
{
    hash_key = random_u64();
}

int hex_value(char c)
{
    if (c >= '0' && c <= '9')
        return c - '0';
    const char lower = ascii_lower(c);
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

bool slice_equal_nocase(struct slice a, struct slice b)
{
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++)
        if (ascii_lower(a.at[i]) != ascii_lower(b.at[i]))
            return false;
    return true;
}

bool slice_starts_with_nocase(struct slice text, struct slice prefix)
{
    return slice_equal_nocase(slice_upto(text, prefix.len), prefix);
}

bool slice_ends_with_nocase(struct slice text, struct slice ending)
{
    return text.len >= ending.len &&
           slice_equal_nocase(slice_from(text, text.len - ending.len), ending);
}

size_t slice_find(struct slice text, char wanted)
{
    const char *found = text.len ? memchr(text.at, wanted, text.len) : NULL;
    return found ? (size_t)(found - text.at) : text.len;
}

bool slice_contains(struct slice text, struct slice part)
{
    return part.len == 0 || (text.len > 0 && memmem(text.at, text.len, part.at, part.len));
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

struct slice slice_trim(struct slice text)
{
    while (text.len && is_blank(text.at[text.len - 1]))
        text.len--;
    while (text.len && is_blank(text.at[0]))
        text = slice_from(text, 1);
    return text;
}

bool slice_next(struct slice *rest, char separator, struct slice *piece)
{
    if (rest->len == 0)
        return false;
    *piece = slice_before(*rest, separator);
    *rest = slice_from(*rest, piece->len + 1);
    return true;
}

bool slice_to_u64(struct slice text, uint64_t *value)
{
    uint64_t total = 0;
    for (size_t i = 0; i < text.len; i++) {
        const unsigned digit = (unsigned)(text.at[i] - '0');
        if (digit > 9 || __builtin_mul_overflow(total, 10, &total) ||
            __builtin_add_overflow(total, digit, &total))
            return false;
    }
    *value = total;
    return text.len > 0;
}

struct slice slice_from_u64(struct digits *digits, uint64_t value, unsigned base)
{
    size_t start = sizeof digits->text;
    do {
        const uint64_t rest = base == 10 ? value / 10 : value / 16; /* constants divide quickly */
        digits->text[--start] = hex_digit(value - rest * base);
        value = rest;
    } while (value);
    return (struct slice){digits->text + start, sizeof digits->text - start};
}

static uint64_t hash_with(uint64_t key, struct slice text)
{
    uint64_t hash = random_mix(key + text.len);
    for (; text.len; text = slice_from(text, sizeof hash)) {
        uint64_t word = 0;
        memcpy(&word, text.at, MIN(text.len, sizeof word));
        hash = random_mix(hash ^ le64toh(word));
    }
    return hash;
}

uint64_t slice_hash(struct slice text)
{
    return hash_with(hash_key, text);
}

uint64_t slice_hash_stable(struct slice text)
{
    return hash_with(0, text);
}

struct slice slice_unquote(struct slice text)
{
    const bool is_quoted = text.len >= 2 && text.at[0] == '"' && text.at[text.len - 1] == '"';
    return is_quoted ? (struct slice){text.at + 1, text.len - 2} : text;
}

struct slice slice_copy_to(char **room, struct slice text)
{
    const struct slice copy = {*room, text.len};
    if (text.len > 0)
        *room = mempcpy(*room, text.at, text.len);
    return copy;
}
