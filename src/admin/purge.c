#include "purge.h"

#include "linkd/filters/cache.h"
#include "linkd/http/escapes.h"

struct selector {
    bool (*is_purged)(const struct cache_entry *entry, struct slice text);
    struct slice text;
};

static struct slice decoded(struct slice text, struct arena *arena)
{
    char *const plain = arena_text(arena, text.len);
    size_t len = 0;
    while (text.len)
        plain[len++] = url_char_take(&text).value;
    return (struct slice){plain, len};
}

static bool parse(struct slice parameter, struct arena *arena, struct selector *selector)
{
    const struct slice name = slice_upto(parameter, slice_find(parameter, '='));
    const struct slice value = decoded(slice_from(parameter, name.len + 1), arena);
    const struct slice url = cache_url_of_reference(value, SLICE(""), arena);
    if (slice_equal(name, SLICE("url")))
        *selector = (struct selector){cache_entry_has_url, url};
    else if (slice_equal(name, SLICE("prefix")))
        *selector = (struct selector){cache_entry_has_prefix, url};
    else if (slice_equal(name, SLICE("tag")))
        *selector = (struct selector){cache_entry_has_tag, value};
    else
        return false;
    return selector->text.len > 0;
}

static size_t apply(struct cache *cache, const struct selector *selector)
{
    if (selector->is_purged == cache_entry_has_url && selector->text.at[0] != '/')
        return cache_purge_url(cache, selector->text);
    return cache_purge_if(cache, selector->is_purged, selector->text);
}

bool purge(struct cache *cache, struct slice query, struct arena *scratch, size_t *count)
{
    struct selector selector;
    for (struct slice rest = query, parameter; slice_next(&rest, '&', &parameter);)
        if (!parse(parameter, scratch, &selector))
            return false;
    *count = 0;
    for (struct slice rest = query, parameter; cache && slice_next(&rest, '&', &parameter);)
        if (parse(parameter, scratch, &selector))
            *count += apply(cache, &selector);
    return query.len > 0;
}
