/* The control thread owns a log. Client loops read `writer`, which is set once, `is_on` and
 * `chosen`. A stream may end long after its settings are gone, so each choice of fields is copied,
 * and kept as long as the log. */
#include "linkd/accesslog/access_log.h"

#include "access_line.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define BACKLOG_BYTES (2 * MIB)
#define LINGER (50 * MILLISECOND)
#define LOSS_REPORT_INTERVAL MINUTE

struct access_log {
    struct line_writer *_Atomic writer; /* NULL until it is first turned on */
    atomic_bool is_on;
    const struct chosen_fields *_Atomic chosen; /* NULL for none */
    struct table choices;
    struct arena arena;
    char *target;
    uint64_t reported_dropped;
    nanos quiet_until;
};

struct access_log *access_log_create(void)
{
    return xcalloc(1, sizeof(struct access_log));
}

void access_log_destroy(struct access_log *log)
{
    if (log->writer)
        line_writer_stop(log->writer);
    table_free(&log->choices);
    arena_free(&log->arena);
    free(log->target);
    free(log);
}

static bool is_stdout(const char *target)
{
    return strcmp(target, "stdout") == 0;
}

/* Without O_NONBLOCK, opening a FIFO would wait for its reader. */
static int open_target(const char *target)
{
    if (is_stdout(target))
        return fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    return open(target, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0640);
}

static bool switch_to(struct access_log *log, const char *target, struct error *error)
{
    const int fd = open_target(target);
    if (fd < 0)
        return error_set(error, "access_log: cannot open %s: %m", target);
    if (log->writer)
        line_writer_switch(log->writer, fd);
    else
        log->writer = line_writer_start("access-log", fd, BACKLOG_BYTES, LINGER);
    return log->writer || error_set(error, "access_log: cannot start a thread to write it");
}

void access_log_reopen(struct access_log *log)
{
    struct error error;
    if (log->target && !is_stdout(log->target) && !switch_to(log, log->target, &error))
        log_error("%s; still writing to the file that was open", error.text);
}

bool access_log_configure(struct access_log *log, const char *target, struct error *error)
{
    if (target && log->target && strcmp(target, log->target) == 0) {
        access_log_reopen(log);
        return true;
    }
    if (target && !switch_to(log, target, error))
        return false;

    log->is_on = target != NULL;
    if (!target && log->writer)
        line_writer_switch(log->writer, -1);
    free(log->target);
    log->target = target ? xstrdup(target) : NULL;
    return true;
}

void access_log_choose(struct access_log *log, const struct strings *fields)
{
    struct arena scratch = {0};
    struct slice key = SLICE("");
    for (size_t i = 0; i < fields->count; i++)
        key = ARENA_JOIN(&scratch, key, SLICE(" "), slice_of(fields->items[i]));
    struct chosen_fields *chosen = table_get(&log->choices, key);
    if (!chosen && fields->count) {
        chosen = chosen_fields_make(fields, &log->arena);
        table_put(&log->choices, arena_copy(&log->arena, key), chosen);
    }
    log->chosen = chosen;
    arena_free(&scratch);
}

struct line_stats access_log_stats(struct access_log *log)
{
    struct line_writer *writer = log->writer;
    return writer ? line_writer_stats(writer) : (struct line_stats){0};
}

void access_log_maintain(struct access_log *log, nanos now)
{
    const struct line_stats stats = access_log_stats(log);
    if (stats.dropped == log->reported_dropped || now < log->quiet_until)
        return;
    log_warning("access log: lost %" PRIu64 " lines: %s", stats.dropped - log->reported_dropped,
                stats.error == EAGAIN ? "its output is blocked or too slow"
                                      : strerror(stats.error));
    log->reported_dropped = stats.dropped;
    log->quiet_until = now + LOSS_REPORT_INTERVAL;
}

/* A loop hands its lines over together at the end of its turn, since that takes a lock. */
struct batch {
    struct mail mail;
    struct line_writer *writer;
    size_t len;
    char lines[8 * LINE_MAX_BYTES];
};

static void hand_over(struct mail *mail, unsigned bits)
{
    (void)bits;
    struct batch *batch = CONTAINER_OF(mail, struct batch, mail);
    if (batch->len > 0)
        line_writer_add(batch->writer, (struct slice){batch->lines, batch->len});
    batch->len = 0;
}

static void *batch_create(struct loop *loop)
{
    (void)loop;
    struct batch *batch = xmalloc(sizeof *batch);
    batch->mail = (struct mail){.name = "writing the access log", .deliver = hand_over};
    batch->len = 0;
    return batch;
}

static struct loop_local batches = {.create = batch_create, .destroy = free};

void access_log_record(struct access_log *log, const struct exchange *exchange)
{
    if (!log->is_on)
        return;
    struct access_line buffer;
    const struct slice line = access_line_format(&buffer, exchange, log->chosen, clock_wall());
    struct batch *batch = loop_local(exchange->loop_context->loop, &batches);
    if (line.len > sizeof batch->lines - batch->len)
        hand_over(&batch->mail, 0);
    batch->writer = log->writer;
    memcpy(batch->lines + batch->len, line.at, line.len);
    batch->len += line.len;
    mail_post(exchange->loop_context->loop, &batch->mail, 1);
}
