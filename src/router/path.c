#include "linkd/router/path.h"

#include "linkd/base/address.h"

#include "linkd/http/escapes.h"

static bool separates(char c)
{
    return c == '/' || c == '\\';
}

bool path_is_plain(struct slice path)
{
    for (size_t i = 1; i < path.len; i++)
        if (path.at[i] == '%' || (path.at[i] == '.' && separates(path.at[i - 1])))
            return false;
    return true;
}

/* Whether some upstream would find a segment of `wanted` dots and nothing else. */
static bool has_dot_segment(struct slice rest, size_t wanted)
{
    size_t dots = 0; /* in the segment so far; anything else makes it 3 */
    while (rest.len) {
        const char c = url_char_take(&rest).value;
        if ((separates(c) || c == ';' || c == '\0') && dots == wanted)
            return true;
        dots = separates(c) ? 0 : c == '.' ? dots + 1 : 3;
    }
    return dots == wanted;
}

bool path_climbs(struct slice path)
{
    return has_dot_segment(path, 2);
}

/* For one decoding. */
static unsigned flags_that_matter(struct slice rest)
{
    unsigned flags = has_dot_segment(rest, 1) ? NORMALISE_KEEP_DOTS : 0;
    while (rest.len) {
        const struct url_char c = url_char_take(&rest);
        if (c.is_escaped && char_is_reserved(c.value))
            flags |= NORMALISE_ESCAPES;
        if (c.value == ';')
            flags |= NORMALISE_LATE_PARAMETERS | (c.is_escaped ? 0 : NORMALISE_EARLY_PARAMETERS);
        else if (c.value == '\\')
            flags |= NORMALISE_BACKSLASH;
        else if (c.value != ascii_lower(c.value))
            flags |= NORMALISE_CASE;
    }
    return flags;
}

static bool has_escape(struct slice rest)
{
    while (rest.len)
        if (url_char_take(&rest).is_escaped)
            return true;
    return false;
}

unsigned path_normalisations(struct slice path, struct arena *scratch)
{
    const unsigned once = flags_that_matter(path);
    if (!slice_has(path, '%'))
        return once;
    const struct slice decoded = path_normalise(path, NORMALISE_ESCAPES | NORMALISE_KEEP_DOTS,
                                                arena_text(scratch, path.len));
    const unsigned between = once & NORMALISE_LATE_PARAMETERS ? NORMALISE_MIDDLE_PARAMETERS : 0;

    /* Only between two decodings can a parameter end at `%2F` and yet not at a backslash. */
    if (!has_escape(decoded) && !(between && once & NORMALISE_BACKSLASH))
        return once;
    return once | NORMALISE_TWICE | between |
           (flags_that_matter(decoded) & ~(unsigned)NORMALISE_EARLY_PARAMETERS);
}

/* At the end of a segment. */
static char *drop_dot(const char *start, char *end, unsigned flags)
{
    const bool is_dot = end - start >= 2 && end[-1] == '.' && end[-2] == '/';
    return is_dot && !(flags & NORMALISE_KEEP_DOTS) ? end - 1 : end;
}

/* It never writes past what it has read, so `rest` may lie in `room`. */
static struct slice decode_once(struct slice rest, unsigned flags, char *room)
{
    char *out = room;
    bool in_parameters = false;
    while (rest.len) {
        if (rest.at[0] == ';' && flags & NORMALISE_EARLY_PARAMETERS) {
            rest = slice_from(rest, slice_find(rest, '/'));
            continue;
        }
        struct url_char c = url_char_take(&rest);
        c.is_escaped = c.is_escaped && !(flags & NORMALISE_ESCAPES) && char_is_reserved(c.value);
        if (flags & NORMALISE_CASE)
            c.value = ascii_lower(c.value);
        if (!c.is_escaped && c.value == '\\' && flags & NORMALISE_BACKSLASH)
            c.value = '/';
        if (!c.is_escaped && c.value == '/')
            out = drop_dot(room, out, flags);
        if (!c.is_escaped && (c.value == ';' || c.value == '/'))
            in_parameters = c.value == ';' && flags & NORMALISE_LATE_PARAMETERS;
        if (!in_parameters)
            out = url_char_put(out, c);
    }
    return (struct slice){room, (size_t)(drop_dot(room, out, flags) - room)};
}

struct slice path_normalise(struct slice path, unsigned flags, char *room)
{
    if (!(flags & NORMALISE_TWICE))
        return decode_once(path, flags, room);
    const unsigned early = flags & NORMALISE_EARLY_PARAMETERS;
    const unsigned middle = flags & NORMALISE_MIDDLE_PARAMETERS ? NORMALISE_EARLY_PARAMETERS : 0;
    path = decode_once(path, early | NORMALISE_ESCAPES | NORMALISE_KEEP_DOTS, room);
    return decode_once(path, (flags & ~early) | middle | NORMALISE_ESCAPES, room);
}

bool path_next_segment(struct slice *rest, struct slice *segment)
{
    if (rest->len == 0)
        return false;
    while (rest->len && rest->at[0] == '/')
        *rest = slice_from(*rest, 1);
    *segment = slice_before(*rest, '/');
    *rest = slice_from(*rest, segment->len);
    return true;
}

static bool same_segment(struct slice a, struct slice b, struct arena *arena)
{
    return slice_equal(a, b) || slice_equal(path_normalise(a, 0, arena_text(arena, a.len)),
                                            path_normalise(b, 0, arena_text(arena, b.len)));
}

bool path_next_name(struct slice *rest, struct slice *segment)
{
    while (path_next_segment(rest, segment))
        if (!slice_equal(*segment, SLICE(".")) && !slice_equal_nocase(*segment, SLICE("%2e")))
            return true;
    return false;
}

/* Takes the segments of `prefix` off `rest`, with any `.` among them. */
static bool take_prefix(struct slice *rest, struct slice prefix, struct arena *scratch)
{
    for (struct slice wanted, segment; path_next_segment(&prefix, &wanted) && wanted.len;) {
        if (!path_next_name(rest, &segment) || !same_segment(segment, wanted, scratch))
            return false;
    }
    return true;
}

bool path_has_prefix(struct slice target, struct slice prefix, struct arena *scratch)
{
    struct slice path = slice_before(target, '?');
    return take_prefix(&path, prefix, scratch);
}

struct slice path_replace_prefix(struct slice target, struct slice prefix, struct slice replacement,
                                 struct arena *arena)
{
    struct slice rest = slice_before(target, '?');
    const struct slice query = slice_from(target, rest.len);
    if (!take_prefix(&rest, prefix, arena))
        return target;

    if (rest.len && replacement.len && replacement.at[replacement.len - 1] == '/')
        replacement.len--;
    else if (!rest.len && !replacement.len)
        replacement = SLICE("/");
    return ARENA_JOIN(arena, replacement, rest, query);
}

struct slice path_on_this_site(struct slice target, struct arena *arena)
{
    while (target.len && separates(target.at[0]))
        target = slice_from(target, 1);
    return ARENA_JOIN(arena, SLICE("/"), target);
}

struct slice host_name(struct slice host)
{
    struct slice name = authority_split(host).host;
    while (name.len && name.at[name.len - 1] == '.')
        name.len--;
    return name;
}
