/* Each replica admits by what it knows. A hundred times a second it tells the store what each key
 * has spent, and learns what the fleet has. So a key can overdraw before word gets round, but the
 * store keeps that debt, and every replica makes it wait until it is paid.
 *
 * Wherever timing is in doubt, the key has the benefit: a slow store must never refuse a request
 * that was within its limit. All of this is for the control thread. */
#include "limiter.h"

#include "linkd/upstream/redis.h"

#include <inttypes.h>
#include <stdlib.h>

#define REPORT_INTERVAL (10 * MILLISECOND)
#define RETRY_INTERVAL (500 * MILLISECOND)
#define IDLE_INTERVAL (5 * SECOND)
#define TIMEOUT (1 * SECOND)

/* A report takes no further limiter once it has this many keys. */
enum { FULL_REPORT = 2048 };

/* A key's value is when its debt is paid, in microseconds of the store's clock. Each key comes with
 * when it began to spend, and how much. The reply is the time, and then each key's debt. */
#define SCRIPT                                                                             \
    "local time = redis.call('TIME') "                                                     \
    "local now = time[1] * 1e6 + time[2] "                                                 \
    "local reply = {now} "                                                                 \
    "for i, key in ipairs(KEYS) do "                                                       \
    "  local since = math.min(tonumber(ARGV[2 * i - 1]), now) "                            \
    "  local paid = math.max(tonumber(redis.call('GET', key)) or 0, since) + ARGV[2 * i] " \
    "  local life = math.max(paid - now, 0) / 1e3 + 2e3 "                                  \
    "  redis.call('SET', key, ('%.0f'):format(paid), 'PX', ('%.0f'):format(life)) "        \
    "  reply[i + 1] = paid - now "                                                         \
    "end "                                                                                 \
    "return reply"

struct item {
    struct limiter *limiter; /* NULL if it has gone, or for a probe */
    struct spending spending;
};

struct limit_store {
    struct resource resource;
    struct dependency dependency;
    struct redis *redis;
    struct loop *control;
    struct timer timer;
    struct list limiters, due;

    bool knows_clock;   /* which it does not while the store fails */
    nanos clock_offset; /* the store's clock is at least this far ahead of ours */

    /* The report that is out, if it has any items. */
    ARRAY_OF(struct item) report;
    size_t capacity;
    struct limiter *reporting;
    nanos sent_at;
};

static void add_item(const struct spending *spending, void *context)
{
    struct limit_store *store = context;
    store->report.items = xgrow(store->report.items, store->report.count, &store->capacity,
                                sizeof *store->report.items);
    store->report.items[store->report.count++] = (struct item){store->reporting, *spending};
}

static void take_spending(struct limiter *limiter, struct limit_store *store)
{
    link_remove(&limiter->among_due);
    atomic_store(&limiter->has_spending, false);
    buckets_take_journal(limiter->buckets, store ? add_item : NULL, store);
}

/* What was spent while the store failed is dropped. With nothing to tell, a report is a probe. */
static void gather_report(struct limit_store *store)
{
    while (!list_is_empty(&store->due) && store->report.count < FULL_REPORT) {
        store->reporting = CONTAINER_OF(list_first(&store->due), struct limiter, among_due);
        take_spending(store->reporting, store->knows_clock ? store : NULL);
    }
    store->reporting = NULL;
    if (store->report.count == 0)
        add_item(&(struct spending){0}, store);
}

static struct slice key_of(const struct item *item, struct arena *arena)
{
    if (!item->limiter)
        return SLICE("linkd:probe");
    char name[2 * sizeof item->spending.fleet_name];
    for (size_t i = 0; i < sizeof name; i++)
        name[i] = hex_digit(item->spending.fleet_name[i / 2] >> (i % 2 ? 0 : 4));
    return ARENA_JOIN(arena, SLICE("linkd:"), slice_of(item->limiter->resource.name), SLICE(":"),
                      {name, sizeof name});
}

static void schedule(struct limit_store *store)
{
    if (store->report.count > 0)
        return;
    const nanos pause = list_is_empty(&store->due) ? IDLE_INTERVAL : REPORT_INTERVAL;
    timer_set(&store->timer, store->sent_at + (store->knows_clock ? pause : RETRY_INTERVAL));
}

static nanos from_microseconds(int64_t count)
{
    return MAX(MIN(count, NEVER / MICROSECOND), -NEVER / MICROSECOND) * MICROSECOND;
}

static void learn(struct limit_store *store, const int64_t *numbers)
{
    store->clock_offset = from_microseconds(numbers[0]) - loop_now();
    for (size_t i = 0; i < store->report.count; i++) {
        const struct item *item = &store->report.items[i];
        if (item->limiter)
            buckets_learn(item->limiter->buckets, item->spending.hash,
                          store->sent_at + from_microseconds(numbers[i + 1]), loop_now());
    }
}

static void take_reply(const struct redis_result *result, void *context)
{
    struct limit_store *store = context;
    const char *error = result->error;
    if (!error && result->count != store->report.count + 1)
        error = "its reply had the wrong length";
    if (!error)
        learn(store, result->numbers);
    if (error && !store->dependency.is_failing)
        log_warning("rate_limit_store: %s; this replica limits by itself meanwhile", error);
    else if (!error && !store->knows_clock)
        log_info("rate_limit_store: limits are shared");

    dependency_note(&store->dependency, !error);
    store->knows_clock = !error;
    store->report.count = 0;
    schedule(store);
}

static void send_report(struct timer *timer)
{
    struct limit_store *store = CONTAINER_OF(timer, struct limit_store, timer);
    gather_report(store);
    const size_t count = store->report.count;
    struct arena arena = {0};
    struct slice *words = ARENA_ARRAY(&arena, struct slice, 3 + 3 * count);
    struct slice *keys = words + 3, *arguments = keys + count;
    words[0] = SLICE("EVAL");
    words[1] = SLICE(SCRIPT);
    words[2] = arena_printf(&arena, "%zu", count);
    for (size_t i = 0; i < count; i++) {
        const struct item *item = &store->report.items[i];
        const nanos since = item->spending.since + store->clock_offset;
        keys[i] = key_of(item, &arena);
        arguments[2 * i] = arena_printf(&arena, "%" PRId64, since / MICROSECOND);
        arguments[2 * i + 1] = arena_printf(&arena, "%" PRId64, item->spending.cost / MICROSECOND);
    }
    store->sent_at = loop_now();
    redis_ask(store->redis, store->control, words, 3 + 3 * count, TIMEOUT, take_reply, store);
    arena_free(&arena);
}

static void on_spending(struct mail *mail, unsigned bits)
{
    (void)bits;
    struct limiter *limiter = CONTAINER_OF(mail, struct limiter, mail);
    if (!limiter->store) {
        take_spending(limiter, NULL);
    } else if (!link_is_listed(&limiter->among_due)) {
        list_append(&limiter->store->due, &limiter->among_due);
        schedule(limiter->store);
    }
}

static void leave_store(struct limiter *limiter)
{
    const struct limit_store *store = limiter->store;
    for (size_t i = 0; store && i < store->report.count; i++)
        if (store->report.items[i].limiter == limiter)
            store->report.items[i].limiter = NULL;
    link_remove(&limiter->in_store);
    take_spending(limiter, NULL);
    limiter->store = NULL;
}

static void destroy_store(struct resource *resource)
{
    struct limit_store *store = CONTAINER_OF(resource, struct limit_store, resource);
    LIST_FOR_EACH (link, &store->limiters)
        leave_store(CONTAINER_OF(link, struct limiter, in_store));
    timer_cancel(&store->timer);
    redis_destroy(store->redis);
    free(store->report.items);
}

/* A generation's client, until its store takes that over. */
struct store_plan {
    struct redis *redis;
    struct limit_store *store;
};

static void destroy_plan(void *plan)
{
    redis_destroy(((struct store_plan *)plan)->redis);
}

bool limiters_prepare(struct generation *generation, struct error *error)
{
    const struct store_settings *settings = generation->config->rate_limit_store;
    if (!settings || generation_find(generation, "store", SLICE("")))
        return true;
    struct error why;
    struct store_plan *plan = ARENA_NEW(&generation->arena, struct store_plan);
    generation_keep(generation, "store", SLICE(""), plan, destroy_plan);
    plan->redis = redis_create(settings, &why);
    return plan->redis || error_set(error, "rate_limit_store: %s", why.text);
}

/* Each reload connects afresh, and so takes up a new password or authority. */
static struct limit_store *hold_store(struct generation *generation)
{
    static const struct resource_kind kind = {"rate limit store", sizeof(struct limit_store), NULL,
                                              destroy_store};
    struct store_plan *plan = generation_find(generation, "store", SLICE(""));
    if (!plan || plan->store)
        return plan ? plan->store : NULL;

    const char *url = generation->config->rate_limit_store->url;
    struct limit_store *store = plan->store =
        CONTAINER_OF(generation_hold(generation, &kind, url), struct limit_store, resource);
    if (!store->control) {
        store->control = generation->control;
        timer_init(&store->timer, store->control, "sharing rate limits", send_report);
        list_init(&store->limiters);
        list_init(&store->due);
    }
    redis_destroy(store->redis);
    store->redis = plan->redis;
    plan->redis = NULL;
    store->report.count = 0;
    timer_set(&store->timer, loop_now());
    generation_depend(generation, DEPENDENCY_STORE, &store->dependency);
    return store;
}

static void trim_limiter(struct resource *resource)
{
    buckets_trim(CONTAINER_OF(resource, struct limiter, resource)->buckets, loop_now());
}

static void destroy_limiter(struct resource *resource)
{
    struct limiter *limiter = CONTAINER_OF(resource, struct limiter, resource);
    leave_store(limiter);
    mail_withdraw(limiter->control, &limiter->mail);
    buckets_destroy(limiter->buckets);
}

struct limiter *limiter_hold(struct generation *generation, const char *name)
{
    static const struct resource_kind kind = {"rate limit", sizeof(struct limiter), trim_limiter,
                                              destroy_limiter};
    struct limiter *limiter =
        CONTAINER_OF(generation_hold(generation, &kind, name), struct limiter, resource);
    if (!limiter->buckets) {
        limiter->buckets = buckets_create(BUCKETS_MAX_KEYS);
        limiter->control = generation->control;
        limiter->mail = (struct mail){.name = "sharing rate limits", .deliver = on_spending};
    }
    struct limit_store *store = hold_store(generation);
    if (limiter->store != store) {
        leave_store(limiter);
        limiter->store = store;
        if (store)
            list_append(&store->limiters, &limiter->in_store);
    }
    return limiter;
}
