/* The header values that the gateway reads. */
#include "../../src/filters/ids.h"
#include "../../src/filters/negotiation.h"
#include "linkd/http/field_names.h"
#include "unit.h"

static bool accepts(const char *value)
{
    struct header header = {SLICE("Accept-Encoding"), slice_of(value), HEADER_ACCEPT_ENCODING};
    return coding_is_accepted(&(struct headers){&header, 1, 1}, CODING_GZIP);
}

START_TEST(quality_values_decide_on_gzip)
{
    static const char *const yes[] = {
        "gzip",
        "GZIP",
        "x-gzip",
        "br, gzip",
        "*",
        "gzip;q=0.001",
        "gzip ; Q=1.000",
        "gzip;q=1.",
        ",,gzip,",
        "*;q=0, gzip",
        "identity;q=0.5, gzip;q=0.5",
        "br;q=1, gzip;q=0.2",
        "identity;q=0, *;q=0.1",
    };
    static const char *const no[] = {
        "",
        "br",
        "identity",
        "gzipped",
        "gzip;q=0",
        "gzip;q=0.000",
        "*;q=0",
        "*, gzip;q=0",
        "gzip;q=0.4, identity;q=0.5",
        "gzip;q=0.4, *",
        "gzip;q=",
        "gzip;q=2",
        "gzip;q=-1",
        "gzip;q=0.x",
        ";",
    };
    for (size_t i = 0; i < COUNT_OF(yes); i++)
        ck_assert_msg(accepts(yes[i]), "%s", yes[i]);
    for (size_t i = 0; i < COUNT_OF(no); i++)
        ck_assert_msg(!accepts(no[i]), "%s", no[i]);
    ck_assert(!coding_is_accepted(&(struct headers){0}, CODING_GZIP));
}
END_TEST

#define TRACE "1234567890abcdef1234567890abcdef"
#define PARENT "fedcba0987654321"

START_TEST(a_traceparent_is_checked_field_by_field)
{
    static const char *const invalid[] = {
        "",
        "00-" TRACE "-" PARENT,
        "00-" TRACE "-" PARENT "-01-more",
        "01-" TRACE "-" PARENT "-01more",
        "ff-" TRACE "-" PARENT "-01",
        "00-" TRACE "-" PARENT "-0g",
        "00_" TRACE "-" PARENT "-01",
        "00-" TRACE "-FEDCBA0987654321-01",
        "00-" TRACE "-0000000000000000-01",
        "00-00000000000000000000000000000000-" PARENT "-01",
    };
    for (size_t i = 0; i < COUNT_OF(invalid); i++)
        ck_assert_msg(!traceparent_is_valid(slice_of(invalid[i])), "%s", invalid[i]);
    ck_assert(traceparent_is_valid(SLICE("00-" TRACE "-" PARENT "-00")));
    ck_assert(traceparent_is_valid(SLICE("01-" TRACE "-" PARENT "-01-more")));
    ck_assert(slice_equal(traceparent_trace_id(SLICE("00-" TRACE "-" PARENT "-00")), SLICE(TRACE)));
}
END_TEST

START_TEST(our_own_ids_pass_our_own_checks)
{
    struct arena arena = {0};
    ck_assert(request_id_is_safe(request_id_make(&arena)));
    ck_assert(!slice_equal(request_id_make(&arena), request_id_make(&arena)));
    ck_assert(!request_id_is_safe(arena_printf(&arena, "%0129d", 0)));
    ck_assert(!request_id_is_safe(SLICE("a\"b")) && !request_id_is_safe(SLICE("")));
    arena_free(&arena);
}
END_TEST

START_TEST(names_resemble_across_case_and_marks)
{
    ck_assert(name_resembles(SLICE("x_user.id"), SLICE("X-User-Id")));
    ck_assert(!name_resembles(SLICE("X-User-Ids"), SLICE("X-User-Id")));
    ck_assert(!name_resembles(SLICE("X0User"), SLICE("X-User")));
    ck_assert(!name_resembles(SLICE("X"), SLICE("")));
}
END_TEST

UNIT_MAIN(quality_values_decide_on_gzip, a_traceparent_is_checked_field_by_field,
          our_own_ids_pass_our_own_checks, names_resemble_across_case_and_marks)
