#include "linkd/http/field_names.h"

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

bool name_is_forwarding(struct slice name)
{
    return name_starts_like(name, SLICE("X-Forwarded-")) ||
           name_resembles(name, SLICE("X-Real-IP")) || name_resembles(name, SLICE("Forwarded"));
}

bool name_overrides_method(struct slice name)
{
    return name_resembles(name, SLICE("X-HTTP-Method-Override")) ||
           name_resembles(name, SLICE("X-HTTP-Method")) ||
           name_resembles(name, SLICE("X-Method-Override"));
}

bool name_overrides_path(struct slice name)
{
    return name_resembles(name, SLICE("X-Original-URL")) ||
           name_resembles(name, SLICE("X-Rewrite-URL"));
}
