#include "linkd/router/placeholders.h"

#include "linkd/base/chain.h"
#include "linkd/http/escapes.h"
#include "linkd/router/path.h"

#include <ctype.h>

enum part { IN_FIELD, IN_HOST, IN_PATH, IN_QUERY };

/* They come before a pattern's names of the same spelling. */
enum builtin { HOST, CLIENT, SCHEME, REQUEST_ID, NOT_BUILT_IN };

static enum builtin identify(struct slice placeholder)
{
    static const struct slice names[] = {SLICE_INIT("{host}"), SLICE_INIT("{client}"),
                                         SLICE_INIT("{scheme}"), SLICE_INIT("{request_id}")};
    enum builtin builtin = 0;
    while (builtin < NOT_BUILT_IN && !slice_equal(placeholder, names[builtin]))
        builtin++;
    return builtin;
}

bool placeholder_next(struct slice *rest, struct slice pattern, struct slice *text,
                      struct slice *placeholder)
{
    const struct slice all = *rest;
    *text = all;
    *rest = *placeholder = SLICE("");
    for (size_t i = 0, open = all.len; i < all.len; i++) {
        if (all.at[i] == '{')
            open = i;
        if (all.at[i] != '}' || open == all.len)
            continue;
        const struct slice found = slice_from(slice_upto(all, i + 1), open);
        if (identify(found) != NOT_BUILT_IN || slice_contains(pattern, found)) {
            *text = slice_upto(all, open);
            *placeholder = found;
            *rest = slice_from(all, i + 1);
            break;
        }
        open = all.len;
    }
    return all.len > 0;
}

/* As the client spelled it. */
static struct slice segment_named(struct slice placeholder, const struct bindings *bindings)
{
    struct slice pattern = bindings->pattern, path = bindings->request->path, wanted, segment;
    while (path_next_segment(&pattern, &wanted) && path_next_name(&path, &segment))
        if (slice_equal(wanted, placeholder))
            return segment;
    return SLICE("");
}

static struct slice value_of(struct slice placeholder, const struct bindings *bindings)
{
    switch (identify(placeholder)) {
    case HOST:
        return host_name(bindings->request->host);
    case CLIENT:
        return bindings->arrival->client;
    case SCHEME:
        return bindings->arrival->is_https ? SLICE("https") : SLICE("http");
    case REQUEST_ID:
        return bindings->arrival->request_id;
    default:
        return segment_named(placeholder, bindings);
    }
}

static bool is_label(struct slice value)
{
    for (size_t i = 0; i < value.len; i++)
        if (!isalnum((unsigned char)value.at[i]) && value.at[i] != '-' && value.at[i] != '_')
            return false;
    return true;
}

/* The escapes that it came with stay as they are. */
static void append_escaped(struct chain *out, struct slice value, enum part part)
{
    static const char *const harmless[] = {
        [IN_FIELD] = "!$()*+:@[]", [IN_PATH] = "!$&'()*+,:;=@[]", [IN_QUERY] = "!$()*,:@"};
    while (value.len) {
        char spelling[sizeof "%00"];
        const char *const start = value.at;
        const struct url_char c = url_char_take(&value);
        if (c.is_escaped || char_is_unreserved(c.value) ||
            slice_has(slice_of(harmless[part]), c.value)) {
            chain_append(out, (struct slice){start, c.is_escaped ? strlen("%00") : 1});
        } else {
            const char *end = url_char_put(spelling, (struct url_char){c.value, true});
            chain_append(out, (struct slice){spelling, (size_t)(end - spelling)});
        }
    }
}

/* linkd has checked its own values, none of which can hold a separator of a field. */
static bool append_value(struct chain *out, struct slice placeholder, enum part part,
                         const struct bindings *bindings)
{
    const enum builtin builtin = identify(placeholder);
    const struct slice value = value_of(placeholder, bindings);
    if (part == IN_HOST && builtin >= REQUEST_ID && !is_label(value))
        return false;
    if (part == IN_HOST || (part == IN_FIELD && builtin != NOT_BUILT_IN))
        chain_append(out, value);
    else
        append_escaped(out, value, part);
    return value.len > 0 || part == IN_FIELD;
}

static bool expand(struct chain *out, struct slice rest, enum part part,
                   const struct bindings *bindings)
{
    for (struct slice text, placeholder;
         placeholder_next(&rest, bindings->pattern, &text, &placeholder);) {
        chain_append(out, text);
        if (placeholder.len && !append_value(out, placeholder, part, bindings))
            return false;
    }
    return true;
}

static struct slice take_result(struct chain *out, bool is_whole, struct arena *arena)
{
    const struct slice text = chain_take_text(out, arena);
    return is_whole ? text : SLICE("");
}

struct slice expand_field(struct slice value, const struct bindings *bindings, struct arena *arena)
{
    if (!slice_has(value, '{'))
        return arena_copy(arena, value);
    struct chain out = {.store = arena->store};
    return slice_trim(take_result(&out, expand(&out, value, IN_FIELD, bindings), arena));
}

struct slice expand_host(struct slice host, const struct bindings *bindings, struct arena *arena)
{
    struct chain out = {.store = arena->store};
    return take_result(&out, expand(&out, host, IN_HOST, bindings), arena);
}

struct slice expand_url(struct slice url, const struct bindings *bindings, struct arena *arena)
{
    const struct slice front = slice_upto(url, MIN(slice_find(url, '?'), slice_find(url, '#')));
    const size_t host_at = url.at[0] == '/' ? 0 : slice_find(front, '/') + strlen("//");
    const size_t path_at = host_at + slice_find(slice_from(front, host_at), '/');
    struct chain out = {.store = arena->store};
    const bool is_whole = expand(&out, slice_upto(front, path_at), IN_HOST, bindings) &&
                          expand(&out, slice_from(front, path_at), IN_PATH, bindings) &&
                          expand(&out, slice_from(url, front.len), IN_QUERY, bindings);
    return take_result(&out, is_whole, arena);
}
