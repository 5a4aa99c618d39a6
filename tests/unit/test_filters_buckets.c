#include "linkd/filters/buckets.h"
#include "unit.h"

#define START (100 * SECOND)

static nanos charge(struct buckets *buckets, uint64_t key, unsigned burst, nanos now)
{
    const struct charge one = {{(const char *)&key, sizeof key}, SECOND, burst * SECOND, false};
    return buckets_charge(buckets, &one, now);
}

static size_t count_admitted(struct buckets *buckets, uint64_t first, size_t keys, unsigned burst)
{
    size_t admitted = 0;
    for (uint64_t key = first; key < first + keys; key++)
        admitted += charge(buckets, key, burst, START) == 0;
    return admitted;
}

START_TEST(a_burst_is_earned_back_at_the_rate)
{
    struct buckets *buckets = buckets_create(1024);
    ck_assert_int_eq(charge(buckets, 1, 2, START), 0);
    ck_assert_int_eq(charge(buckets, 1, 2, START - 1), 0); /* from a loop whose clock is behind */
    ck_assert_int_eq(charge(buckets, 1, 2, START), SECOND);
    ck_assert_int_eq(charge(buckets, 1, 2, START + SECOND - 1), 1);
    ck_assert_int_eq(charge(buckets, 1, 2, START + SECOND), 0);
    for (int i = 0; i < 3; i++)
        ck_assert_int_eq(charge(buckets, 1, 2, START + HOUR), i < 2 ? 0 : SECOND);
    buckets_destroy(buckets);
}
END_TEST

START_TEST(a_refund_undoes_a_charge)
{
    struct buckets *buckets = buckets_create(1024);
    const struct charge one = {SLICE("key"), SECOND, SECOND, false};
    ck_assert_int_eq(buckets_charge(buckets, &one, START), 0);
    buckets_refund(buckets, &one, START);
    ck_assert_int_eq(buckets_charge(buckets, &one, START), 0);
    ck_assert_int_eq(buckets_charge(buckets, &one, START), SECOND);
    buckets_destroy(buckets);
}
END_TEST

START_TEST(half_its_size_in_keys_are_all_counted_and_then_forgotten)
{
    enum { KEYS = 64 * 1024 };
    struct buckets *buckets = buckets_create(2 * KEYS);
    ck_assert_uint_eq(buckets_memory(buckets), 0);
    ck_assert_uint_eq(count_admitted(buckets, 0, KEYS, 1), KEYS);
    buckets_trim(buckets, START);
    ck_assert_uint_eq(count_admitted(buckets, 0, KEYS, 1), 0);
    buckets_trim(buckets, START + SECOND);
    ck_assert_uint_eq(buckets_memory(buckets), 0);
    buckets_destroy(buckets);
}
END_TEST

START_TEST(a_flood_of_keys_frees_none_that_is_at_its_limit)
{
    enum { ROOM = 4096, LIMITED = 100, FLOOD = 50 * ROOM };
    for (unsigned burst = 1; burst <= 2; burst++) {
        struct buckets *buckets = buckets_create(ROOM);
        for (unsigned i = 0; i < burst; i++)
            ck_assert_uint_eq(count_admitted(buckets, 0, LIMITED, burst), LIMITED);
        ck_assert_uint_eq(count_admitted(buckets, LIMITED, FLOOD, burst), FLOOD);
        ck_assert_uint_eq(count_admitted(buckets, 0, LIMITED, burst), 0);
        ck_assert_uint_le(buckets_memory(buckets), ROOM * BUCKETS_KEY_BYTES);
        buckets_destroy(buckets);
    }
}
END_TEST

UNIT_MAIN(a_burst_is_earned_back_at_the_rate, a_refund_undoes_a_charge,
          half_its_size_in_keys_are_all_counted_and_then_forgotten,
          a_flood_of_keys_frees_none_that_is_at_its_limit)
