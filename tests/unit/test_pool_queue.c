#include "unit.h"

#include "../../src/pool/queue.h"
#include "linkd/base/random.h"

static struct queue queue;
static struct job jobs[32];

/* A letter is a tenant; a capital is critical. */
static void fill(const char *tenants, enum queue_order order)
{
    queue_init(&queue);
    for (size_t i = 0; tenants[i]; i++) {
        jobs[i].tenant_hash = (uint64_t)ascii_lower(tenants[i]);
        jobs[i].priority = tenants[i] < 'a' ? PRIORITY_CRITICAL : PRIORITY_NORMAL;
        queue_add(&queue, &jobs[i], order);
    }
}

/* The jobs' places in the order of arrival, as digits. */
static const char *drain(enum queue_order order)
{
    static char places[COUNT_OF(jobs)];
    size_t count = 0;
    while (queue.length > 0) {
        struct job *job = queue_next(&queue, order);
        queue_remove(&queue, job);
        places[count++] = (char)('0' + (job - jobs));
    }
    places[count] = '\0';
    queue_destroy(&queue);
    return places;
}

static const char *served(const char *tenants, enum queue_order order)
{
    fill(tenants, order);
    return drain(order);
}

static ptrdiff_t victim(const char *tenants, enum when_full policy)
{
    fill(tenants, SERVE_OLDEST);
    const ptrdiff_t place = queue_victim(&queue, &jobs[queue.length - 1], policy) - jobs;
    drain(SERVE_OLDEST);
    return place;
}

START_TEST(each_order_serves_as_it_says)
{
    ck_assert_str_eq(served("aaabC", SERVE_IN_ORDER), "01234");
    ck_assert_str_eq(served("aaabC", SERVE_OLDEST), "40312");
    ck_assert_str_eq(served("abcd", SERVE_OLDEST), "0123");
    ck_assert_str_eq(served("aaaa", SERVE_NEWEST), "3210");
    ck_assert_str_eq(served("abcd", SERVE_NEWEST), "3210");
    ck_assert_str_eq(served("aaaaabb", SERVE_NEWEST), "5463210");
}
END_TEST

START_TEST(a_full_queue_turns_on_whoever_has_most_in_it)
{
    ck_assert_int_eq(victim("aaaa", WHEN_FULL_REJECT), 3);
    ck_assert_int_eq(victim("abcd", WHEN_FULL_REJECT), 3);
    ck_assert_int_eq(victim("aaab", WHEN_FULL_REJECT), 2);
    ck_assert_int_eq(victim("aBBB", WHEN_FULL_REJECT), 0);
    ck_assert_int_eq(victim("abcd", WHEN_FULL_DROP_OLDEST), 0);
    ck_assert_int_eq(victim("baaa", WHEN_FULL_DROP_OLDEST), 1);
}
END_TEST

START_TEST(only_the_modest_and_the_important_are_spared)
{
    fill("Abccc", SERVE_NEWEST);
    ck_assert(queue_spare(&queue, queue_oldest_unspared(&queue)));
    ck_assert(queue_spare(&queue, queue_oldest_unspared(&queue)));
    ck_assert(!queue_spare(&queue, queue_oldest_unspared(&queue)));
    ck_assert_str_eq(drain(SERVE_IN_ORDER), "01234");
}
END_TEST

START_TEST(a_heap_always_has_its_least_first)
{
    struct heap heap = {0};
    struct heap_node nodes[40] = {0};
    uint64_t random = 1;
    for (int step = 0; step < 5000; step++) {
        struct heap_node *node = &nodes[random_next(&random) % COUNT_OF(nodes)];
        if (random_next(&random) % 3)
            heap_put(&heap, node, (int64_t)(random_next(&random) % 100));
        else
            heap_remove(&heap, node);

        int64_t least = INT64_MAX;
        for (size_t i = 0; i < COUNT_OF(nodes); i++)
            least = nodes[i].place ? MIN(least, nodes[i].key) : least;
        ck_assert_int_eq(heap.count ? heap_first(&heap)->key : INT64_MAX, least);
    }
    heap_free(&heap);
}
END_TEST

UNIT_MAIN(each_order_serves_as_it_says, a_full_queue_turns_on_whoever_has_most_in_it,
          only_the_modest_and_the_important_are_spared, a_heap_always_has_its_least_first)
