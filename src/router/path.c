#include "linkd/router/path.h"

#include "linkd/base/address.h"

/* One character of a path. */
struct glyph {
    char value;
    size_t len; /* 3 if it was escaped */
};

/* A `%` without two hexadecimal digits stands for itself. */
static struct glyph glyph_at(struct slice path, size_t at)
{
    if (path.at[at] == '%' && path.len - at >= 3) {
        const int high = hex_value(path.at[at + 1]), low = hex_value(path.at[at + 2]);
        if (high >= 0 && low >= 0)
            return (struct glyph){(char)(high * 16 + low), 3};
    }
    return (struct glyph){path.at[at], 1};
}

/* Whether its escape says something that the character itself does not (RFC 3986, 2.2). */
static bool is_reserved(char c)
{
    return c && strchr(":/?#[]@!$&'()*+,;=%\\", c);
}

bool path_has_dot_segment(struct slice path)
{
    size_t dots = 0; /* in the segment so far; anything else makes it 3 */
    for (size_t at = 0; at < path.len;) {
        const struct glyph glyph = glyph_at(path, at);
        const bool separates = glyph.value == '/' || glyph.value == '\\';
        if ((separates || glyph.value == ';' || glyph.value == '\0') && (dots == 1 || dots == 2))
            return true;
        dots = separates ? 0 : glyph.value == '.' ? dots + 1 : 3;
        at += glyph.len;
    }
    return dots == 1 || dots == 2;
}

unsigned path_normalisations(struct slice path)
{
    unsigned relevant = 0;
    for (size_t at = 0; at < path.len;) {
        const struct glyph glyph = glyph_at(path, at);
        if (glyph.len > 1 && is_reserved(glyph.value))
            relevant |= NORMALISE_ESCAPES;
        if (glyph.value == ';')
            relevant |=
                NORMALISE_LATE_PARAMETERS | (glyph.len == 1 ? NORMALISE_EARLY_PARAMETERS : 0);
        else if (glyph.value == '\\')
            relevant |= NORMALISE_BACKSLASH;
        else if (glyph.value != ascii_lower(glyph.value))
            relevant |= NORMALISE_CASE;
        at += glyph.len;
    }
    return relevant;
}

static char *write_glyph(char *out, struct glyph glyph, unsigned flags)
{
    if (glyph.len == 1) {
        *out++ = flags & NORMALISE_CASE ? ascii_lower(glyph.value) : glyph.value;
        return out;
    }
    *out++ = '%';
    *out++ = hex_digit((uint8_t)glyph.value >> 4);
    *out++ = hex_digit((uint8_t)glyph.value);
    return out;
}

struct slice path_normalise(struct slice path, unsigned flags, char *room)
{
    char *out = room;
    bool in_parameters = false;
    for (size_t at = 0; at < path.len;) {
        if (path.at[at] == ';' && flags & NORMALISE_EARLY_PARAMETERS) {
            at += slice_find(slice_from(path, at), '/');
            continue;
        }
        struct glyph glyph = glyph_at(path, at);
        at += glyph.len;
        if (glyph.len > 1 && (flags & NORMALISE_ESCAPES || !is_reserved(glyph.value)))
            glyph.len = 1;

        if (glyph.len == 1 && glyph.value == '\\' && flags & NORMALISE_BACKSLASH)
            glyph.value = '/';
        if (glyph.len == 1 && (glyph.value == ';' || glyph.value == '/'))
            in_parameters = glyph.value == ';' && flags & NORMALISE_LATE_PARAMETERS;
        if (!in_parameters)
            out = write_glyph(out, glyph, flags);
    }
    return (struct slice){room, (size_t)(out - room)};
}

bool path_next_segment(struct slice *rest, struct slice *segment)
{
    if (rest->len == 0)
        return false;
    while (rest->len && rest->at[0] == '/')
        *rest = slice_from(*rest, 1);
    *segment = slice_upto(*rest, slice_find(*rest, '/'));
    *rest = slice_from(*rest, segment->len);
    return true;
}

static bool same_segment(struct slice a, struct slice b, struct arena *arena)
{
    return slice_equal(a, b) || slice_equal(path_normalise(a, 0, arena_text(arena, a.len)),
                                            path_normalise(b, 0, arena_text(arena, b.len)));
}

struct slice path_replace_prefix(struct slice target, struct slice prefix, struct slice replacement,
                                 struct arena *arena)
{
    struct slice rest = slice_upto(target, slice_find(target, '?')), wanted, segment;
    const struct slice query = slice_from(target, rest.len);
    while (path_next_segment(&prefix, &wanted) && wanted.len)
        if (!path_next_segment(&rest, &segment) || !same_segment(segment, wanted, arena))
            return target;

    if (rest.len && replacement.len && replacement.at[replacement.len - 1] == '/')
        replacement.len--;
    else if (!rest.len && !replacement.len)
        replacement = SLICE("/");
    return ARENA_JOIN(arena, replacement, rest, query);
}

struct slice host_name(struct slice host)
{
    struct slice name = authority_split(host).host;
    while (name.len && name.at[name.len - 1] == '.')
        name.len--;
    return name;
}
