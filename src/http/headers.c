#include "linkd/http/headers.h"

#include <stdlib.h>
#include <strings.h>

enum { FIRST_CAPACITY = 16 };

static const struct slice names[HEADER_COUNT] = {
#define X(ID, name) [HEADER_##ID] = SLICE_INIT(name),
    KNOWN_HEADERS(X)
#undef X
};

/* Inlined with a constant `known`, the first two tests rule out nearly every other name. */
__attribute__((always_inline)) static inline bool is_named(struct slice name, struct slice known)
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

#define BIT(c) ((uint64_t)1 << ((c) % 64))
#define BITS(first, last) (2 * BIT(last) - BIT(first))

bool is_token(struct slice text)
{
    /* A bit for each byte that may be in one. */
    static const uint64_t allowed[4] = {
        BIT('!') | BITS('#', '\'') | BITS('*', '+') | BITS('-', '.') | BITS('0', '9'),
        BITS('A', 'Z') | BITS('^', 'z') | BIT('|') | BIT('~'),
    };
    for (size_t i = 0; i < text.len; i++) {
        const unsigned char c = (unsigned char)text.at[i];
        if (!(allowed[c / 64] & BIT(c)))
            return false;
    }
    return text.len > 0;
}

/* Whether none of eight bytes is below a space, or DEL. */
static bool are_all_printable(const char *bytes)
{
    const uint64_t ones = UINT64_MAX / 0xff;
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    const uint64_t below_space = word - ones * ' ', is_del = (word ^ ones * 0x7f) - ones;
    return !((below_space | is_del) & ~word & ones * 0x80);
}

bool is_field_value(struct slice text)
{
    const size_t word = sizeof(uint64_t);
    size_t i = 0;
    while (i + word <= text.len && are_all_printable(text.at + i))
        i += word;
    if (i > 0 && i + word > text.len && are_all_printable(text.at + text.len - word))
        return true;
    for (; i < text.len; i++) {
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

struct headers headers_copy(const struct headers *headers, struct arena *arena)
{
    const size_t count = headers->count;
    const struct headers copy = {ARENA_ARRAY(arena, struct header, count), count, count};
    if (count)
        memcpy(copy.items, headers->items, count * sizeof *copy.items);
    return copy;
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

struct slice headers_value(const struct headers *headers, enum header_id id)
{
    const struct header *header = headers_find(headers, id);
    return header ? header->value : SLICE("");
}

struct slice headers_value_named(const struct headers *headers, struct slice name)
{
    const struct header *header = headers_find_named(headers, name);
    return header ? header->value : SLICE("");
}

struct headers headers_select(const struct headers *headers, enum header_id id, struct arena *arena)
{
    struct headers selected = {0};
    HEADERS_FOR_EACH (header, headers)
        if (header->id == id)
            headers_append(&selected, arena, *header);
    return selected;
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

void headers_vary_by(struct headers *headers, struct arena *arena, struct slice name)
{
    if (!headers_have_token(headers, HEADER_VARY, name) &&
        !headers_have_token(headers, HEADER_VARY, SLICE("*")))
        headers_add(headers, arena, HEADER_VARY, name);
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

/* The names of the fields that `Connection` lists. Sorted, so that many of them cost little. */
struct options {
    struct slice *items;
    size_t count, capacity;
};

static int compare_names(const void *left, const void *right)
{
    const struct slice *a = left, *b = right;
    if (a->len != b->len)
        return a->len < b->len ? -1 : 1;
    return strncasecmp(a->at, b->at, a->len);
}

/* Leaves out the usual ones, which remove nothing more, so that most heads allocate nothing. */
static void add_options(struct options *options, struct slice list)
{
    for (struct slice option; slice_next(&list, ',', &option);) {
        option = slice_trim(option);
        if (!option.len || slice_equal_nocase(option, SLICE("close")) ||
            header_is_hop_by_hop(header_identify(option)))
            continue;
        options->items = xgrow(options->items, options->count, &options->capacity, sizeof option);
        options->items[options->count++] = option;
    }
}

static bool is_option(const struct options *options, struct slice name)
{
    return options->count &&
           bsearch(&name, options->items, options->count, sizeof name, compare_names);
}

void headers_keep_end_to_end(struct headers *headers)
{
    struct options options = {0};
    HEADERS_FOR_EACH (header, headers)
        if (header->id == HEADER_CONNECTION)
            add_options(&options, header->value);
    if (options.count)
        qsort(options.items, options.count, sizeof *options.items, compare_names);

    size_t kept = 0;
    HEADERS_FOR_EACH (header, headers)
        if (!header_is_hop_by_hop(header->id) && header->id != HEADER_CONTENT_LENGTH &&
            !is_option(&options, header->name))
            headers->items[kept++] = *header;
    headers->count = kept;
    free(options.items);
}

void trailers_add(struct headers **trailers, struct arena *arena, struct slice name,
                  struct slice value)
{
    const enum header_id id = header_identify(name);
    if (!is_token(name) || !is_field_value(value) || header_is_hop_by_hop(id) ||
        id == HEADER_CONTENT_LENGTH || id == HEADER_HOST || id == HEADER_TRAILER)
        return;
    if (!*trailers)
        *trailers = ARENA_NEW(arena, struct headers);
    const struct slice both = ARENA_JOIN(arena, name, slice_trim(value));
    headers_append(*trailers, arena,
                   (struct header){slice_upto(both, name.len), slice_from(both, name.len), id});
}
