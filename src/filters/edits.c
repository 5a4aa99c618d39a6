#include "edits.h"

static char fold(char c)
{
    const char lower = ascii_lower(c);
    return (lower >= 'a' && lower <= 'z') || (c >= '0' && c <= '9') ? lower : '-';
}

bool name_starts_like(struct slice name, struct slice prefix)
{
    if (name.len < prefix.len)
        return false;
    for (size_t i = 0; i < prefix.len; i++)
        if (fold(name.at[i]) != fold(prefix.at[i]))
            return false;
    return true;
}

bool name_resembles(struct slice name, struct slice other)
{
    return name.len == other.len && name_starts_like(name, other);
}

bool name_has_odd_mark(struct slice name)
{
    for (size_t i = 0; i < name.len; i++)
        if (fold(name.at[i]) != ascii_lower(name.at[i]))
            return true;
    return false;
}

void headers_remove_resembling(struct headers *headers, struct slice name)
{
    size_t kept = 0;
    for (size_t i = 0; i < headers->count; i++)
        if (!name_resembles(headers->items[i].name, name))
            headers->items[kept++] = headers->items[i];
    headers->count = kept;
}

static void edit(struct headers *headers, const struct header_edits *edits, struct arena *arena,
                 void (*remove_all)(struct headers *, struct slice))
{
    for (size_t i = 0; i < edits->remove.count; i++)
        remove_all(headers, slice_of(edits->remove.items[i]));
    for (size_t i = 0; i < edits->set.count; i++)
        remove_all(headers, slice_of(edits->set.items[i].name));
    for (size_t i = 0; i < edits->set.count; i++)
        headers_add_named(headers, arena, slice_of(edits->set.items[i].name),
                          slice_of(edits->set.items[i].value));
}

void edit_request(struct headers *headers, const struct header_edits *edits, struct arena *arena)
{
    edit(headers, edits, arena, headers_remove_resembling);
}

void edit_response(struct headers *headers, const struct header_edits *edits, struct arena *arena)
{
    edit(headers, edits, arena, headers_remove_named);
}
