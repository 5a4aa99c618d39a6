#include "../../src/accesslog/access_line.h"
#include "linkd/filters/context.h"

#include "linkd/base/random.h"
#include "linkd/base/utf8.h"

#include "unit.h"

#include <jansson.h>

/* The line for an exchange in which every text is `text`, and every number is at its longest. */
static json_t *entry_of(struct slice text, struct slice path)
{
    struct resource counters = {.name = text.at};
    struct fetch fetch = {.server = text, .retries = UINT32_MAX};
    fetch.job.started_at = NEVER / 2;
    struct subscription subscription = {.stage = {.job = &fetch.job, .ended_at = NEVER},
                                        .fetch = &fetch};
    struct request_context context = {.has_route = true,
                                      .route_counters = &counters,
                                      .pool_counters = &counters,
                                      .fetch = &subscription,
                                      .auth_fetch = &subscription};
    context.request_id = context.trace_id = context.client = context.identity = context.tenant =
        text;
    struct header agent = {.name = SLICE("user-agent"), .value = text};
    const struct exchange exchange = {
        .request = {.method = text, .host = text, .path = path, .headers = {&agent, 1, 1}},
        .context = &context,
        .reason = REASON_UPSTREAM_UNRESOLVED,
        .ended_at = NEVER,
        .bytes_in = INT64_MAX,
        .bytes_out = INT64_MAX,
    };

    struct access_line buffer;
    const struct slice line = access_line_format(&buffer, &exchange, NULL, 0);
    ck_assert_uint_eq(slice_find(line, '\n'), line.len - 1);
    json_error_t error;
    json_t *entry = json_loadb(line.at, line.len, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &error);
    ck_assert_msg(entry, "%s", error.text);
    return entry;
}

static void expect_path(const char *path, const char *logged)
{
    json_t *entry = entry_of(SLICE("x"), slice_of(path));
    ck_assert_pstr_eq(json_string_value(json_object_get(entry, "path")), logged);
    json_decref(entry);
}

START_TEST(text_survives_and_other_bytes_read_as_latin_1)
{
    expect_path("/a\"b\\c\n\x7f", "/a\"b\\c\n\x7f");
    expect_path("/é€😀", "/é€😀");
    expect_path("/\xff\xc3", "/ÿÃ");
    expect_path("/\xc0\xaf", "/À¯");
    expect_path("/\xed\xa1\xa1", "/í¡¡");
}
END_TEST

START_TEST(a_refused_target_gives_away_no_secret)
{
    expect_path("/a?key=secret", "/a");
    expect_path("/a#token=secret", "/a");
    expect_path("http://user:secret@host/a", NULL);
    expect_path("*", "*");
}
END_TEST

START_TEST(the_longest_values_are_cut_and_fit)
{
    static char text[9000];
    memset(text, '/', sizeof text - 1);
    json_t *entry = entry_of(slice_of(text), slice_of(text));
    const char *path = json_string_value(json_object_get(entry, "path"));
    ck_assert_uint_eq(strspn(path, "/"), 2000);
    ck_assert_str_eq(path + 2000, "...");
    json_decref(entry);
}
END_TEST

static struct slice random_bytes(uint64_t *seed, char *to, size_t most)
{
    static const char awkward[] = "a\"\\\n\0\x80\x8f\x90\xa0\xbf\xc2\xe0\xed\xf0\xf4";
    const size_t len = random_next(seed) % most;
    for (size_t i = 0; i < len; i++) {
        const uint64_t pick = random_next(seed);
        to[i] = (char)(pick % 8 ? awkward[(pick >> 8) % (sizeof awkward - 1)] : (char)(pick >> 8));
    }
    to[len] = '\0';
    return (struct slice){to, len};
}

START_TEST(any_bytes_give_valid_json)
{
    uint64_t seed = 1;
    char bytes[1500];
    for (int i = 0; i < 1000; i++) {
        const struct slice text = random_bytes(&seed, bytes, sizeof bytes);
        bytes[0] = '/';
        json_decref(entry_of(text, text));
    }
}
END_TEST

START_TEST(repair_changes_exactly_what_jansson_refuses)
{
    uint64_t seed = 2;
    char bytes[6];
    struct arena arena = {0};
    for (int i = 0; i < 50000; i++) {
        const struct slice text = random_bytes(&seed, bytes, sizeof bytes);
        const struct slice repaired = utf8_repair(&arena, text);
        json_t *before = json_stringn(text.at, text.len);
        json_t *after = json_stringn(repaired.at, repaired.len);
        if (!after || (before != NULL) != slice_equal(text, repaired))
            ck_abort_msg("in round %d", i);
        json_decref(before);
        json_decref(after);
    }
    arena_free(&arena);
}
END_TEST

UNIT_MAIN(text_survives_and_other_bytes_read_as_latin_1, a_refused_target_gives_away_no_secret,
          the_longest_values_are_cut_and_fit, any_bytes_give_valid_json,
          repair_changes_exactly_what_jansson_refuses)
