/* From its start to its `end`, the fetch's loop has the fill to itself, apart from the timer, the
 * mail and the atomics. Its owner's loop then frees it. */
#include "entry.h"
#include "memory.h"
#include "wait_list.h"

/* A response up to this long is given out only once it is whole. Until then its fetch can be tried
 * again, and a stale response can stand in. */
#define GATHER_LIMIT ((int64_t)(64 * KIB))

/* How often it asks whether anyone still wants it. */
#define CHECK_INTERVAL (250 * MILLISECOND)

enum { MAIL_ROOM = 1 << 0, MAIL_ENDED = 1 << 1 };

struct fill {
    struct subscriber subscriber;
    struct fill_params params;
    struct cache_query query;
    struct arena arena;
    struct mail mail;
    struct timer check;
    nanos deadline;

    struct cache_entry *entry; /* the response whose body it is writing */
    struct unshared unshared;
    bool is_listed;
    atomic_bool is_resolved;            /* so the deadline is met */
    struct cache_body *_Atomic growing; /* the entry's, once its head is given out */
};

static struct fill *fill_of(const struct subscriber *subscriber)
{
    return CONTAINER_OF(subscriber, struct fill, subscriber);
}

static struct cache *cache_of(const struct fill *fill)
{
    return fill->params.pending->cache;
}

struct cache_entry *fill_claim_alone(struct cache *cache, const struct cache_query *query)
{
    struct cache_entry *pending =
        entry_create_marker(cache, query, ENTRY_PENDING, &(struct freshness){0}, SLICE(""));
    pending->epoch = cache_epoch(cache, query->url);
    return pending;
}

bool fill_has_taken(const struct cache_entry *pending)
{
    return pending->wait_list->has_taken;
}

static void leave_fetch(struct fill *fill, enum job_result why)
{
    if (!fill->params.is_alone)
        fetch_unsubscribe(&fill->subscriber, why);
}

/* On the fetch's loop */

static void resolve(struct fill *fill, enum fill_outcome outcome, struct cache_entry *response)
{
    if (atomic_exchange(&fill->is_resolved, true))
        return;
    if (!fill->params.is_alone)
        cache_remove(fill->params.pending);
    wait_list_resolve(fill->params.pending->wait_list, outcome, response, fill->unshared);
}

static void give_out(struct fill *fill, struct cache_entry *entry)
{
    resolve(fill, freshness_allows_sharing(&entry->freshness) ? FILL_SHARED : FILL_PRIVATE, entry);
}

static void list(struct fill *fill, struct cache_entry *entry)
{
    if (!fill->is_listed)
        cache_insert(entry, &fill->query, fill->params.pending->epoch);
    fill->is_listed = true;
}

static void give_up(struct fill *fill, enum fill_outcome outcome)
{
    resolve(fill, outcome, NULL);
    leave_fetch(fill, RESULT_UNKNOWN);
}

/* What the upstream has now is not for the cache, so neither is what it had before. */
static void mark_pass(struct fill *fill)
{
    if (fill->params.stale)
        cache_remove(fill->params.stale);
    cache_mark_pass(cache_of(fill), &fill->query, loop_now());
}

static struct provenance provenance_of(const struct fill *fill)
{
    return (struct provenance){
        .privacy = fill->query.privacy,
        .default_ttl = fill->params.default_ttl,
        .sent_at = MIN(fill->subscriber.fetch->job.started_at, loop_now()),
        .received_at = loop_now(),
        .date = (time_t)(clock_wall() / SECOND),
    };
}

static struct cache_entry *make_entry(struct fill *fill, const struct response *response,
                                      time_t date, const struct freshness *freshness,
                                      struct cache_body *body)
{
    const struct response head = head_to_store(response, date, &fill->arena);
    return cache_entry_create(cache_of(fill), &fill->query, &head, fill->subscriber.fetch->server,
                              freshness, body);
}

static void freshen(struct fill *fill, const struct response *update)
{
    const struct cache_entry *stale = fill->params.stale;
    const struct provenance provenance = provenance_of(fill);
    const struct response head = head_updated(&stale->head, update, &fill->arena);
    struct freshness freshness;
    const bool is_storable = response_assess(&head, &provenance, &freshness);
    struct cache_entry *entry = make_entry(fill, &head, provenance.date, &freshness, stale->body);
    if (is_storable) {
        list(fill, entry);
        cache_supersede(entry, &fill->query);
        give_out(fill, entry);
    } else {
        mark_pass(fill);
        resolve(fill, FILL_PRIVATE, entry);
    }
    cache_entry_release(entry);
}

static void update_from_head(struct fill *fill, const struct response *response)
{
    struct cache_entry *stale = fill->params.stale;
    if (response->status != 200)
        return;
    if (head_describes(response, &stale->head, (uint64_t)cache_body_length(stale->body)))
        freshen(fill, response);
    else
        cache_remove(stale);
}

static bool begin_entry(struct fill *fill, const struct response *response)
{
    const struct provenance provenance = provenance_of(fill);
    struct freshness freshness;
    if (!response_assess(response, &provenance, &freshness))
        return false;
    const bool has_body = response_has_body(response, SLICE("GET"));
    const int64_t length =
        has_body && response->body_length != BODY_ABSENT ? response->body_length : 0;
    struct cache_body *body =
        cache_body_create(cache_of(fill), length, fill->params.owner->loop, &fill->mail, MAIL_ROOM);
    if (body)
        fill->entry = make_entry(fill, response, provenance.date, &freshness, body);
    cache_body_release(body);
    return body != NULL;
}

static bool is_part_of_a_storable_whole(const struct fill *fill, const struct response *part)
{
    const struct header *range = headers_find(&part->headers, HEADER_CONTENT_RANGE);
    const struct provenance provenance = provenance_of(fill);
    const struct response whole = {.status = 200, .headers = part->headers};
    struct freshness freshness;
    uint64_t length;
    return range &&
           slice_to_u64(slice_from(range->value, slice_find(range->value, '/') + 1), &length) &&
           length <= cache_max_object(cache_of(fill)) &&
           response_assess(&whole, &provenance, &freshness) && freshness_allows_sharing(&freshness);
}

static bool is_error_status(uint16_t status)
{
    return status >= 500 || status == 429;
}

/* Whether a response that can't be stored shows that waiting for the next is no use either. One
 * error does not, and nor does a response to the request's own conditions. */
static bool calls_for_pass(const struct fill *fill, uint16_t status)
{
    if (is_error_status(status))
        return fill->params.is_retry && !fill->params.stale;
    return status != 304 && status != 206 && status != 416;
}

/* Whether the response will reach its request through the wait list. */
static bool take(struct fill *fill, const struct response *response)
{
    const uint16_t status = response->status;
    const bool is_error = is_error_status(status);
    if (fill->params.is_head) {
        update_from_head(fill, response);
    } else if (status == 304 && fill->params.stale) {
        freshen(fill, response);
        return true;
    } else if (status == 206 && fill->params.is_alone &&
               is_part_of_a_storable_whole(fill, response)) {
        resolve(fill, FILL_PARTIAL, NULL);
    } else if (!(is_error && fill->params.stale) && begin_entry(fill, response)) {
        return true;
    } else if (calls_for_pass(fill, status)) {
        mark_pass(fill);
    }
    give_up(fill, is_error ? FILL_FAILED : FILL_PRIVATE);
    return false;
}

static bool on_head(struct subscriber *subscriber, const struct response *response,
                    struct arena *arena)
{
    struct fill *fill = fill_of(subscriber);
    if (fill->is_resolved)
        return false;
    cache_entry_release(fill->entry); /* what an earlier attempt left */
    fill->entry = NULL;
    fill->unshared = (struct unshared){headers_select(&response->headers, HEADER_SET_COOKIE, arena),
                                       subscriber->fetch->stickiness};

    fill->params.pending->wait_list->has_taken = take(fill, response);
    const int64_t length = fill->entry ? cache_body_length(fill->entry->body) : 0;
    if (length >= 0 && length <= GATHER_LIMIT)
        return false;
    if (!fill->params.is_alone) /* else its client could cut it for everyone, by leaving */
        list(fill, fill->entry);
    fill->growing = fill->entry->body;
    give_out(fill, fill->entry);
    return true;
}

static size_t on_room(struct subscriber *subscriber)
{
    struct cache_body *body = fill_of(subscriber)->growing;
    return !body || cache_body_has_room(body) ? 8 * BLOCK_LARGE : 0;
}

static bool on_data(struct subscriber *subscriber, struct chain *bytes)
{
    struct fill *fill = fill_of(subscriber);
    struct cache_body *body = fill->entry ? fill->entry->body : NULL;
    if (!body) {
        chain_clear(bytes);
        return true;
    }
    const bool was_kept = !cache_body_is_lost(body);
    if (!cache_body_append(body, bytes) && was_kept) {
        cache_remove(fill->entry);
        mark_pass(fill);
    }
    return true;
}

/* It is listed before any reader hears of the end, so that a client's next request finds it. */
static void on_end(struct subscriber *subscriber, enum reason failure)
{
    struct fill *fill = fill_of(subscriber);
    struct cache_entry *entry = fill->entry;
    const bool is_kept = entry && !failure && !cache_body_is_lost(entry->body);
    if (is_kept && fill->growing)
        list(fill, entry);
    if (entry)
        cache_body_finish(entry->body, failure);
    if (is_kept) {
        list(fill, entry);
        cache_supersede(entry, &fill->query);
        give_out(fill, entry);
    } else if (entry) {
        cache_remove(entry);
    }
    resolve(fill, FILL_FAILED, NULL);
    mail_post(fill->params.owner->loop, &fill->mail, MAIL_ENDED);
}

/* On its owner's loop */

static bool is_worth_going_on(struct fill *fill)
{
    struct fill_owner *owner = fill->params.owner;
    struct cache_body *body = fill->growing;
    if (!owner->is_closing(owner) && !(body && cache_body_is_lost(body)))
        return true;
    return wait_list_has_waiters(fill->params.pending->wait_list) ||
           (body && cache_body_has_readers(body));
}

static void check(struct timer *timer)
{
    struct fill *fill = CONTAINER_OF(timer, struct fill, check);
    const nanos now = loop_now(), deadline = fill->is_resolved ? NEVER : fill->deadline;
    if (now >= deadline)
        leave_fetch(fill, RESULT_TIMED_OUT);
    else if (!is_worth_going_on(fill))
        leave_fetch(fill, RESULT_UNKNOWN);
    else
        timer_set(timer, MIN(deadline, now + CHECK_INTERVAL));
}

static void destroy(struct fill *fill)
{
    struct fill_owner *owner = fill->params.owner;
    timer_cancel(&fill->check);
    mail_withdraw(owner->loop, &fill->mail);
    fetch_release(&fill->subscriber);
    cache_entry_release(fill->entry);
    cache_entry_release(fill->params.stale);
    cache_entry_release(fill->params.pending);
    arena_free(&fill->arena);
    owner->done(owner);
}

static void on_mail(struct mail *mail, unsigned bits)
{
    struct fill *fill = CONTAINER_OF(mail, struct fill, mail);
    if (bits & MAIL_ENDED)
        destroy(fill);
    else
        pool_signal(&fill->subscriber.fetch->job, FETCH_DOWNLOAD);
}

static struct cache_query copy_query(const struct cache_query *query, struct arena *arena)
{
    const struct cache_query copy = {
        .url = arena_copy(arena, query->url),
        .variant = arena_copy(arena, query->variant),
        .audience = arena_copy(arena, query->audience),
        .headers = headers_copy(&query->headers, arena),
        .privacy = query->privacy,
        .arena = arena,
    };
    for (size_t i = 0; i < copy.headers.count; i++) {
        struct header *header = &copy.headers.items[i];
        header->name = arena_copy(arena, header->name);
        header->value = arena_copy(arena, header->value);
    }
    return copy;
}

struct fill *fill_start(const struct fill_params *params, struct fetch *fetch)
{
    static const struct subscriber_ops ops = {
        .head = on_head,
        .room = on_room,
        .data = on_data,
        .end = on_end,
    };
    struct arena arena = {.store = params->query->arena->store};
    struct fill *fill = ARENA_NEW(&arena, struct fill);
    fill->arena = arena;
    fill->params = *params;
    fill->query = copy_query(params->query, &fill->arena);
    fill->mail = (struct mail){.name = "filling the cache", .deliver = on_mail};
    fill->subscriber.ops = &ops;
    timer_init(&fill->check, params->owner->loop, "reviewing a fill", check);
    cache_entry_retain(params->pending);
    if (params->stale)
        cache_entry_retain(params->stale);
    if (params->is_alone)
        fetch_observe(fetch, &fill->subscriber);
    else
        fetch_subscribe(fetch, &fill->subscriber);
    return fill;
}

void fill_submitted(struct fill *fill, bool is_accepted)
{
    if (!is_accepted) {
        resolve(fill, FILL_FAILED, NULL);
        destroy(fill);
    } else if (!fill->params.is_alone) {
        fill->deadline = fill->subscriber.fetch->job.deadline;
        timer_set(&fill->check, MIN(fill->deadline, loop_now() + CHECK_INTERVAL));
    }
}
