#include "linkd/base/line_writer.h"

#include "unit.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { LINE_BYTES = 1000 };

static void add_lines(struct line_writer *writer, char letter, unsigned count)
{
    char line[LINE_BYTES];
    memset(line, letter, sizeof line - 1);
    line[sizeof line - 1] = '\n';
    for (unsigned i = 0; i < count; i++)
        line_writer_add(writer, (struct slice){line, sizeof line});
}

/* Reads up to `most` lines, each of which must be whole, and says how many were of `letter`. */
static unsigned read_lines(FILE *in, char letter, unsigned most)
{
    unsigned count = 0;
    char line[2 * LINE_BYTES];
    for (unsigned i = 0; i < most && fgets(line, sizeof line, in); i++) {
        ck_assert_uint_eq(strspn(line, (char[]){line[0], '\0'}), LINE_BYTES - 1);
        ck_assert_str_eq(line + LINE_BYTES - 1, "\n");
        count += line[0] == letter;
    }
    return count;
}

static unsigned count_in(int fd, char letter)
{
    lseek(fd, 0, SEEK_SET);
    FILE *in = fdopen(fd, "r");
    const unsigned count = read_lines(in, letter, UINT32_MAX);
    fclose(in);
    return count;
}

static struct line_stats stats_after(struct line_writer *writer, uint64_t lines)
{
    for (;;) {
        const struct line_stats stats = line_writer_stats(writer);
        if (stats.written + stats.dropped == lines)
            return stats;
        poll(NULL, 0, 1);
    }
}

static int new_file(void)
{
    return memfd_create("lines", 0);
}

START_TEST(stopping_writes_lines_that_still_linger)
{
    const int file = new_file();
    struct line_writer *writer = line_writer_start("test", dup(file), MIB, HOUR);
    add_lines(writer, 'a', 3);
    line_writer_stop(writer);
    ck_assert_uint_eq(count_in(file, 'a'), 3);
}
END_TEST

START_TEST(a_switch_leaves_earlier_lines_with_the_old_file)
{
    const int before = new_file(), after = new_file();
    struct line_writer *writer = line_writer_start("test", dup(before), MIB, HOUR);
    add_lines(writer, 'a', 3);
    line_writer_switch(writer, dup(after));
    add_lines(writer, 'a', 5);
    line_writer_stop(writer);
    ck_assert_uint_eq(count_in(before, 'a'), 3);
    ck_assert_uint_eq(count_in(after, 'a'), 5);
}
END_TEST

START_TEST(two_writers_on_one_pipe_never_mix_their_lines)
{
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    struct line_writer *one = line_writer_start("one", dup(ends[1]), MIB, 0);
    struct line_writer *other = line_writer_start("other", ends[1], MIB, 0);
    add_lines(one, 'a', 1000);
    add_lines(other, 'b', 1000);

    FILE *in = fdopen(ends[0], "r");
    ck_assert_uint_eq(read_lines(in, 'a', 2000), 1000);
    line_writer_stop(one);
    line_writer_stop(other);
    fclose(in);
}
END_TEST

START_TEST(a_blocked_pipe_loses_whole_lines_and_can_be_left)
{
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    const int file = new_file();
    struct line_writer *writer = line_writer_start("test", ends[1], 128 * KIB, 0);
    add_lines(writer, 'a', 2000);
    line_writer_switch(writer, dup(file));

    const struct line_stats stats = stats_after(writer, 2000);
    ck_assert_uint_gt(stats.dropped, 0);
    ck_assert_int_eq(stats.error, EAGAIN);
    add_lines(writer, 'b', 2);
    line_writer_stop(writer);
    ck_assert_uint_eq(count_in(ends[0], 'a'), stats.written);
    ck_assert_uint_eq(count_in(file, 'b'), 2);
}
END_TEST

START_TEST(stopping_gives_up_on_a_blocked_pipe)
{
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    struct line_writer *writer = line_writer_start("test", ends[1], 4 * MIB, 0);
    add_lines(writer, 'a', 4000);
    line_writer_stop(writer);

    struct pollfd hangup = {.fd = ends[0]};
    ck_assert_int_eq(poll(&hangup, 1, -1), 1);
    ck_assert_uint_lt(count_in(ends[0], 'a'), 4000);
}
END_TEST

START_TEST(a_closed_pipe_is_an_error_and_no_signal)
{
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    close(ends[0]);
    struct line_writer *writer = line_writer_start("test", ends[1], MIB, 0);
    add_lines(writer, 'a', 2);
    const struct line_stats stats = stats_after(writer, 2);
    ck_assert_uint_eq(stats.dropped, 2);
    ck_assert_int_eq(stats.error, EPIPE);
    line_writer_stop(writer);
}
END_TEST

START_TEST(a_file_that_fills_up_keeps_no_part_of_a_line)
{
    const int file = new_file();
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    struct line_writer *writer = line_writer_start("test", dup(file), MIB, 0);

    setrlimit(RLIMIT_FSIZE, &(struct rlimit){LINE_BYTES * 5 / 2, usual.rlim_max});
    add_lines(writer, 'a', 5);
    const struct line_stats stats = stats_after(writer, 5);
    setrlimit(RLIMIT_FSIZE, &usual);
    ck_assert_uint_eq(stats.written, 2);
    ck_assert_int_eq(stats.error, EFBIG);

    add_lines(writer, 'a', 1);
    line_writer_stop(writer);
    ck_assert_uint_eq(count_in(file, 'a'), 3);
}
END_TEST

UNIT_MAIN(stopping_writes_lines_that_still_linger, a_switch_leaves_earlier_lines_with_the_old_file,
          two_writers_on_one_pipe_never_mix_their_lines,
          a_blocked_pipe_loses_whole_lines_and_can_be_left, stopping_gives_up_on_a_blocked_pipe,
          a_closed_pipe_is_an_error_and_no_signal, a_file_that_fills_up_keeps_no_part_of_a_line)
