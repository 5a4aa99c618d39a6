#include "stock.h"

#include "linkd/base/random.h"

#include <stdlib.h>

#define SHELF_BUCKETS 32
#define RECENT SECOND               /* the least patient of the common servers waits for two */
#define MAX_KEEPALIVE_SECONDS 32767 /* the kernel's */

/* Some servers do send the body after HEAD, 204 or 304, and it must not be taken for the next
 * request's answer. This outlasts the delay that Nagle's algorithm can give it. */
#define STRAY_BODY_WAIT (100 * MILLISECOND)

/* What a stock has of one upstream. It lasts as long as it has any channel, idle or not. */
struct shelf {
    struct link link;
    const struct upstream *upstream;
    size_t channel_count, idle_count;
    struct list idle; /* the last used is first, but those that may get a stray body are last */
};

struct stock {
    struct driver *driver;
    struct list shelves[SHELF_BUCKETS];
};

static struct channel *channel_at(const struct link *link)
{
    return CONTAINER_OF(link, struct channel, link);
}

static struct shelf *shelf_for(struct stock *stock, const struct upstream *upstream)
{
    struct list *bucket = &stock->shelves[random_mix((uintptr_t)upstream) % SHELF_BUCKETS];
    LIST_FOR_EACH (link, bucket) {
        struct shelf *shelf = CONTAINER_OF(link, struct shelf, link);
        if (shelf->upstream == upstream)
            return shelf;
    }
    struct shelf *shelf = xcalloc(1, sizeof *shelf);
    shelf->upstream = upstream;
    list_init(&shelf->idle);
    list_append(bucket, &shelf->link);
    return shelf;
}

static void unshelve(struct channel *channel)
{
    channel->shelf->idle_count -= link_is_listed(&channel->link);
    link_remove(&channel->link);
}

static void set_keepalive(CURL *easy, nanos interval)
{
    if (interval == NEVER)
        return;
    const long seconds = MIN(MAX(interval / SECOND, 1), MAX_KEEPALIVE_SECONDS);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, seconds);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, seconds);
}

static struct channel *channel_open(struct stock *stock, struct endpoint *endpoint,
                                    const struct upstream_settings *settings, nanos now)
{
    struct channel *channel = xmalloc(sizeof *channel);
    *channel = (struct channel){
        .connection =
            outbound_create(stock->driver, &endpoint->destination, now + settings->connect_timeout),
        .endpoint = endpoint,
        .shelf = shelf_for(stock, endpoint->upstream),
        .opened_at = now,
    };
    channel->shelf->channel_count++;
    endpoint_retain(endpoint);
    set_keepalive(channel->connection->easy, settings->tcp_keepalive);
    return channel;
}

static struct channel *last_used(struct stock *stock, const struct endpoint *endpoint)
{
    LIST_FOR_EACH (link, &shelf_for(stock, endpoint->upstream)->idle)
        if (channel_at(link)->endpoint == endpoint)
            return channel_at(link);
    return NULL;
}

static nanos expiry(const struct channel *channel, const struct upstream_settings *settings)
{
    return MIN(channel->idle_since + settings->max_idle_time,
               channel->opened_at + settings->max_lifetime);
}

/* libcurl would take whatever a server sent beyond its last response for the next one. */
static bool is_fit(const struct channel *channel, enum reuse reuse,
                   const struct upstream_settings *settings, nanos now)
{
    if (reuse == REUSE_NONE || now >= expiry(channel, settings))
        return false;
    return (reuse == REUSE_ANY || now - channel->idle_since < RECENT) &&
           outbound_is_clean(channel->connection);
}

struct channel *stock_take(struct stock *stock, struct endpoint *endpoint, enum reuse reuse,
                           const struct upstream_settings *settings, nanos now)
{
    struct channel *idle = last_used(stock, endpoint);
    if (idle && idle->may_get_stray_body && now - idle->idle_since < STRAY_BODY_WAIT)
        idle = NULL;
    if (idle && is_fit(idle, reuse, settings, now)) {
        unshelve(idle);
        idle->is_reused = true;
        return idle;
    }
    if (idle) /* the new one takes its place */
        channel_close(idle);
    return channel_open(stock, endpoint, settings, now);
}

void channel_count_use(struct channel *channel)
{
    struct upstream *upstream = channel->endpoint->upstream;
    if (channel->is_counted) {
        upstream->reused++;
        return;
    }
    channel->is_counted = true;
    upstream->opened++;
    upstream->open++;
}

static void on_rest_over(void *owner, CURLcode code)
{
    (void)code;
    channel_close(owner);
}

void channel_give_back(struct channel *channel, const struct upstream_settings *settings, nanos now)
{
    static const struct outbound_ops resting = {.done = on_rest_over};
    struct shelf *shelf = channel->shelf;
    channel->idle_since = now;
    if (!outbound_is_open(channel->connection) || now >= expiry(channel, settings) ||
        settings->max_idle_connections == 0) {
        channel_close(channel);
        return;
    }
    while (shelf->idle_count >= settings->max_idle_connections)
        channel_close(channel_at(list_last(&shelf->idle)));
    if (channel->may_get_stray_body)
        list_append(&shelf->idle, &channel->link);
    else
        list_prepend(&shelf->idle, &channel->link);
    shelf->idle_count++;
    outbound_rest(channel->connection, expiry(channel, settings), &resting, channel);
}

void channel_close(struct channel *channel)
{
    struct shelf *shelf = channel->shelf;
    unshelve(channel);
    if (--shelf->channel_count == 0) {
        link_remove(&shelf->link);
        free(shelf);
    }
    channel->endpoint->upstream->open -= channel->is_counted;
    outbound_close(channel->connection);
    endpoint_release(channel->endpoint);
    free(channel);
}

static void *stock_create(struct loop *loop)
{
    struct stock *stock = xcalloc(1, sizeof *stock);
    stock->driver = driver_create(loop);
    for (size_t i = 0; i < SHELF_BUCKETS; i++)
        list_init(&stock->shelves[i]);
    return stock;
}

/* Every channel is idle by now, and a shelf goes with its last. */
static void stock_destroy(void *thread)
{
    struct stock *stock = thread;
    for (size_t i = 0; i < SHELF_BUCKETS; i++) {
        while (!list_is_empty(&stock->shelves[i])) {
            struct shelf *shelf = CONTAINER_OF(list_first(&stock->shelves[i]), struct shelf, link);
            ASSERT(shelf->idle_count == shelf->channel_count);
            channel_close(channel_at(list_first(&shelf->idle)));
        }
    }
    driver_destroy(stock->driver);
    free(stock);
}

struct loop_local stock_local = {.create = stock_create, .destroy = stock_destroy};
