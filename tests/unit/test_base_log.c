#include "linkd/base/line_writer.h"
#include "linkd/base/log.h"

#include "messages.h"
#include "unit.h"

#include <stdio.h>
#include <sys/stat.h>

static const char *without_time(const char *line)
{
    ck_assert_mem_eq(line + sizeof(struct timestamp) - 2, "Z ", 2);
    return line + sizeof(struct timestamp);
}

START_TEST(times_are_utc_to_the_millisecond)
{
    ck_assert_str_eq(clock_format(0).text, "1970-01-01T00:00:00.000Z");
    ck_assert_str_eq(clock_format(951868799 * SECOND + SECOND - 1).text,
                     "2000-02-29T23:59:59.999Z");
    ck_assert_str_eq(clock_format(951868799 * SECOND + 7 * MILLISECOND).text,
                     "2000-02-29T23:59:59.007Z");
}
END_TEST

START_TEST(a_message_is_one_line_whatever_it_quotes)
{
    messages_capture();
    log_start();
    log_warning("odd %s", "a\nb\033[0m é");
    log_stop();
    ck_assert_str_eq(without_time(messages_take()), "warning: odd a\\x0ab\\x1b[0m é\n");

    log_error("%9000d", 1);
    const char *line = messages_take();
    ck_assert_uint_le(strlen(line), LINE_MAX_BYTES);
    ck_assert_str_eq(line + strlen(line) - 4, "...\n");
}
END_TEST

START_TEST(the_level_decides_what_is_written)
{
    messages_capture();
    log_write(LEVEL_DEBUG, "hidden by default");
    log_set_level(LEVEL_ERROR);
    log_warning("hidden now");
    ck_assert_str_eq(messages_take(), "");
    log_set_level(LEVEL_DEBUG);
    log_write(LEVEL_DEBUG, "shown");
    ck_assert_str_eq(without_time(messages_take()), "debug: shown\n");
}
END_TEST

START_TEST(a_limited_message_counts_those_that_it_skipped)
{
    struct log_limit limit = {0};
    messages_capture();
    for (int i = 0; i < 4; i++)
        log_write_limited(&limit, LEVEL_INFO, "number %d", i);
    ck_assert_str_eq(without_time(messages_take()), "info: number 0\n");

    limit.quiet_until = 0;
    log_write_limited(&limit, LEVEL_INFO, "again");
    ck_assert_str_eq(without_time(messages_take()), "info: again (and 3 more like it)\n");
}
END_TEST

static void name_journal(ino_t offset)
{
    struct stat status;
    char name[48];
    fstat(STDERR_FILENO, &status);
    snprintf(name, sizeof name, "%ju:%ju", (uintmax_t)status.st_dev,
             (uintmax_t)(status.st_ino + offset));
    setenv("JOURNAL_STREAM", name, 1);
}

START_TEST(the_journal_gets_priorities_and_no_times)
{
    messages_capture();
    name_journal(0);
    log_error("bad");
    log_warning("poor");
    log_info("fine");
    ck_assert_str_eq(messages_take(), "<3>bad\n<4>poor\n<6>fine\n");
}
END_TEST

START_TEST(another_stream_is_not_taken_for_the_journal)
{
    messages_capture();
    name_journal(1);
    log_error("bad");
    ck_assert_str_eq(without_time(messages_take()), "error: bad\n");
}
END_TEST

UNIT_MAIN(times_are_utc_to_the_millisecond, a_message_is_one_line_whatever_it_quotes,
          the_level_decides_what_is_written, a_limited_message_counts_those_that_it_skipped,
          the_journal_gets_priorities_and_no_times, another_stream_is_not_taken_for_the_journal)
