/* `lock` guards the segments, `len`, the readers' places and `encodings`. Only the writer changes
 * the first two, so it reads them freely, and so does everyone once the state is BODY_WHOLE. A
 * mailbox's lock may be taken inside it. */
#include "linkd/cache/body.h"

#include "memory.h"

#include <pthread.h>
#include <stdlib.h>

/* Every segment but the last is this long, so an offset leads straight to its own. */
#define SEGMENT BLOCK_LARGE

/* How far the writer of a passing body may be ahead of its slowest reader. */
#define PASSING_WINDOW (256 * KIB)

enum body_state { BODY_GROWING, BODY_WHOLE, BODY_LOST };

struct cache_body {
    atomic_uint references;
    _Atomic enum body_state state;
    struct cache *cache;
    int64_t declared;
    size_t charged; /* for its segments; only the writer changes it */

    pthread_mutex_t lock;
    struct block **segments; /* the first is number `dropped` of the body */
    size_t count, dropped;
    uint64_t len;
    enum flow flow;
    enum reason failure;
    struct list readers;
    struct cache_body *encodings[BODY_ENCODINGS];

    struct loop *writer_loop;
    struct mail *writer_mail;
    unsigned writer_bits;
    bool writer_waits;
};

static size_t segment_cost(size_t capacity)
{
    return footprint(sizeof(struct block) + capacity) + sizeof(struct block *);
}

static size_t cost_of_length(uint64_t length)
{
    const size_t rest = length % SEGMENT;
    return length / SEGMENT * segment_cost(SEGMENT) + (rest ? segment_cost(rest) : 0);
}

static size_t own_cost(void)
{
    return footprint(sizeof(struct cache_body)) + footprint(sizeof(struct block *));
}

static struct cache_body *make(struct cache *cache, int64_t length)
{
    struct cache_body *body = xmalloc(sizeof *body);
    *body = (struct cache_body){
        .references = 1, .cache = cache, .declared = length, .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&body->readers);
    cache_charge(cache, own_cost());
    return body;
}

struct cache_body *cache_body_create(struct cache *cache, int64_t length, struct loop *loop,
                                     struct mail *mail, unsigned bits)
{
    const uint64_t known = (uint64_t)MAX(length, 0);
    if (known > cache_max_object(cache) || !cache_reserve(cache, cost_of_length(known)))
        return NULL;
    struct cache_body *body = make(cache, length);
    body->charged = cost_of_length(known);
    body->writer_loop = loop;
    body->writer_mail = mail;
    body->writer_bits = bits;
    return body;
}

struct cache_body *cache_body_retain(struct cache_body *body)
{
    atomic_fetch_add_explicit(&body->references, 1, memory_order_relaxed);
    return body;
}

static bool is_last_reference(struct cache_body *body)
{
    return body && atomic_fetch_sub(&body->references, 1) == 1;
}

static void destroy(struct cache_body *body)
{
    for (size_t i = 0; i < body->count; i++)
        block_release(body->segments[i]);
    free(body->segments);
    pthread_mutex_destroy(&body->lock);
    cache_refund(body->cache, own_cost() + body->charged);
    free(body);
}

/* An encoded copy has no encodings of its own. */
void cache_body_release(struct cache_body *body)
{
    if (!is_last_reference(body))
        return;
    for (size_t i = 0; i < BODY_ENCODINGS; i++)
        if (is_last_reference(body->encodings[i]))
            destroy(body->encodings[i]);
    destroy(body);
}

/* Writing */

static void wake_readers(struct cache_body *body)
{
    LIST_FOR_EACH (link, &body->readers) {
        struct cache_reader *reader = CONTAINER_OF(link, struct cache_reader, link);
        if (reader->waits)
            mail_post(reader->loop, &reader->mail, 1);
        reader->waits = false;
    }
}

static void wake_writer(struct cache_body *body)
{
    if (body->writer_waits)
        mail_post(body->writer_loop, body->writer_mail, body->writer_bits);
    body->writer_waits = false;
}

/* A body of unknown length pays as it grows. False if the cache can't keep it. */
static bool pay_for(struct cache_body *body, size_t more)
{
    const uint64_t len = body->len + more;
    const size_t cost =
        (howmany(len, SEGMENT) - howmany(body->len, SEGMENT)) * segment_cost(SEGMENT);
    const bool is_kept = body->state == BODY_GROWING && len <= cache_max_object(body->cache) &&
                         (cost == 0 || cache_reserve(body->cache, cost));
    if (!is_kept)
        cache_charge(body->cache, cost);
    body->charged += cost;
    return is_kept;
}

static struct block *segment_with_room(struct cache_body *body)
{
    if (body->len % SEGMENT == 0) {
        const uint64_t left = body->declared >= 0 ? (uint64_t)body->declared - body->len : SEGMENT;
        body->segments = xrealloc(body->segments, (body->count + 1) * sizeof(struct block *));
        body->segments[body->count++] = block_make(MIN(left, SEGMENT));
    }
    return body->segments[body->count - 1];
}

bool cache_body_append(struct cache_body *body, struct chain *bytes)
{
    ASSERT(body->declared < 0 || body->len + bytes->len <= (uint64_t)body->declared);
    const bool is_kept = body->declared >= 0 || pay_for(body, bytes->len);
    pthread_mutex_lock(&body->lock);
    if (!is_kept)
        body->state = BODY_LOST;
    while (bytes->len) {
        struct block *last = segment_with_room(body);
        const size_t len = chain_read(bytes, last->data + last->end, last->capacity - last->end);
        last->end += len;
        body->len += len;
    }
    wake_readers(body);
    pthread_mutex_unlock(&body->lock);
    return is_kept;
}

static void drop_before(struct cache_body *body, uint64_t offset)
{
    const size_t spent = offset / SEGMENT - body->dropped;
    if (spent == 0)
        return;
    for (size_t i = 0; i < spent; i++)
        block_release(body->segments[i]);
    body->count -= spent;
    body->dropped += spent;
    memmove(body->segments, body->segments + spent, body->count * sizeof(struct block *));
    body->charged -= spent * segment_cost(SEGMENT);
    cache_refund(body->cache, spent * segment_cost(SEGMENT));
}

static bool is_far_behind(const struct cache_reader *reader, const struct cache_body *body)
{
    return body->len - reader->at >= PASSING_WINDOW;
}

/* A reader that takes no mail only keeps a place, and soon leaves. */
static void urge_slow_readers(struct cache_body *body)
{
    LIST_FOR_EACH (link, &body->readers) {
        struct cache_reader *reader = CONTAINER_OF(link, struct cache_reader, link);
        if (!reader->mail.deliver || !is_far_behind(reader, body))
            continue;
        reader->holds_up = true;
        mail_post(reader->loop, &reader->mail, 1);
    }
}

bool cache_body_has_room(struct cache_body *body)
{
    if (body->state != BODY_LOST)
        return true;
    pthread_mutex_lock(&body->lock);
    uint64_t slowest = body->len;
    bool is_awaited = false;
    LIST_FOR_EACH (link, &body->readers) {
        const struct cache_reader *reader = CONTAINER_OF(link, struct cache_reader, link);
        slowest = MIN(slowest, reader->at);
        is_awaited |= reader->waits;
    }
    if (is_awaited)
        urge_slow_readers(body);
    drop_before(body, slowest);
    const bool has_room = body->len - slowest < PASSING_WINDOW;
    body->writer_waits = !has_room;
    pthread_mutex_unlock(&body->lock);
    return has_room;
}

static void shrink_last_segment(struct cache_body *body)
{
    const size_t len = body->len % SEGMENT;
    if (len == 0)
        return;
    struct block **last = &body->segments[body->count - 1], *exact = block_make(len);
    memcpy(exact->data, (*last)->data, len);
    exact->end = len;
    block_release(*last);
    *last = exact;
    cache_refund(body->cache, body->charged - cost_of_length(body->len));
    body->charged = cost_of_length(body->len);
}

void cache_body_finish(struct cache_body *body, enum reason failure)
{
    pthread_mutex_lock(&body->lock);
    const bool is_whole = !failure && body->state == BODY_GROWING;
    if (is_whole && body->declared < 0)
        shrink_last_segment(body);
    body->flow = failure ? FLOW_CUT : FLOW_ENDED;
    body->failure = failure;
    body->writer_waits = false;
    body->state = is_whole ? BODY_WHOLE : BODY_LOST;
    wake_readers(body);
    pthread_mutex_unlock(&body->lock);
}

/* Reading */

bool cache_body_is_whole(const struct cache_body *body)
{
    return body->state == BODY_WHOLE;
}

bool cache_body_is_lost(const struct cache_body *body)
{
    return body->state == BODY_LOST;
}

bool cache_body_has_readers(struct cache_body *body)
{
    pthread_mutex_lock(&body->lock);
    const bool has_readers = !list_is_empty(&body->readers);
    pthread_mutex_unlock(&body->lock);
    return has_readers;
}

int64_t cache_body_length(const struct cache_body *body)
{
    return cache_body_is_whole(body) ? (int64_t)body->len : body->declared;
}

enum reason cache_body_failure(const struct cache_body *body)
{
    return body->failure;
}

/* A passing body gives copies, since a view would outlast the count of its segment. */
void cache_body_share(const struct cache_body *body, uint64_t from, uint64_t to, struct chain *out)
{
    while (from < to) {
        const size_t start = from % SEGMENT, len = MIN(to - from, SEGMENT - start);
        struct block *segment = body->segments[from / SEGMENT - body->dropped];
        if (cache_body_is_lost(body))
            chain_append(out, (struct slice){segment->data + start, len});
        else
            chain_share_part(out, segment, start, len);
        from += len;
    }
}

struct cache_body *cache_body_encoded(struct cache_body *body, unsigned coding, bool *is_new)
{
    pthread_mutex_lock(&body->lock);
    struct cache_body **place = &body->encodings[coding];
    *is_new = !*place || cache_body_is_lost(*place);
    if (*is_new) {
        cache_body_release(*place);
        *place = make(body->cache, BODY_UNSIZED);
    }
    struct cache_body *found = cache_body_retain(*place);
    pthread_mutex_unlock(&body->lock);
    return found;
}

bool cache_reader_open(struct cache_reader *reader, struct cache_body *body)
{
    if (!cache_body_is_whole(body)) {
        pthread_mutex_lock(&body->lock);
        reader->is_listed = body->dropped == 0;
        if (reader->is_listed)
            list_append(&body->readers, &reader->link);
        pthread_mutex_unlock(&body->lock);
        if (!reader->is_listed)
            return false;
    }
    reader->body = cache_body_retain(body);
    return true;
}

static enum flow advance(struct cache_reader *reader, struct chain *out, size_t most)
{
    const struct cache_body *body = reader->body;
    const uint64_t end = MIN(MIN(reader->to, body->len), reader->at + most);
    cache_body_share(body, reader->at, end, out);
    reader->at = MAX(reader->at, end);
    if (reader->at == reader->to)
        return FLOW_ENDED;
    return reader->at < body->len ? FLOW_OPEN : body->flow;
}

enum flow cache_reader_read(struct cache_reader *reader, struct chain *out, size_t most)
{
    struct cache_body *body = reader->body;
    if (!reader->is_listed)
        return advance(reader, out, most);
    pthread_mutex_lock(&body->lock);
    const enum flow flow = advance(reader, out, most);
    reader->waits = flow == FLOW_OPEN && reader->at >= body->len;
    wake_writer(body);
    pthread_mutex_unlock(&body->lock);
    return flow;
}

bool cache_reader_give_way(struct cache_reader *reader, struct chain *out)
{
    struct cache_body *body = reader->body;
    if (!cache_body_is_lost(body))
        return false;
    pthread_mutex_lock(&body->lock);
    const bool holds_up = reader->holds_up =
        reader->holds_up && body->flow == FLOW_OPEN && is_far_behind(reader, body);
    if (holds_up) {
        advance(reader, out, SEGMENT);
        wake_writer(body);
    }
    pthread_mutex_unlock(&body->lock);
    return holds_up;
}

bool cache_reader_await_end(struct cache_reader *reader)
{
    struct cache_body *body = reader->body;
    pthread_mutex_lock(&body->lock);
    const bool has_ended = body->flow != FLOW_OPEN;
    reader->waits = !has_ended;
    pthread_mutex_unlock(&body->lock);
    return has_ended;
}

void cache_reader_close(struct cache_reader *reader)
{
    struct cache_body *body = reader->body;
    if (reader->is_listed) {
        pthread_mutex_lock(&body->lock);
        link_remove(&reader->link);
        wake_writer(body);
        pthread_mutex_unlock(&body->lock);
        mail_withdraw(reader->loop, &reader->mail);
    }
    cache_body_release(body);
    reader->body = NULL;
    reader->is_listed = false;
}
