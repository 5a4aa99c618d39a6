/* `lock` guards `writer`, so that a thread may log while another starts or stops it. */
#include "linkd/base/log.h"

#include "linkd/base/line_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#define BACKLOG_BYTES MIB
#define QUIET_TIME (5 * SECOND)

/* A message stops here, which leaves room in its line to say what was cut or skipped. */
#define MESSAGE_END (LINE_MAX_BYTES - 64)

static const struct {
    const char *name;
    int priority;
} levels[] = {
    [LEVEL_ERROR] = {"error", LOG_ERR},
    [LEVEL_WARNING] = {"warning", LOG_WARNING},
    [LEVEL_INFO] = {"info", LOG_INFO},
    [LEVEL_DEBUG] = {"debug", LOG_DEBUG},
};

static _Atomic enum log_level threshold = LEVEL_INFO;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct line_writer *writer;

static pthread_once_t journal_once = PTHREAD_ONCE_INIT;
static bool is_journal;

/* The variable is inherited past a redirection, so it counts only if it names our own stream. */
static void detect_journal(void)
{
    const char *named = getenv("JOURNAL_STREAM");
    struct stat status;
    if (!named || fstat(STDERR_FILENO, &status) != 0)
        return;
    char ours[48];
    snprintf(ours, sizeof ours, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    is_journal = strcmp(named, ours) == 0;
}

void log_start(void)
{
    /* libc reads the time zone's file on first use, which must not be on a loop. */
    clock_format(clock_wall());
    const int fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    pthread_mutex_lock(&lock);
    ASSERT(!writer);
    writer = line_writer_start("messages", fd, BACKLOG_BYTES, 0);
    pthread_mutex_unlock(&lock);
}

void log_stop(void)
{
    pthread_mutex_lock(&lock);
    if (writer)
        line_writer_stop(writer);
    writer = NULL;
    pthread_mutex_unlock(&lock);
}

void log_set_level(enum log_level level)
{
    threshold = level;
}

uint64_t log_dropped(void)
{
    pthread_mutex_lock(&lock);
    const uint64_t dropped = writer ? line_writer_stats(writer).dropped : 0;
    pthread_mutex_unlock(&lock);
    return dropped;
}

/* The journal keeps the time itself, and takes the level from a prefix. */
static size_t put_heading(char *line, enum log_level level)
{
    pthread_once(&journal_once, detect_journal);
    if (is_journal)
        return (size_t)sprintf(line, "<%d>", levels[level].priority);
    return (size_t)sprintf(line, "%s %s: ", clock_format(clock_wall()).text, levels[level].name);
}

/* Control characters are spelled out, so that no text can forge a line or steer a terminal. */
static size_t put_message(char *line, size_t len, const char *message)
{
    for (; *message && len < MESSAGE_END; message++) {
        const unsigned char byte = (unsigned char)*message;
        if (byte < ' ' || byte == 0x7f)
            len += (size_t)sprintf(line + len, "\\x%02x", byte);
        else
            line[len++] = *message;
    }
    return *message ? len + (size_t)sprintf(line + len, "...") : len;
}

static void deliver(struct slice line)
{
    pthread_mutex_lock(&lock);
    if (writer)
        line_writer_add(writer, line);
    else
        fwrite(line.at, 1, line.len, stderr);
    pthread_mutex_unlock(&lock);
}

PRINTF_LIKE(3, 0)
static void write_line(enum log_level level, unsigned skipped, const char *format, va_list values)
{
    const int caller_errno = errno;
    char message[LINE_MAX_BYTES], line[LINE_MAX_BYTES];
    vsnprintf(message, sizeof message, format, values);

    size_t len = put_message(line, put_heading(line, level), message);
    if (skipped)
        len += (size_t)sprintf(line + len, " (and %u more like it)", skipped);
    line[len++] = '\n';
    deliver((struct slice){line, len});
    errno = caller_errno;
}

void log_write(enum log_level level, const char *format, ...)
{
    if (level > threshold)
        return;
    va_list values;
    va_start(values, format);
    write_line(level, 0, format, values);
    va_end(values);
}

void log_write_limited(struct log_limit *limit, enum log_level level, const char *format, ...)
{
    if (level > threshold)
        return;
    const nanos now = clock_now();
    nanos until = limit->quiet_until;
    if (now < until ||
        !atomic_compare_exchange_strong(&limit->quiet_until, &until, now + QUIET_TIME)) {
        limit->skipped++;
        return;
    }
    va_list values;
    va_start(values, format);
    write_line(level, atomic_exchange(&limit->skipped, 0), format, values);
    va_end(values);
}
