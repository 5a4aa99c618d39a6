#include "linkd/http/headers.h"

enum { FIRST_CAPACITY = 16 };

static const struct slice names[HEADER_COUNT] = {
#define X(ID, name) [HEADER_##ID] = SLICE_INIT(name),
    KNOWN_HEADERS(X)
#undef X
};

/* Inlined with a constant `known`, the first two tests rule out nearly every other name. */
static inline bool is_named(struct slice name, struct slice known)
{
    return name.len == known.len && (name.at[0] | 0x20) == (known.at[0] | 0x20) &&
           (memcmp(name.at, known.at, known.len) == 0 || slice_equal_nocase(name, known));
}

enum header_id header_identify(struct slice name)
{
#define X(ID, text)                  \
    if (is_named(name, SLICE(text))) \
        return HEADER_##ID;
    KNOWN_HEADERS(X)
#undef X
    return HEADER_OTHER;
}

static bool is_token_char(char c)
{
    const char lower = ascii_lower(c);
    return (lower >= 'a' && lower <= 'z') || c == '-' || (c >= '0' && c <= '9') ||
           (c != '\0' && strchr("!#$%&'*+.^_`|~", c));
}

bool is_token(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (!is_token_char(text.at[i]))
            return false;
    return text.len > 0;
}

bool is_field_value(struct slice text)
{
    for (size_t i = 0; i < text.len; i++) {
        const unsigned char c = (unsigned char)text.at[i];
        if ((c < ' ' && c != '\t') || c == 0x7f)
            return false;
    }
    return true;
}

bool header_is_hop_by_hop(enum header_id id)
{
    switch (id) {
    case HEADER_CONNECTION:
    case HEADER_HTTP2_SETTINGS:
    case HEADER_KEEP_ALIVE:
    case HEADER_PROXY_AUTHENTICATE:
    case HEADER_PROXY_AUTHORIZATION:
    case HEADER_PROXY_CONNECTION:
    case HEADER_TE:
    case HEADER_TRAILER:
    case HEADER_TRANSFER_ENCODING:
    case HEADER_UPGRADE:
        return true;
    default:
        return false;
    }
}

void headers_append(struct headers *headers, struct arena *arena, struct header header)
{
    if (headers->count >= headers->capacity) {
        headers->capacity = MAX(FIRST_CAPACITY, 2 * headers->count);
        struct header *items = ARENA_ARRAY(arena, struct header, headers->capacity);
        if (headers->count)
            memcpy(items, headers->items, headers->count * sizeof *items);
        headers->items = items;
    }
    headers->items[headers->count++] = header;
}

void headers_add(struct headers *headers, struct arena *arena, enum header_id id,
                 struct slice value)
{
    ASSERT(id != HEADER_OTHER);
    headers_append(headers, arena, (struct header){names[id], value, id});
}

void headers_add_named(struct headers *headers, struct arena *arena, struct slice name,
                       struct slice value)
{
    headers_append(headers, arena, (struct header){name, value, header_identify(name)});
}

const struct header *headers_find(const struct headers *headers, enum header_id id)
{
    HEADERS_FOR_EACH (header, headers)
        if (header->id == id)
            return header;
    return NULL;
}

const struct header *headers_find_named(const struct headers *headers, struct slice name)
{
    HEADERS_FOR_EACH (header, headers)
        if (slice_equal_nocase(header->name, name))
            return header;
    return NULL;
}

bool headers_have_token(const struct headers *headers, enum header_id id, struct slice token)
{
    HEADERS_FOR_EACH (header, headers) {
        if (header->id != id)
            continue;
        for (struct slice rest = header->value, item; slice_next(&rest, ',', &item);)
            if (slice_equal_nocase(slice_trim(item), token))
                return true;
    }
    return false;
}

void headers_remove(struct headers *headers, enum header_id id)
{
    size_t kept = 0;
    HEADERS_FOR_EACH (header, headers)
        if (header->id != id)
            headers->items[kept++] = *header;
    headers->count = kept;
}

void headers_remove_named(struct headers *headers, struct slice name)
{
    size_t kept = 0;
    HEADERS_FOR_EACH (header, headers)
        if (!slice_equal_nocase(header->name, name))
            headers->items[kept++] = *header;
    headers->count = kept;
}

/* Gives each field that `options` names an empty name, which no valid field has. */
static void blank_out(struct headers *headers, struct slice options)
{
    for (struct slice option; slice_next(&options, ',', &option);) {
        option = slice_trim(option);
        for (size_t i = 0; i < headers->count; i++)
            if (slice_equal_nocase(headers->items[i].name, option))
                headers->items[i].name.len = 0;
    }
}

void headers_keep_end_to_end(struct headers *headers)
{
    HEADERS_FOR_EACH (header, headers)
        if (header->id == HEADER_CONNECTION)
            blank_out(headers, header->value);

    size_t kept = 0;
    HEADERS_FOR_EACH (header, headers)
        if (header->name.len && !header_is_hop_by_hop(header->id) &&
            header->id != HEADER_CONTENT_LENGTH)
            headers->items[kept++] = *header;
    headers->count = kept;
}
