#include "purge.h"

#include "linkd/cache/store.h"
#include "linkd/filters/cache.h"
#include "linkd/filters/context.h"
#include "linkd/http/escapes.h"

#include <stdlib.h>

struct selector {
    bool (*is_purged)(const struct cache_entry *entry, struct slice text);
    struct slice text;
    struct selector *next;
};

/* It looks at one shard in each turn of its loop, so that a large cache holds up no request. */
struct purge {
    struct arena arena;
    struct mail mail;
    struct loop_context *loop_context;
    struct cache *cache; /* NULL if no route caches */
    struct resource *resource;
    struct selector *selector; /* the first of those that are left */
    unsigned shard;
    size_t count;
    struct purge_client *client; /* NULL once its exchange is freed */
};

struct purge_client {
    struct attachment attachment;
    struct exchange *exchange;
    void (*then)(struct exchange *exchange, size_t count);
    struct purge *purge; /* NULL once that has ended */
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
    const struct slice name = slice_before(parameter, '=');
    const struct slice value = decoded(slice_from(parameter, name.len + 1), arena);
    const struct slice url = cache_url_of_reference(value, SLICE(""), arena);
    if (slice_equal(name, SLICE("url")))
        *selector = (struct selector){cache_entry_has_url, url, NULL};
    else if (slice_equal(name, SLICE("prefix")))
        *selector = (struct selector){cache_entry_has_prefix, url, NULL};
    else if (slice_equal(name, SLICE("tag")))
        *selector = (struct selector){cache_entry_has_tag, value, NULL};
    else
        return false;
    return selector->text.len > 0;
}

/* NULL if any parameter is wrong. */
static struct selector *parse_all(struct slice query, struct arena *arena)
{
    struct selector *first = NULL;
    for (struct slice parameter; slice_next(&query, '&', &parameter);) {
        struct selector *selector = ARENA_NEW(arena, struct selector);
        if (!parse(parameter, arena, selector))
            return NULL;
        selector->next = first;
        first = selector;
    }
    return first;
}

static void step(struct purge *purge)
{
    const struct selector *selector = purge->selector;
    const bool scans = selector->is_purged != cache_entry_has_url || selector->text.at[0] == '/';
    purge->count +=
        scans ? cache_purge_if(purge->cache, purge->shard, selector->is_purged, selector->text)
              : cache_purge_url(purge->cache, selector->text);
    purge->shard = scans ? (purge->shard + 1) % CACHE_SHARDS : 0;
    if (purge->shard == 0)
        purge->selector = selector->next;
}

static void finish(struct purge *purge)
{
    struct purge_client *client = purge->client;
    if (client) {
        client->purge = NULL;
        if (!exchange_is_decided(client->exchange))
            client->then(client->exchange, purge->count);
        exchange_advance(client->exchange);
    }
    if (purge->cache)
        resource_release(purge->resource);
    arena_free(&purge->arena);
    loop_context_release(purge->loop_context);
    free(purge);
}

static void on_turn(struct mail *mail, unsigned bits)
{
    struct purge *purge = CONTAINER_OF(mail, struct purge, mail);
    if (purge->cache && purge->selector) {
        step(purge);
        mail_post(purge->loop_context->loop, mail, bits);
    } else {
        finish(purge);
    }
}

static void forget_client(struct attachment *attachment)
{
    const struct purge_client *client = CONTAINER_OF(attachment, struct purge_client, attachment);
    if (client->purge)
        client->purge->client = NULL;
}

bool purge_start(struct exchange *exchange, struct slice query,
                 void (*then)(struct exchange *exchange, size_t count))
{
    const struct generation *generation = context_of(exchange)->generation;
    struct arena arena = {0};
    struct selector *selectors = parse_all(query, &arena);
    if (!selectors) {
        arena_free(&arena);
        return false;
    }
    struct purge *purge = xmalloc(sizeof *purge);
    *purge = (struct purge){
        .arena = arena,
        .mail = {.name = "purging the cache", .deliver = on_turn},
        .loop_context = loop_context_retain(exchange->loop_context),
        .cache = generation->cache,
        .resource = generation->cache ? resource_retain(generation->cache_resource) : NULL,
        .selector = selectors,
        .client = ARENA_NEW(&exchange->arena, struct purge_client),
    };
    *purge->client = (struct purge_client){.exchange = exchange, .then = then, .purge = purge};
    exchange_attach(exchange, &purge->client->attachment, forget_client);
    mail_post(purge->loop_context->loop, &purge->mail, 1);
    return true;
}
