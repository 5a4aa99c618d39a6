/* RFC 9111 and its companions, by section. Every response is received at NOW, and dated DATE. */
#include "linkd/cache/rules.h"
#include "linkd/http/date.h"
#include "unit.h"

#define NOW (1000 * SECOND)
#define DATE ((time_t)1000000000)
#define AT_DATE "Sun, 09 Sep 2001 01:46:40 GMT"
#define MINUTE_LATER "Sun, 09 Sep 2001 01:47:40 GMT"
#define HOUR_EARLIER "Sun, 09 Sep 2001 00:46:40 GMT"
#define CC "Cache-Control: "
#define UNSTORED (-1)

static struct arena arena;

/* One to a line. */
static struct headers fields(const char *text)
{
    struct headers headers = {0};
    for (struct slice rest = slice_of(text), line, name; slice_next(&rest, '\n', &line);)
        if (slice_next(&line, ':', &name))
            headers_add_named(&headers, &arena, name, slice_trim(line));
    return headers;
}

static struct response response_of(uint16_t status, const char *text)
{
    return (struct response){.status = status, .headers = fields(text), .body_length = 100};
}

static bool assess(uint16_t status, const char *text, enum privacy privacy,
                   struct freshness *freshness)
{
    const struct response response = response_of(status, text);
    return response_assess(&response, &(struct provenance){privacy, 0, NOW, NOW, DATE}, freshness);
}

/* The seconds for which it stays fresh. */
static int64_t ttl(uint16_t status, const char *text, enum privacy privacy)
{
    struct freshness freshness;
    if (!assess(status, text, privacy, &freshness))
        return UNSTORED;
    return MAX(freshness.born_at + freshness.lifetime - NOW, 0) / SECOND;
}

START_TEST(lifetimes_follow_sections_3_4_2_and_5)
{
    static const struct {
        const char *fields;
        int64_t ttl;
    } cases[] = {
        {"", UNSTORED},
        {"ETag: \"a\"", 0},
        {CC "MAX-AGE=060", 60},
        {CC "max-age=\"60\"", 60},
        {CC "max-age=60, s-maxage=5", 5},
        {CC "max-age=60\n" CC "max-age=7", 7},
        {CC "max-age=99999999999999999999999", LONGEST_SECONDS},
        {CC "max-age=-1", UNSTORED},
        {CC "max-age=1.5", UNSTORED},
        {CC "note=\"a, max-age=600, private\", max-age=9", 9},
        {CC "max-age=60, note=\"open, private", UNSTORED},
        {CC "max-age=60, note=a\\, private", UNSTORED},
        {CC "max-age=60, public private", UNSTORED},
        {CC "max-age=60\nSurrogate-Control: a\nSurrogate-Control: no-store", UNSTORED},
        {CC "max-age=60, private=\"X-A\"", UNSTORED},
        {CC "max-age=60, No-Store", UNSTORED},
        {CC "max-age=60, no-store, must-understand", 60},
        {CC "max-age=60\nExpires: 0", 60},
        {CC "max-age=60\nAge: 20, 50\nAge: 55", 40},
        {CC "max-age=60\nAge: soon", 60},
        {CC "max-age=3660\nDate: " HOUR_EARLIER, 60},
        {CC "max-age=60\nVary: a, *", UNSTORED},
        {CC "max-age=60\nContent-Type: text/event-stream", UNSTORED},
        {CC "max-age=60\nSet-Cookie: a=b", UNSTORED},
        {CC "max-age=60, public\nSet-Cookie: a=b", 60},
        {CC "max-age=60, public\nVary: Cookie", 60},
        {CC "max-age=60, public\nSet-Cookie: a=b\nVary: Accept, cookie", UNSTORED},
        {"Expires: " MINUTE_LATER, 60},
        {"Expires: " MINUTE_LATER "\nExpires: " MINUTE_LATER, UNSTORED},
        {"Expires: -1\nLast-Modified: " HOUR_EARLIER, 0},
        {"Last-Modified: " HOUR_EARLIER, 360},
        {"Last-Modified: Sun, 06 Nov 1994 08:49:37 GMT", 86400},
        {"CDN-Cache-Control: max-age=60;x, other=1\n" CC "no-store", 60},
        {"CDN-Cache-Control: private\n" CC "max-age=60", UNSTORED},
        {"CDN-Cache-Control: public\nExpires: " MINUTE_LATER, UNSTORED},
        {"CDN-Cache-Control: max-age=\"600\"\n" CC "max-age=5", 5},
        {"CDN-Cache-Control: max-age=600, $\n" CC "max-age=5", 5},
        {"Surrogate-Control: max-age=60+30, max-age=9;other\n" CC "s-maxage=5", 60},
        {"Surrogate-Control: max-age=60\n" CC "private", UNSTORED},
        {"Surrogate-Control: no-store\n" CC "max-age=60", UNSTORED},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        ck_assert_msg(ttl(200, cases[i].fields, PRIVACY_ANONYMOUS) == cases[i].ttl, "%s",
                      cases[i].fields);
}
END_TEST

START_TEST(the_status_and_the_request_limit_what_is_stored)
{
    ck_assert_int_eq(ttl(404, "Last-Modified: " HOUR_EARLIER, PRIVACY_ANONYMOUS), 360);
    ck_assert_int_eq(ttl(302, "Last-Modified: " HOUR_EARLIER, PRIVACY_ANONYMOUS), UNSTORED);
    ck_assert_int_eq(ttl(302, CC "max-age=5", PRIVACY_ANONYMOUS), 5);
    ck_assert_int_eq(ttl(206, CC "max-age=5", PRIVACY_ANONYMOUS), UNSTORED);
    ck_assert_int_eq(ttl(431, CC "max-age=5", PRIVACY_ANONYMOUS), UNSTORED);
    ck_assert_int_eq(ttl(299, CC "max-age=5, must-understand", PRIVACY_ANONYMOUS), UNSTORED);

    ck_assert_int_eq(ttl(200, "Last-Modified: " HOUR_EARLIER, PRIVACY_PERSONAL), UNSTORED);
    ck_assert_int_eq(ttl(200, CC "max-age=0\nETag: \"a\"", PRIVACY_PERSONAL), UNSTORED);
    ck_assert_int_eq(ttl(200, CC "max-age=5", PRIVACY_PERSONAL), 5);
    ck_assert_int_eq(ttl(200, CC "max-age=5", PRIVACY_AUTHORIZED), UNSTORED);
    ck_assert_int_eq(ttl(200, CC "max-age=5, proxy-revalidate", PRIVACY_AUTHORIZED), UNSTORED);
    ck_assert_int_eq(ttl(200, CC "s-maxage=5", PRIVACY_AUTHORIZED), 5);
}
END_TEST

START_TEST(use_follows_section_4_2_4_and_rfc_5861)
{
    static const struct {
        const char *response, *request;
        int age;
        enum usability usability;
    } cases[] = {
        {CC "max-age=10", "", 9, USABLE_NOW},
        {CC "max-age=10", "", 10, USABLE_UNDER_LOAD},
        {CC "max-age=10", "", 110, USABLE_IF_VALIDATED},
        {CC "max-age=10", CC "no-cache", 0, USABLE_IF_VALIDATED},
        {CC "max-age=10", CC "max-age=0", 0, USABLE_ON_FAILURE},
        {CC "max-age=10", CC "min-fresh=5", 6, USABLE_ON_FAILURE},
        {CC "max-age=10", CC "max-stale", 5000, USABLE_NOW},
        {CC "max-age=10", CC "max-stale=5", 16, USABLE_ON_FAILURE},
        {CC "max-age=10, no-cache", "", 0, USABLE_IF_VALIDATED},
        {CC "max-age=10, must-revalidate", CC "max-stale", 11, USABLE_IF_VALIDATED},
        {CC "max-age=10, proxy-revalidate", "", 11, USABLE_IF_VALIDATED},
        {CC "s-maxage=10", "", 11, USABLE_IF_VALIDATED},
        {CC "max-age=0\nETag: \"a\"", "", 1, USABLE_IF_VALIDATED},
        {CC "s-maxage=10, stale-while-revalidate=5", "", 14, USABLE_WHILE_REFRESHING},
        {CC "max-age=10, stale-while-revalidate=5", "", 15, USABLE_UNDER_LOAD},
        {CC "max-age=10, stale-if-error=500", "", 400, USABLE_UNDER_LOAD},
        {CC "max-age=10, stale-if-error=0", "", 10, USABLE_IF_VALIDATED},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct freshness freshness;
        assess(200, cases[i].response, PRIVACY_ANONYMOUS, &freshness);
        const struct headers request = fields(cases[i].request);
        const struct directives asked = request_directives(&request);
        ck_assert_msg(freshness_usability(&freshness, &asked, 100 * SECOND,
                                          NOW + cases[i].age * SECOND) == cases[i].usability,
                      "case %zu", i);
    }
}
END_TEST

static bool selects(const char *response, const char *one, const char *other)
{
    const struct headers stored = fields(response), first = fields(one), second = fields(other);
    const struct slice names = vary_names(&stored, &arena);
    return slice_equal(vary_values(names, &first, &arena), vary_values(names, &second, &arena));
}

START_TEST(vary_follows_section_4_1)
{
    ck_assert(selects("Vary: A,b", "a: 1\nB: 2\nC: 3", "b: 2\nA: 1"));
    ck_assert(selects("Vary: A", "A: 1, 2", "A: 1\nA: 2"));
    ck_assert(
        selects("Vary: Accept-Language", "Accept-Language: EN, de", "Accept-Language: en,de"));
    ck_assert(!selects("Vary: A", "A: x", "A: X"));
    ck_assert(!selects("Vary: A", "A:", ""));
    ck_assert(!selects("Vary: A\nVary: B", "A: 1", "B: 1"));
    ck_assert(!selects("Content-Encoding: br", "Accept-Encoding: br", ""));
    ck_assert(!selects("Access-Control-Allow-Origin: a", "Origin: a", "Origin: b"));
}
END_TEST

START_TEST(an_update_follows_section_3_2)
{
    const struct response stored = response_of(200, "A: 1\na: 2\nB: 3\nContent-Encoding: br");
    const struct response update = response_of(304, "A: 4\nContent-Encoding: x\nSet-Cookie: c");
    const struct response head = head_updated(&stored, &update, &arena);
    const char *const values[] = {"4", "3", "br"};
    ck_assert(head.status == 200 && head.headers.count == COUNT_OF(values));
    for (size_t i = 0; i < COUNT_OF(values); i++)
        ck_assert(slice_equal(head.headers.items[i].value, slice_of(values[i])));
}
END_TEST

#define VALIDATORS "ETag: \"a,b\"\nLast-Modified: " HOUR_EARLIER "\nDate: " AT_DATE

static bool is_unmodified(uint16_t status, const char *request)
{
    const struct response stored = response_of(status, VALIDATORS);
    const struct headers conditions = fields(request);
    return request_is_unmodified(&conditions, &stored);
}

START_TEST(conditions_follow_section_4_3_2)
{
    ck_assert(is_unmodified(200, "If-None-Match: \"x\", W/\"a,b\""));
    ck_assert(is_unmodified(200, "If-Modified-Since: " HOUR_EARLIER));
    ck_assert(!is_unmodified(200, "If-None-Match: \"x\"\nIf-Modified-Since: " AT_DATE));
    ck_assert(!is_unmodified(200, "If-Modified-Since: Sun, 09 Sep 2001 00:46:39 GMT"));
    ck_assert(!is_unmodified(404, "If-None-Match: *"));
}
END_TEST

START_TEST(ranges_follow_rfc_9110)
{
    static const struct {
        const char *request;
        uint16_t status;
        uint64_t from, to;
    } cases[] = {
        {"Range: bytes=0-0", 206, 0, 1},
        {"Range: bytes=90-18446744073709551615", 206, 90, 100},
        {"Range: bytes=-500", 206, 0, 100},
        {"Range: bytes=100-", 416, 100, 100},
        {"Range: bytes=-0", 416, 100, 100},
        {"Range: bytes=5-4", 200, 0, 100},
        {"Range: bytes=-", 200, 0, 100},
        {"Range: bytes=0-1,5-6", 200, 0, 100},
        {"Range: bytes=1-\nIf-Range: " HOUR_EARLIER, 206, 1, 100},
        {"Range: bytes=1-\nIf-Range: " AT_DATE, 200, 0, 100},
        {"Range: bytes=1-\nIf-Range: W/\"a,b\"", 200, 0, 100},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct response head = response_of(200, VALIDATORS);
        const struct headers request = fields(cases[i].request);
        const struct byte_range range = head_apply_range(&head, &request, &arena);
        ck_assert_msg(head.status == cases[i].status && range.from == cases[i].from &&
                          range.to == cases[i].to,
                      "%s", cases[i].request);
    }
}
END_TEST

START_TEST(dates_have_three_formats_and_no_others)
{
    static const char *const good[] = {AT_DATE, "Sunday, 09-Sep-01 01:46:40 GMT",
                                       "Sun Sep  9 01:46:40 2001", "SUN, 09 SEP 2001 01:46:40 gmt"};
    static const char *const bad[] = {"", "0", "Sun, 09 Sep 2001 01:46:40 UTC",
                                      "Sun, 09 Sep 01 01:46:40 GMT",
                                      "Sun, 09 Xyz 2001 01:46:40 GMT"};
    time_t when;
    for (size_t i = 0; i < COUNT_OF(good); i++)
        ck_assert_msg(http_date_parse(slice_of(good[i]), &when) && when == DATE, "%s", good[i]);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        ck_assert_msg(!http_date_parse(slice_of(bad[i]), &when), "%s", bad[i]);
    ck_assert(slice_equal(http_date_format(DATE, &arena), SLICE(AT_DATE)));
}
END_TEST

/* Each member that ends at an unclosed quote has cost a pass over the rest. */
START_TEST(escaped_quotes_do_not_make_a_list_be_read_again_and_again)
{
    static const char *const lists[] = {"\"\\\"\\\"\\\"\\\"\\\"\\\"", "\\\"\\\"\\\"\\\"\\\"\\\"\""};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        size_t members = 0;
        for (struct slice list = slice_of(lists[i]), member; next_member(&list, &member);)
            members++;
        ck_assert_uint_le(members, 2);
    }
}
END_TEST

START_TEST(a_refusal_of_one_requests_fields_is_not_stored)
{
    static const uint16_t statuses[] = {401, 406, 415};
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        ck_assert_int_eq(ttl(statuses[i], CC "public, max-age=60", PRIVACY_ANONYMOUS), UNSTORED);
}
END_TEST

UNIT_MAIN(escaped_quotes_do_not_make_a_list_be_read_again_and_again,
          a_refusal_of_one_requests_fields_is_not_stored, lifetimes_follow_sections_3_4_2_and_5,
          the_status_and_the_request_limit_what_is_stored, use_follows_section_4_2_4_and_rfc_5861,
          vary_follows_section_4_1, an_update_follows_section_3_2, conditions_follow_section_4_3_2,
          ranges_follow_rfc_9110, dates_have_three_formats_and_no_others)
