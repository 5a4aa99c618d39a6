/* The store's bound and its eviction, beside a model of LRU that holds as many responses. */
#include "linkd/base/random.h"
#include "linkd/cache/store.h"
#include "unit.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { PAGES = 20000, REQUESTS = 60000, PAGE_BYTES = 500, MEMORY = 2560 * KIB };

static struct cache_query query_for(size_t page, struct arena *arena)
{
    return (struct cache_query){.url = arena_printf(arena, "shop/%06zu", page), .arena = arena};
}

/* Returns it, retained, whether or not it was listed. */
static struct cache_entry *store(struct cache *cache, const struct cache_query *query,
                                 uint64_t epoch)
{
    struct cache_body *body = cache_body_create(cache, PAGE_BYTES, NULL, NULL, 0);
    struct chain bytes = {0};
    memset(chain_extend(&bytes, PAGE_BYTES), '.', PAGE_BYTES);
    cache_body_append(body, &bytes);
    cache_body_finish(body, REASON_NONE);
    struct cache_entry *entry = cache_entry_create(cache, query, &(struct response){.status = 200},
                                                   SLICE(""), &(struct freshness){0}, body);
    cache_body_release(body);
    if (cache_insert(entry, query, epoch))
        cache_supersede(entry, query);
    return entry;
}

/* Whether it was a hit. */
static bool ask(struct cache *cache, size_t page)
{
    struct arena arena = {0};
    const struct cache_query query = query_for(page, &arena);
    struct cache_entry *found = cache_lookup(cache, &query, 0).response;
    const bool is_hit = found != NULL;
    cache_entry_release(found ? found : store(cache, &query, cache_epoch(cache, query.url)));
    arena_free(&arena);
    return is_hit;
}

static struct cache *make_cache(void)
{
    struct cache *cache = cache_create();
    cache_configure(cache, MEMORY, MEMORY);
    return cache;
}

static struct cache_stats stats_of(struct cache *cache)
{
    struct cache_stats stats;
    cache_stats(cache, &stats);
    return stats;
}

/* Pages from PAGES up are the scan's, and each is asked for once. */
static size_t *make_load(size_t step)
{
    static double sums[PAGES];
    for (size_t i = 0; i < PAGES; i++)
        sums[i] = (i ? sums[i - 1] : 0) + pow((double)i + 1, -0.9);
    size_t *load = xcalloc(step * REQUESTS, sizeof *load);
    for (size_t i = 0; i < step * REQUESTS; i++) {
        const double drawn = ldexp((double)(random_mix(i / step + 1) >> 11), -53) * sums[PAGES - 1];
        size_t page = 0;
        for (size_t stride = 1 << 14; stride > 0; stride /= 2)
            if (page + stride < PAGES && sums[page + stride - 1] < drawn)
                page += stride;
        load[i] = i % step ? PAGES + i : page;
    }
    return load;
}

static size_t lru_hits(const size_t *load, size_t count, size_t room)
{
    struct link *links = xcalloc(PAGES + count, sizeof *links);
    struct list order;
    list_init(&order);
    size_t hits = 0;
    for (size_t i = 0, held = 0; i < count; i++) {
        if (link_is_listed(&links[load[i]]))
            hits++;
        else if (held++ >= room)
            link_remove(list_first(&order));
        link_remove(&links[load[i]]);
        list_append(&order, &links[load[i]]);
    }
    free(links);
    return hits;
}

static void compare_with_lru(const char *title, size_t step)
{
    struct cache *cache = make_cache();
    size_t *load = make_load(step), hits = 0;
    for (size_t i = 0; i < step * REQUESTS; i++)
        hits += ask(cache, load[i]);
    const struct cache_stats stats = stats_of(cache);
    const size_t lru = lru_hits(load, step * REQUESTS, stats.responses);
    printf("%s, with room for %zu: %.1f%% hits, and %.1f%% by LRU\n", title,
           (size_t)stats.responses, 100.0 * (double)hits / REQUESTS,
           100.0 * (double)lru / REQUESTS);
    fflush(stdout);
    ck_assert_uint_gt(hits, lru);
    ck_assert_uint_le(stats.used_bytes, MEMORY);
    free(load);
    cache_destroy(cache);
}

START_TEST(it_beats_lru_on_a_zipf_load)
{
    compare_with_lru("Zipf", 1);
    compare_with_lru("Zipf beside a scan", 2);
}
END_TEST

START_TEST(a_scan_flushes_nothing_that_was_used)
{
    struct cache *cache = make_cache();
    for (size_t i = 0; i < 2000; i++)
        ask(cache, i / 2);
    for (size_t i = 0; i < PAGES; i++)
        ask(cache, PAGES + i);
    for (size_t i = 0; i < 1000; i++)
        ck_assert(ask(cache, i));
    cache_destroy(cache);
}
END_TEST

START_TEST(a_response_counts_until_its_last_reader_is_done)
{
    struct arena arena = {0};
    struct cache *cache = make_cache();
    const struct cache_query query = query_for(1, &arena);
    const uint64_t empty = stats_of(cache).used_bytes;
    struct cache_entry *entry = store(cache, &query, 0);
    ck_assert_uint_eq(cache_purge_url(cache, query.url), 1);
    ck_assert_uint_gt(stats_of(cache).used_bytes, empty + PAGE_BYTES);
    cache_entry_release(entry);
    ck_assert_uint_eq(stats_of(cache).used_bytes, empty);
    cache_destroy(cache);
    arena_free(&arena);
}
END_TEST

START_TEST(a_purge_voids_only_the_fetch_of_its_own_url)
{
    struct arena arena = {0};
    struct cache *cache = make_cache();
    for (size_t page = 0; page < 1000; page += 2)
        cache_purge_url(cache, query_for(page, &arena).url);
    for (size_t page = 0; page < 1000; page++) {
        const struct cache_query query = query_for(page, &arena);
        cache_entry_release(store(cache, &query, 0));
        ck_assert(ask(cache, page) == (page % 2 == 1));
    }
    cache_destroy(cache);
    arena_free(&arena);
}
END_TEST

UNIT_MAIN(it_beats_lru_on_a_zipf_load, a_scan_flushes_nothing_that_was_used,
          a_response_counts_until_its_last_reader_is_done,
          a_purge_voids_only_the_fetch_of_its_own_url)
