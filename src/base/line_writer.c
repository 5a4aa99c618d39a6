/* Other threads fill one buffer under `lock` while the writer's thread empties the other with no
 * lock held. That thread alone touches `output` and `spare`. */
#include "linkd/base/line_writer.h"

#include "linkd/base/thread.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define BATCH_BYTES (64 * KIB) /* enough to be worth writing without lingering */
#define STOP_PATIENCE SECOND
#define POLL_MILLISECONDS 100

struct output {
    int fd;
    bool is_file;
};

struct line_writer {
    pthread_t thread;
    size_t capacity;
    nanos linger;
    struct output output;
    char *spare;

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t changed;
    char *filling;
    size_t len;
    struct handover {
        bool is_due;
        int fd;
        size_t at; /* the bytes of `filling` that still belong to the old output */
    } handover;
    struct line_stats stats;
    bool is_stopping, has_stopped;
    bool is_abandoned; /* nobody waits for the thread, which must free the writer itself */
};

static struct output output_of(int fd)
{
    struct stat status;
    return (struct output){fd, fstat(fd, &status) == 0 && S_ISREG(status.st_mode)};
}

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

static void writer_free(struct line_writer *writer)
{
    pthread_cond_destroy(&writer->changed);
    pthread_mutex_destroy(&writer->lock);
    free(writer->filling);
    free(writer->spare);
    free(writer);
}

/* With the lock held. False once `until` has passed. */
static bool wait_until(struct line_writer *writer, nanos until)
{
    const struct timespec at = {.tv_sec = until / SECOND, .tv_nsec = until % SECOND};
    return pthread_cond_timedwait(&writer->changed, &writer->lock, &at) == 0;
}

static uint64_t count_lines(struct slice text)
{
    uint64_t count = 0;
    for (struct slice line; slice_next(&text, '\n', &line);)
        count++;
    return count;
}

static struct slice whole_lines(struct slice text)
{
    const char *last = memrchr(text.at, '\n', text.len);
    return slice_upto(text, last ? (size_t)(last - text.at) + 1 : 0);
}

static void account(struct line_writer *writer, struct slice written, struct slice lost, int error)
{
    const uint64_t written_count = count_lines(written), lost_count = count_lines(lost);
    pthread_mutex_lock(&writer->lock);
    writer->stats.written += written_count;
    writer->stats.dropped += lost_count;
    if (lost_count)
        writer->stats.error = error;
    pthread_mutex_unlock(&writer->lock);
}

/* False if the output is blocked and no longer wanted. */
static bool wait_for_room(struct line_writer *writer, bool is_outgoing)
{
    struct pollfd output = {.fd = writer->output.fd, .events = POLLOUT};
    while (poll(&output, 1, POLL_MILLISECONDS) <= 0) {
        pthread_mutex_lock(&writer->lock);
        const bool give_up = is_outgoing || writer->handover.is_due || writer->is_abandoned;
        pthread_mutex_unlock(&writer->lock);
        if (give_up)
            return false;
    }
    return true;
}

/* A disk that fills up takes part of a line. Unless someone has written since, take it back. */
static void retract(int fd, size_t len)
{
    struct stat status;
    const off_t end = lseek(fd, 0, SEEK_CUR);
    if (fstat(fd, &status) == 0 && status.st_size == end && ftruncate(fd, end - (off_t)len) == 0)
        lseek(fd, end - (off_t)len, SEEK_SET);
}

/* Returns how many bytes the output took. If that is not all, `*error` says why. */
static size_t write_fully(struct line_writer *writer, struct slice piece, bool is_outgoing,
                          int *error)
{
    size_t done = 0;
    while (done < piece.len) {
        if (!writer->output.is_file && !wait_for_room(writer, is_outgoing)) {
            *error = EAGAIN;
            break;
        }
        const ssize_t len = write(writer->output.fd, piece.at + done, piece.len - done);
        if (len > 0) {
            done += (size_t)len;
        } else if (len == 0 || (errno != EINTR && errno != EAGAIN)) {
            *error = len ? errno : EIO;
            break;
        }
    }
    return done;
}

/* `is_outgoing` says that another output is waiting to take this one's place. */
static void write_lines(struct line_writer *writer, struct slice lines, bool is_outgoing)
{
    int error = writer->output.fd < 0 ? EBADF : 0;
    while (lines.len && !error) {
        const struct slice piece =
            writer->output.is_file ? lines : whole_lines(slice_upto(lines, LINE_MAX_BYTES));
        const size_t done = write_fully(writer, piece, is_outgoing, &error);
        const struct slice written = whole_lines(slice_upto(piece, done));
        if (written.len < done && writer->output.is_file)
            retract(writer->output.fd, done - written.len);
        account(writer, written, SLICE(""), 0);
        lines = slice_from(lines, written.len);
    }
    if (lines.len)
        account(writer, SLICE(""), lines, error);
}

static bool is_pressed(const struct line_writer *writer)
{
    return writer->len >= BATCH_BYTES || writer->handover.is_due || writer->is_stopping;
}

/* False once it is stopping and nothing is left. */
static bool take_batch(struct line_writer *writer, struct slice *batch, struct handover *handover)
{
    pthread_mutex_lock(&writer->lock);
    while (writer->len == 0 && !is_pressed(writer))
        pthread_cond_wait(&writer->changed, &writer->lock);
    const nanos due = clock_now() + writer->linger;
    while (writer->linger && !is_pressed(writer) && wait_until(writer, due))
        continue;

    char *const full = writer->filling;
    *batch = (struct slice){full, writer->len};
    *handover = writer->handover;
    writer->filling = writer->spare;
    writer->spare = full;
    writer->len = 0;
    writer->handover = (struct handover){0};
    pthread_mutex_unlock(&writer->lock);
    return batch->len > 0 || handover->is_due;
}

static void *writer_run(void *argument)
{
    struct line_writer *writer = argument;
    struct slice batch;
    struct handover handover;
    while (take_batch(writer, &batch, &handover)) {
        if (handover.is_due) {
            write_lines(writer, slice_upto(batch, handover.at), true);
            close_if_open(writer->output.fd);
            writer->output = output_of(handover.fd);
        }
        write_lines(writer, slice_from(batch, handover.at), false);
    }
    close_if_open(writer->output.fd);

    pthread_mutex_lock(&writer->lock);
    const bool is_abandoned = writer->is_abandoned;
    writer->has_stopped = true;
    pthread_cond_broadcast(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
    if (is_abandoned)
        writer_free(writer);
    return NULL;
}

struct line_writer *line_writer_start(const char *name, int fd, size_t capacity, nanos linger)
{
    struct line_writer *writer = xmalloc(sizeof *writer);
    *writer = (struct line_writer){
        .capacity = capacity,
        .linger = linger,
        .output = output_of(fd),
        .spare = xmalloc(capacity),
        .filling = xmalloc(capacity),
    };
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&writer->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&writer->lock, NULL);

    /* With its signals blocked, a closed pipe or a file at its size limit is only an error. */
    if (thread_spawn(&writer->thread, writer_run, writer)) {
        pthread_setname_np(writer->thread, name);
        return writer;
    }
    close_if_open(fd);
    writer_free(writer);
    return NULL;
}

void line_writer_stop(struct line_writer *writer)
{
    const pthread_t thread = writer->thread;
    const nanos until = clock_now() + STOP_PATIENCE;
    pthread_mutex_lock(&writer->lock);
    writer->is_stopping = true;
    pthread_cond_broadcast(&writer->changed);
    while (!writer->has_stopped && wait_until(writer, until))
        continue;
    const bool has_stopped = writer->has_stopped;
    writer->is_abandoned = !has_stopped;
    pthread_mutex_unlock(&writer->lock);

    if (has_stopped) {
        pthread_join(thread, NULL);
        writer_free(writer);
    } else {
        pthread_detach(thread);
    }
}

void line_writer_add(struct line_writer *writer, struct slice lines)
{
    ASSERT(lines.len > 0 && lines.at[lines.len - 1] == '\n');
    pthread_mutex_lock(&writer->lock);
    const size_t before = writer->len;
    const struct slice kept = whole_lines(slice_upto(lines, writer->capacity - before));
    memcpy(writer->filling + before, kept.at, kept.len);
    writer->len += kept.len;
    if (kept.len < lines.len) {
        writer->stats.dropped += count_lines(slice_from(lines, kept.len));
        writer->stats.error = EAGAIN;
    }
    const bool wake = before == 0 || (before < BATCH_BYTES && writer->len >= BATCH_BYTES);
    pthread_mutex_unlock(&writer->lock);
    if (wake)
        pthread_cond_signal(&writer->changed);
}

void line_writer_switch(struct line_writer *writer, int fd)
{
    pthread_mutex_lock(&writer->lock);
    const struct handover earlier = writer->handover;
    writer->handover = (struct handover){true, fd, earlier.is_due ? earlier.at : writer->len};
    pthread_cond_signal(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
    if (earlier.is_due)
        close_if_open(earlier.fd);
}

struct line_stats line_writer_stats(struct line_writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    const struct line_stats stats = writer->stats;
    pthread_mutex_unlock(&writer->lock);
    return stats;
}
