#include "entry.h"

#include "memory.h"
#include "wait_list.h"

#include <stdlib.h>

/* The entry, its fields and all their text are one allocation. */
static struct cache_entry *pack(struct cache_entry *draft, const struct cache_query *query)
{
    draft->references = 1;
    draft->url = query->url;
    draft->hash = slice_hash(query->url);
    draft->variant = query->variant;
    draft->audience = query->audience;
    draft->vary_values = vary_values(draft->vary_names, &query->headers, query->arena);

    struct slice *const texts[] = {&draft->url,        &draft->variant,     &draft->audience,
                                   &draft->vary_names, &draft->vary_values, &draft->head.phrase,
                                   &draft->server};
    const struct headers given = draft->head.headers;
    size_t size = sizeof *draft + given.count * sizeof(struct header);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        size += texts[i]->len;
    HEADERS_FOR_EACH (header, &given)
        size += header->name.len + header->value.len;

    struct cache_entry *entry = xmalloc(size);
    struct header *fields = (struct header *)(entry + 1);
    char *to = (char *)(fields + given.count);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        *texts[i] = slice_copy_to(&to, *texts[i]);
    for (size_t i = 0; i < given.count; i++) {
        fields[i] = given.items[i];
        fields[i].name = slice_copy_to(&to, fields[i].name);
        fields[i].value = slice_copy_to(&to, fields[i].value);
    }
    draft->head.headers = (struct headers){fields, given.count, given.count};
    draft->size = footprint(size);
    cache_charge(draft->cache, draft->size);
    return memcpy(entry, draft, sizeof *entry);
}

struct cache_entry *cache_entry_create(struct cache *cache, const struct cache_query *query,
                                       const struct response *head, struct slice server,
                                       const struct freshness *freshness, struct cache_body *body)
{
    struct cache_entry draft = {
        .head = *head,
        .server = server,
        .freshness = *freshness,
        .body = cache_body_retain(body),
        .kind = ENTRY_RESPONSE,
        .cache = cache,
        .vary_names = vary_names(&head->headers, query->arena),
    };
    return pack(&draft, query);
}

struct cache_entry *entry_create_marker(struct cache *cache, const struct cache_query *query,
                                        enum entry_kind kind, const struct freshness *freshness,
                                        struct slice vary_names)
{
    struct cache_entry draft = {
        .freshness = *freshness,
        .kind = kind,
        .cache = cache,
        .vary_names = vary_names,
        .wait_list = kind == ENTRY_PENDING ? wait_list_create() : NULL,
    };
    return pack(&draft, query);
}

struct cache_entry *cache_entry_retain(struct cache_entry *entry)
{
    atomic_fetch_add_explicit(&entry->references, 1, memory_order_relaxed);
    return entry;
}

/* A pending entry holds the response that it became. */
void cache_entry_release(struct cache_entry *entry)
{
    while (entry && atomic_fetch_sub(&entry->references, 1) == 1) {
        struct cache_entry *held = entry->wait_list ? wait_list_destroy(entry->wait_list) : NULL;
        cache_body_release(entry->body);
        cache_refund(entry->cache, entry->size);
        free(entry);
        entry = held;
    }
}

bool entry_is_related(const struct cache_entry *entry, const struct entry_matcher *matcher)
{
    return entry_is_at(entry, matcher->hash, matcher->query->url) &&
           slice_equal(entry->variant, matcher->query->variant);
}

bool entry_matches(const struct cache_entry *entry, struct entry_matcher *matcher)
{
    const struct cache_query *query = matcher->query;
    if (entry->kind == ENTRY_PASS)
        return query->privacy == entry->freshness.most_private;
    if (query->privacy > entry->freshness.most_private ||
        !(entry->freshness.is_public || slice_equal(entry->audience, query->audience)))
        return false;
    if (entry->vary_names.len == 0)
        return true;
    if (!slice_equal(entry->vary_names, matcher->vary_names)) {
        matcher->vary_names = arena_copy(query->arena, entry->vary_names);
        matcher->vary_values = vary_values(entry->vary_names, &query->headers, query->arena);
    }
    return slice_equal(entry->vary_values, matcher->vary_values);
}

bool cache_entry_suits(const struct cache_entry *entry, const struct cache_query *query)
{
    struct entry_matcher matcher = matcher_for(query);
    return entry_is_related(entry, &matcher) && entry_matches(entry, &matcher);
}

static struct slice url_like(const struct cache_entry *entry, struct slice model)
{
    const bool has_host = !slice_starts_with(model, SLICE("/"));
    return has_host ? entry->url : slice_from(entry->url, slice_find(entry->url, '/'));
}

bool cache_entry_has_url(const struct cache_entry *entry, struct slice url)
{
    return slice_equal(url_like(entry, url), url);
}

bool cache_entry_has_prefix(const struct cache_entry *entry, struct slice prefix)
{
    return slice_starts_with(url_like(entry, prefix), prefix);
}

bool cache_entry_has_tag(const struct cache_entry *entry, struct slice tag)
{
    HEADERS_FOR_EACH (header, &entry->head.headers) {
        const bool has_commas = slice_equal_nocase(header->name, SLICE("Cache-Tag"));
        if (!has_commas && !slice_equal_nocase(header->name, SLICE("Surrogate-Key")))
            continue;
        for (struct slice list = header->value, each;
             slice_next(&list, has_commas ? ',' : ' ', &each);)
            if (slice_equal(slice_trim(each), tag))
                return true;
    }
    return false;
}
