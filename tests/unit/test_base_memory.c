#include "unit.h"

#include "linkd/base/arena.h"
#include "linkd/base/chain.h"
#include "linkd/base/random.h"

static struct block_stats stats_of(struct block_store *store)
{
    struct block_stats stats = {0};
    block_store_stats(store, &stats);
    return stats;
}

START_TEST(an_arena_gives_zeroed_aligned_memory_and_returns_it_all)
{
    struct block_store *store = block_store_create();
    block_store_adopt(store);
    for (int round = 0; round < 2; round++) {
        struct arena arena = {.store = store};
        for (size_t size = 1; size < 100 * KIB; size = size * 3 + 1) {
            memset(arena_text(&arena, size), 'x', size);
            char *memory = arena_alloc(&arena, size);
            ck_assert_uint_eq((uintptr_t)memory % _Alignof(max_align_t), 0);
            ck_assert(memory[0] == 0 && memory[size - 1] == 0);
            memset(memory, 'y', size);
        }
        ck_assert_str_eq(ARENA_JOIN(&arena, SLICE("a"), (struct slice){0}, SLICE("bc")).at, "abc");
        ck_assert_str_eq(arena_printf(&arena, "%s-%d", "pool", 7).at, "pool-7");
        arena_free(&arena);
    }
    ck_assert_uint_eq(block_store_destroy(store), 0);
}
END_TEST

START_TEST(stores_share_one_budget_and_any_may_take_it_all)
{
    struct block_budget budget = {0};
    struct block_store *busy = block_store_create(), *calm = block_store_create();
    block_store_adopt(busy);
    block_store_join(busy, &budget);
    block_store_join(calm, &budget);
    block_budget_set(&budget, 64 * KIB);
    struct block *first = block_take(busy, BLOCK_LARGE);
    ck_assert(block_store_is_tight(calm) && !block_store_is_spent(busy));
    first->next = block_take(busy, BLOCK_LARGE);
    ck_assert(block_store_is_spent(calm) && block_store_is_spent(busy));
    block_release(first);
    ck_assert(!block_store_is_tight(calm) && !block_store_is_spent(busy));
    block_store_destroy(busy);
    block_store_destroy(calm);
}
END_TEST

START_TEST(spare_blocks_are_bounded_and_go_once_nobody_needs_them)
{
    struct block_store *store = block_store_create();
    block_store_adopt(store);
    struct chain burst = {.store = store};
    while (burst.len < 32 * MIB)
        chain_extend(&burst, BLOCK_LARGE);
    chain_clear(&burst);
    ck_assert_uint_le(stats_of(store).cached_bytes, 16 * MIB);

    block_store_trim(store);
    block_store_trim(store);
    ck_assert_uint_eq(stats_of(store).cached_bytes, 0);
    block_store_destroy(store);
}
END_TEST

START_TEST(a_block_that_was_never_returned_is_reported)
{
    struct block_store *store = block_store_create();
    block_store_adopt(store);
    struct block *lost = block_take(store, 1);
    ck_assert_uint_eq(block_store_destroy(store), KIB);
    free(lost);
}
END_TEST

static char nth_byte(size_t n)
{
    return (char)random_mix(n);
}

START_TEST(bytes_leave_chains_in_the_order_that_they_entered)
{
    static char buffer[70000];
    struct block_store *store = block_store_create();
    block_store_adopt(store);
    struct chain in = {.store = store}, out = {.store = store};
    size_t written = 0, read = 0;
    uint64_t seed = 1;

    for (int step = 0; step < 3000; step++) {
        const size_t len = random_next(&seed) % (sizeof buffer >> random_next(&seed) % 14);
        const uint64_t action = random_next(&seed) % 4;
        if (action == 0) {
            for (size_t i = 0; i < len; i++)
                buffer[i] = nth_byte(written++);
            chain_append(&in, (struct slice){buffer, len});
        } else if (action == 1) {
            chain_move(&out, &in);
        } else {
            const size_t skip = action == 2 ? len / 2 : 0;
            const size_t got =
                skip ? chain_copy(&out, skip, buffer, len) : chain_read(&out, buffer, len);
            size_t matching = 0;
            while (matching < got && buffer[matching] == nth_byte(read + skip + matching))
                matching++;
            ck_assert_uint_eq(matching, got);
            read += skip ? 0 : got;
        }
        ck_assert_uint_eq(in.len + out.len, written - read);
    }
    ck_assert_uint_gt(read, MIB);
    chain_clear(&in);
    chain_clear(&out);
    ck_assert_uint_eq(block_store_destroy(store), 0);
}
END_TEST

START_TEST(a_trickle_does_not_pin_a_block_for_each_byte)
{
    struct block_store *store = block_store_create();
    block_store_adopt(store);
    struct chain drop = {.store = store}, pond = {.store = store}, copy = {.store = store};
    for (int i = 0; i < 10000; i++) {
        chain_append(&drop, SLICE("x"));
        chain_share(&copy, &drop);
        chain_clear(&drop);
    }
    ck_assert_uint_le(stats_of(store).used_bytes,
                      16 * KIB + BLOCK_LARGE); /* the last may be nearly empty */
    chain_clear(&copy);

    for (int i = 0; i < 10000; i++) {
        chain_append(&drop, SLICE("x"));
        chain_move(&pond, &drop);
    }
    ck_assert_uint_le(stats_of(store).used_bytes, 16 * KIB);
    chain_clear(&pond);
    block_store_destroy(store);
}
END_TEST

UNIT_MAIN(an_arena_gives_zeroed_aligned_memory_and_returns_it_all,
          stores_share_one_budget_and_any_may_take_it_all,
          spare_blocks_are_bounded_and_go_once_nobody_needs_them,
          a_block_that_was_never_returned_is_reported,
          bytes_leave_chains_in_the_order_that_they_entered,
          a_trickle_does_not_pin_a_block_for_each_byte)
