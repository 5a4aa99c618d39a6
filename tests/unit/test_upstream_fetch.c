/* A fetch with several subscribers, on a scripted server. */
#include "scripted_client.h"
#include "unit.h"

enum { READERS = 3, BODY = PIECE * LONG_BODY_PIECES };

struct reader {
    struct subscriber subscriber;
    size_t leaves_after; /* bytes */
    struct chain body;
    enum reason failure;
    unsigned ends;
};

static struct loop *loop;
static struct reader readers[READERS];
static atomic_uint ended;

static struct reader *reader_of(struct subscriber *subscriber)
{
    return CONTAINER_OF(subscriber, struct reader, subscriber);
}

static void on_interim(struct subscriber *subscriber, const struct response *response,
                       struct arena *arena)
{
    (void)subscriber, (void)arena;
    ck_assert_uint_eq(response->status, 103);
}

static bool on_head(struct subscriber *subscriber, const struct response *response,
                    struct arena *arena)
{
    (void)subscriber, (void)arena;
    return response->status == 200;
}

/* One that is leaving has no room, so the fetch must let go of it to go on. */
static size_t on_room(struct subscriber *subscriber)
{
    const struct reader *reader = reader_of(subscriber);
    if (reader->body.len < reader->leaves_after)
        return PIECE;
    fetch_unsubscribe(subscriber, RESULT_ABANDONED);
    return 0;
}

static bool on_data(struct subscriber *subscriber, struct chain *bytes)
{
    chain_move(&reader_of(subscriber)->body, bytes);
    return true;
}

static void on_end(struct subscriber *subscriber, enum reason failure)
{
    reader_of(subscriber)->failure = failure;
    reader_of(subscriber)->ends++;
    if (++ended == READERS)
        loop_stop(loop);
}

static void run_fetch(struct block_store *store)
{
    static const struct subscriber_ops ops = {
        .interim = on_interim, .head = on_head, .room = on_room, .data = on_data, .end = on_end};
    const struct pool_settings settings = {
        .name = "test",
        .threads = 1,
        .max_threads = 1,
        .requests_per_thread = 1,
        .max_in_flight = 1,
        .thread_idle = HOUR,
    };
    struct arena arena = {0};
    struct affinity *affinity = NULL;
    loop = loop_create("loop");
    struct pool *pool = pool_create("test");
    pool_configure(pool, &settings);
    struct fetch_params params = scripted_params(scripted_upstream(loop), STREAMS, 0, &arena);
    params.affinity = &affinity;
    struct fetch *fetch = fetch_create(&params, store);
    arena_free(&arena);
    for (size_t i = 0; i < READERS; i++) {
        readers[i].subscriber.ops = &ops;
        fetch_subscribe(fetch, &readers[i].subscriber);
    }
    fetch->job.client_loop = loop;
    fetch->job.submitted_at = clock_now();
    fetch->job.deadline = NEVER;
    pool_submit(pool, &fetch->job);
    loop_run(loop);

    pool_destroy(pool);
    for (size_t i = 0; i < READERS; i++) {
        ck_assert_uint_eq(readers[i].ends, 1);
        fetch_release(&readers[i].subscriber);
    }
    upstream_destroy(params.upstream);
    loop_destroy(loop);
}

static void free_bodies(struct block_store *store)
{
    for (size_t i = 0; i < READERS; i++)
        chain_clear(&readers[i].body);
    ck_assert_uint_eq(block_store_destroy(store), 0);
}

START_TEST(it_outlives_the_first_subscriber_and_the_rest_share_its_blocks)
{
    struct block_store *store = block_store_create();
    readers[0].leaves_after = PIECE;
    readers[1].leaves_after = readers[2].leaves_after = SIZE_MAX;
    run_fetch(store);

    ck_assert(readers[0].failure == REASON_CLIENT_CLOSED && readers[0].body.len == PIECE);
    for (size_t i = 1; i < READERS; i++)
        ck_assert(readers[i].failure == REASON_NONE && readers[i].body.len == BODY);
    ck_assert_ptr_eq(chain_peek(&readers[1].body).at, chain_peek(&readers[2].body).at);
    free_bodies(store);
}
END_TEST

START_TEST(it_is_cancelled_when_the_last_leaves)
{
    struct block_store *store = block_store_create();
    for (size_t i = 0; i < READERS; i++)
        readers[i].leaves_after = (i + 1) * PIECE;
    run_fetch(store);

    for (size_t i = 0; i < READERS; i++)
        ck_assert(readers[i].failure == REASON_CLIENT_CLOSED &&
                  readers[i].body.len == readers[i].leaves_after);
    free_bodies(store);
}
END_TEST

UNIT_MAIN(it_outlives_the_first_subscriber_and_the_rest_share_its_blocks,
          it_is_cancelled_when_the_last_leaves)
