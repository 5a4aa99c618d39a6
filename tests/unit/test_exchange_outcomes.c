/* Whatever order disconnects, expiries and completions come in, each request has one outcome and
 * nothing leaks. Real exchanges and fetches run on a real pool, between scripted clients and
 * servers. */
#include "scripted_client.h"
#include "unit.h"

#include "linkd/base/random.h"
#include "linkd/exchange/client.h"
#include "linkd/exchange/subscription.h"

enum { REQUESTS = 4000, AT_ONCE = 24 };

enum client_act { STAYS, RESETS, HALF_CLOSES, IS_REFUSED, CLIENT_ACTS };

struct story {
    enum client_act client_act;
    enum upstream_act upstream_act;
    nanos client_delay, upstream_delay, deadline;

    struct exchange *exchange;
    struct affinity *affinity;
    struct timer client_timer;
    size_t received;
    unsigned explained, finished;
};

static struct {
    struct loop_context loop_context;
    struct pool *pool;
    struct upstream *upstream;
    struct story stories[REQUESTS];
    size_t begun, finished;
    unsigned outcomes[REASON_COUNT];
    struct mail begin_more;
} world;

/* The handler, on the loop. */

static enum delivery filter_head(const struct exchange *exchange, struct response *response,
                                 struct arena *arena)
{
    (void)exchange, (void)response, (void)arena;
    return DELIVER_TO_CLIENT;
}

static void on_fetch_back(struct stage *stage)
{
    ck_assert_int_ne(stage->failure, REASON_NONE);
    exchange_fail(stage->exchange, stage->failure);
}

static void start(struct exchange *exchange)
{
    const struct story *story = exchange->context;
    struct fetch_params params = scripted_params(world.upstream, story->upstream_act,
                                                 story->upstream_delay, &exchange->arena);
    exchange->has_whole_body = true;
    struct subscription *subscription =
        exchange_fetch(exchange, &params, &(struct subscription_rules){.filter_head = filter_head});
    subscription->stage.then = on_fetch_back;
    exchange_set_deadline(exchange, story->deadline);
    exchange_submit(exchange, &subscription->stage, world.pool);
}

static void respond_with_error(struct exchange *exchange, enum reason reason)
{
    ((struct story *)exchange->context)->explained++;
    exchange_respond(exchange, &(struct response){.status = reason_info(reason)->status}, NULL);
}

static void finish(struct exchange *exchange)
{
    struct story *story = exchange->context;
    story->finished++;
    world.outcomes[exchange->reason]++;
    if (exchange->reason == REASON_NONE)
        ck_assert_int_eq((int64_t)story->received, exchange->response->head.body_length);
    if (++world.finished == REQUESTS)
        loop_stop(world.loop_context.loop);
    else
        mail_post(world.loop_context.loop, &world.begin_more, 1);
}

/* The client, on the loop. */

static void leave(struct story *story, enum reason reason)
{
    timer_cancel(&story->client_timer);
    exchange_release(story->exchange, reason);
}

static void look(void *client)
{
    struct story *story = client;
    struct exchange *exchange = story->exchange;
    for (const struct response *interim; (interim = exchange_pull_interim(exchange));)
        ck_assert_uint_eq(interim->status, 103);
    if (!exchange->response)
        return;

    struct chain body = {0};
    chain_move(&body, &exchange->response->bytes);
    enum flow flow;
    size_t before;
    do {
        before = story->received;
        flow = exchange_pull_body(exchange, &body);
        story->received += body.len;
        chain_clear(&body);
    } while (flow == FLOW_OPEN && story->received > before);
    if (flow == FLOW_ENDED)
        ck_assert_int_eq((int64_t)story->received, exchange->response->head.body_length);
    if (flow != FLOW_OPEN)
        leave(story, REASON_NONE);
}

static void on_client_due(struct timer *timer)
{
    struct story *story = CONTAINER_OF(timer, struct story, client_timer);
    if (story->client_act == IS_REFUSED)
        exchange_fail(story->exchange, REASON_DRAINING);
    if (story->client_act == RESETS ||
        (story->client_act == HALF_CLOSES && !exchange_end_input(story->exchange)))
        leave(story, REASON_CLIENT_CLOSED);
    else
        look(story);
}

static void begin_stories(struct mail *mail, unsigned bits)
{
    (void)mail, (void)bits;
    static const struct client_ops ops = {.notify = look};
    while (world.begun < REQUESTS && world.begun - world.finished < AT_ONCE) {
        struct story *story = &world.stories[world.begun++];
        const struct peer peer = {.affinity = &story->affinity};
        story->exchange = exchange_create(&world.loop_context, &peer, &ops, story);
        story->exchange->context = story;
        story->exchange->request.method = SLICE("GET");
        timer_init(&story->client_timer, world.loop_context.loop, "client", on_client_due);
        timer_set(&story->client_timer, clock_now() + story->client_delay);
        exchange_start(story->exchange);
        look(story);
    }
}

static nanos some_delay(uint64_t *seed)
{
    return (nanos)(random_next(seed) % 8000) * MICROSECOND;
}

static void write_stories(uint64_t seed)
{
    for (size_t i = 0; i < REQUESTS; i++) {
        struct story *story = &world.stories[i];
        story->client_act = random_next(&seed) % CLIENT_ACTS;
        story->upstream_act = random_next(&seed) % UPSTREAM_ACTS;
        story->client_delay = some_delay(&seed);
        story->upstream_delay = some_delay(&seed) / 4;
        story->deadline = some_delay(&seed);
        /* Some have time to spare, so that every outcome comes up on however slow a machine. */
        if (story->upstream_act != HANGS && random_next(&seed) % 3 == 0)
            story->deadline = HOUR;
    }
}

START_TEST(every_request_has_one_outcome_and_nothing_leaks)
{
    static const struct exchange_handler handler = {start, respond_with_error, finish};
    const struct pool_settings settings = {
        .name = "test",
        .threads = 2,
        .max_threads = 2,
        .requests_per_thread = 8,
        .max_in_flight = 16,
        .queue = AT_ONCE,
        .max_streams = 4,
        .thread_idle = HOUR,
    };
    write_stories(2024);
    world.loop_context = (struct loop_context){
        .loop = loop_create("loop"),
        .store = block_store_create(),
        .handler = &handler,
    };
    world.pool = pool_create("test");
    pool_configure(world.pool, &settings);
    world.upstream = scripted_upstream(world.loop_context.loop);
    world.begin_more.deliver = begin_stories;
    mail_post(world.loop_context.loop, &world.begin_more, 1);
    loop_run(world.loop_context.loop);

    for (size_t i = 0; i < REQUESTS; i++)
        ck_assert(world.stories[i].finished == 1 && world.stories[i].explained <= 1);
    const enum reason expected[] = {
        REASON_NONE,
        REASON_CLIENT_CLOSED,
        REASON_DRAINING,
        REASON_UPSTREAM_CLOSED,
        REASON_UPSTREAM_REFUSED,
        REASON_DEADLINE_IN_QUEUE,
        REASON_DEADLINE_UPSTREAM,
    };
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        ck_assert_msg(world.outcomes[expected[i]] > 0, "no %s", reason_info(expected[i])->name);

    struct pool_stats stats;
    pool_stats(world.pool, &stats);
    ck_assert_uint_eq(stats.submitted, stats.completed);
    ck_assert_uint_eq(stats.active + stats.queue + stats.streams, 0);
    ck_assert_uint_ge(stats.expired, world.outcomes[REASON_DEADLINE_UPSTREAM]);
    ck_assert_uint_le(stats.expired, world.outcomes[REASON_DEADLINE_UPSTREAM] +
                                         world.outcomes[REASON_DEADLINE_IN_QUEUE]);
    pool_destroy(world.pool);
    upstream_destroy(world.upstream);
    mail_withdraw(world.loop_context.loop, &world.begin_more);
    loop_destroy(world.loop_context.loop);
    ck_assert_uint_eq(world.loop_context.live, 0);
    ck_assert_uint_eq(block_store_destroy(world.loop_context.store), 0);
}
END_TEST

UNIT_MAIN(every_request_has_one_outcome_and_nothing_leaks)
