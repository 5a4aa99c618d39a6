/* Making entries, and matching them to requests. It takes no lock. */
#pragma once

#include "linkd/cache/store.h"

/* A query, with its values for the last Vary that it met, which a URL's entries mostly share. */
struct entry_matcher {
    const struct cache_query *query;
    uint64_t hash;
    struct slice vary_names, vary_values;
};

static inline struct entry_matcher matcher_for(const struct cache_query *query)
{
    return (struct entry_matcher){.query = query, .hash = slice_hash(query->url)};
}

static inline bool entry_is_at(const struct cache_entry *entry, uint64_t hash, struct slice url)
{
    return entry->hash == hash && slice_equal(entry->url, url);
}

/* Whether it is for the same URL and variant. */
bool entry_is_related(const struct cache_entry *entry, const struct entry_matcher *matcher);

/* Of one that is related. */
bool entry_matches(const struct cache_entry *entry, struct entry_matcher *matcher);

/* One that holds no response. It is for requests that agree on the fields in `vary_names`. */
struct cache_entry *entry_create_marker(struct cache *cache, const struct cache_query *query,
                                        enum entry_kind kind, const struct freshness *freshness,
                                        struct slice vary_names);
