/* The cache's memory: entries by URL, within a bound. Any thread may call anything here.
 *
 * An entry never changes once it is stored, and is freed with its last reference. */
#pragma once

#include "linkd/cache/body.h"
#include "linkd/cache/rules.h"
#include "linkd/metrics/stats.h"

/* A request, as far as it decides which entries are for it. */
struct cache_query {
    struct slice url;      /* the host's name in lower case, and the target: what is purged */
    struct slice variant;  /* all else that must be the same, such as the port and the upstream */
    struct slice audience; /* who is asking; that must be too, unless the response is public */
    struct headers headers;
    enum privacy privacy;
    struct arena *arena; /* for scratch */
};

enum entry_kind {
    ENTRY_RESPONSE,
    ENTRY_PENDING, /* a fill is under way, which others may wait for */
    ENTRY_PASS,    /* the last response was not one to store, so waiting is no use */
};

struct cache_entry {
    struct response head; /* its `body_length` is the body's to say */
    struct slice server;  /* that sent it */
    struct freshness freshness;
    struct cache_body *body; /* NULL unless it is a response */

    /* The module's own. */
    enum entry_kind kind;
    atomic_uint references;
    struct cache *cache;
    struct slice url, variant, audience, vary_names, vary_values;
    uint64_t hash;
    uint64_t epoch; /* of its URL, when its fetch began */
    size_t size;
    struct wait_list *wait_list; /* NULL unless it is pending */
    struct cache_entry *next;
    struct link in_queue;
    struct fifo *queue;
    size_t weight;
    atomic_uchar uses;
};

struct cache *cache_create(void);
void cache_configure(struct cache *cache, uint64_t memory, uint64_t max_object);

/* Entries and bodies that are still in use stay valid. */
void cache_destroy(struct cache *cache);

void cache_stats(struct cache *cache, struct cache_stats *stats);

struct cache_lookup_result {
    struct cache_entry *response; /* the newest, retained, or NULL */
    bool has_others;              /* responses for the URL, which are not for this request */
    bool is_pending, is_pass;
};

struct cache_lookup_result cache_lookup(struct cache *cache, const struct cache_query *query,
                                        nanos now);

/* Whether a response is for this request, fresh or not. */
bool cache_entry_suits(const struct cache_entry *entry, const struct cache_query *query);

struct cache_entry *cache_entry_retain(struct cache_entry *entry);
void cache_entry_release(struct cache_entry *entry); /* NULL does nothing */

/* The store is in so many parts, of which cache_purge_if() looks at one. */
enum { CACHE_SHARDS = 64 };

/* Each of these returns how many responses it removed. What is being fetched meanwhile is not
 * stored, since it may be the old content. */
size_t cache_purge_url(struct cache *cache, struct slice url);
size_t cache_purge_if(struct cache *cache, unsigned shard_index,
                      bool (*is_purged)(const struct cache_entry *entry, struct slice text),
                      struct slice text);

/* For cache_purge_if(). A URL or a prefix that starts with a slash is for every host. Tags are
 * those of Cache-Tag and Surrogate-Key. */
bool cache_entry_has_url(const struct cache_entry *entry, struct slice url);
bool cache_entry_has_prefix(const struct cache_entry *entry, struct slice prefix);
bool cache_entry_has_tag(const struct cache_entry *entry, struct slice tag);

/* The rest is how a fill stores what it fetches. */

/* A moment, from which later purges of the URL can be told. */
uint64_t cache_epoch(const struct cache *cache, struct slice url);

/* Copies the head, which head_to_store() has made, and retains the body. */
struct cache_entry *cache_entry_create(struct cache *cache, const struct cache_query *query,
                                       const struct response *head, struct slice server,
                                       const struct freshness *freshness, struct cache_body *body);

/* Lists it ahead of those that it will replace. False if there is no room, or if its URL may have
 * been purged since `epoch`. */
bool cache_insert(struct cache_entry *entry, const struct cache_query *query, uint64_t epoch);

/* Once its body is whole: it takes the place of the others that were for this request. */
void cache_supersede(struct cache_entry *entry, const struct cache_query *query);

/* Does nothing to one that is not listed. */
void cache_remove(struct cache_entry *entry);

/* Notes that requests like this one should not wait for one another. */
void cache_mark_pass(struct cache *cache, const struct cache_query *query, nanos now);
