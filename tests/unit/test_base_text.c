#include "unit.h"

#include "linkd/base/arena.h"
#include "linkd/base/table.h"
#include "linkd/base/utf8.h"

START_TEST(a_number_is_digits_alone_and_never_overflows)
{
    uint64_t value = 0;
    ck_assert(slice_to_u64(SLICE("18446744073709551615"), &value) && value == UINT64_MAX);
    const char *const bad[] = {"", "18446744073709551616", "-1", "+1", " 1", "1x", "0x1", "\xb1"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        ck_assert_msg(!slice_to_u64(slice_of(bad[i]), &value), "%s was taken", bad[i]);

    struct digits digits;
    ck_assert(slice_equal(slice_from_u64(&digits, UINT64_MAX, 10), SLICE("18446744073709551615")));
    ck_assert(slice_equal(slice_from_u64(&digits, 0, 10), SLICE("0")));
    ck_assert(slice_equal(slice_from_u64(&digits, 0xbeef, 16), SLICE("beef")));
}
END_TEST

START_TEST(splitting_keeps_empty_pieces_but_for_the_last)
{
    const char *const expected[] = {"a", "", "b c"};
    struct slice rest = SLICE("a,,\tb c ,"), piece;
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        ck_assert(slice_next(&rest, ',', &piece));
        ck_assert(slice_equal(slice_trim(piece), slice_of(expected[i])));
    }
    ck_assert(!slice_next(&rest, ',', &piece));
}
END_TEST

START_TEST(a_table_finds_what_was_last_put)
{
    static int values[5000];
    struct arena arena = {0};
    struct table table = {0};
    ck_assert_ptr_null(table_get(&table, SLICE("key")));
    for (size_t i = 0; i < COUNT_OF(values); i++)
        table_put(&table, arena_printf(&arena, "key %zu", i / 2), &values[i]);

    ck_assert_uint_eq(table.count, COUNT_OF(values) / 2);
    for (size_t i = 0; i < table.count; i++)
        ck_assert_ptr_eq(table_get(&table, arena_printf(&arena, "key %zu", i)), &values[2 * i + 1]);
    ck_assert_ptr_null(table_get(&table, SLICE("key")));
    table_free(&table);
    arena_free(&arena);
}
END_TEST

START_TEST(a_search_stays_inside_its_slice)
{
    const struct slice text = slice_upto(SLICE("a\0bc:d"), 4);
    ck_assert(slice_has(text, '\0') && slice_has(text, 'c') && !slice_has(text, ':'));
    ck_assert(slice_contains(text, SLICE("bc")) && !slice_contains(text, SLICE("c:")));
    ck_assert(!slice_contains((struct slice){0}, SLICE("a")));
}
END_TEST

START_TEST(utf8_is_valid_only_if_every_character_is)
{
    ck_assert(utf8_is_valid(SLICE("")) && utf8_is_valid(SLICE("caf\xc3\xa9 \xf0\x9f\x93\x9a")));
    ck_assert(!utf8_is_valid(SLICE("caf\xc3")));       /* cut short */
    ck_assert(!utf8_is_valid(SLICE("a\xc0\xaf")));     /* overlong */
    ck_assert(!utf8_is_valid(SLICE("\xed\xa0\x80z"))); /* a surrogate */
}
END_TEST

UNIT_MAIN(a_search_stays_inside_its_slice, utf8_is_valid_only_if_every_character_is,
          a_number_is_digits_alone_and_never_overflows,
          splitting_keeps_empty_pieces_but_for_the_last, a_table_finds_what_was_last_put)
