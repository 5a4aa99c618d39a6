/* A spool has at most one task out. Until it is back, its thread has `io`, and the bytes that
 * `io.runs` point to; the loop has the rest, and may add to `newest` behind them. */
#include "linkd/exchange/spool.h"

#include "disk.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Less than this stays in memory, so that a slow client costs few tasks. */
#define LEAST_WRITE (64 * KIB)

/* What a spool holds in memory while that is plentiful. */
#define DEEP (512 * KIB)

#define COMPLAINT_INTERVAL (10 * SECOND)

enum task_kind { TASK_NONE, TASK_WRITE, TASK_READ, TASK_CLOSE };

struct spool {
    struct loop_context *loop_context;
    void (*changed)(void *owner);
    void *owner; /* NULL once released */
    uint64_t limit;

    /* In the order of the bytes. */
    struct chain oldest;    /* read back, or being read */
    uint64_t read_at, size; /* offsets in the file */
    struct chain newest;    /* not yet written, or being written */

    uint64_t reserved; /* its part of `disk_bytes` */
    bool is_reading, has_lost_bytes;
    enum reason failure;

    enum task_kind out;
    struct disk_task task;
    struct {
        char *folder; /* NULL for the default */
        int fd;       /* -1 until the first write */
        struct iovec runs[64];
        size_t run_count;
        ssize_t moved;
        int error;
    } io;
};

static _Atomic uint64_t disk_bytes;

uint64_t spool_disk_bytes(void)
{
    return atomic_load(&disk_bytes);
}

/* Off the loops */

/* Not every file system has O_TMPFILE. */
static int open_in(const char *folder)
{
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/linkd-XXXXXX", folder);
    const int fd = mkostemp(path, O_CLOEXEC);
    if (fd >= 0)
        unlink(path);
    return fd;
}

/* /tmp comes last, since it is often in memory. */
static int open_file(const char *folder)
{
    if (folder)
        return open_in(folder);
    const char *const usual[] = {getenv("TMPDIR"), "/var/tmp", "/tmp"};
    int fd = -1;
    for (size_t i = 0; i < COUNT_OF(usual) && fd < 0; i++)
        fd = usual[i] && *usual[i] ? open_in(usual[i]) : -1;
    return fd;
}

bool spool_check_folder(const struct spool_settings *settings, struct error *error)
{
    if (!settings->folder)
        return true;
    const int fd = open_in(settings->folder);
    if (fd >= 0) {
        close(fd);
        return true;
    }
    error_set(error, "spool.folder: no file can be made in %s: %m", settings->folder);
    return error_locate(error, settings->position);
}

static void write_file(struct disk_task *task)
{
    struct spool *spool = CONTAINER_OF(task, struct spool, task);
    if (spool->io.fd < 0)
        spool->io.fd = open_file(spool->io.folder);
    spool->io.moved =
        spool->io.fd < 0 ? -1 : writev(spool->io.fd, spool->io.runs, (int)spool->io.run_count);
    spool->io.error = spool->io.moved < 0 ? errno : 0;
}

static void read_file(struct disk_task *task)
{
    struct spool *spool = CONTAINER_OF(task, struct spool, task);
    spool->io.moved =
        preadv(spool->io.fd, spool->io.runs, (int)spool->io.run_count, (off_t)spool->read_at);
    spool->io.error = spool->io.moved < 0 ? errno : 0;
}

/* Freeing a large file's space takes a while. */
static void close_file(struct disk_task *task)
{
    close(CONTAINER_OF(task, struct spool, task)->io.fd);
}

/* On the loop */

static void fail(struct spool *spool, enum reason reason, const char *cause)
{
    static _Atomic nanos quiet_until;
    spool->failure = reason;
    spool->has_lost_bytes |= spool->oldest.len > 0; /* it was a read that failed */
    if (loop_now() < atomic_load(&quiet_until))
        return;
    atomic_store(&quiet_until, loop_now() + COMPLAINT_INTERVAL);
    log_error("a body could not be spooled in %s: %s",
              spool->io.folder ? spool->io.folder : "$TMPDIR, /var/tmp or /tmp", cause);
}

static void fail_with_errno(struct spool *spool, int error)
{
    const bool is_full = error == ENOSPC || error == EDQUOT || error == EFBIG;
    fail(spool, is_full ? REASON_SPOOL_FULL : REASON_SPOOL_FAILED, strerror(error));
}

static void submit(struct spool *spool, enum task_kind kind)
{
    static void (*const runs[])(struct disk_task *) = {
        [TASK_WRITE] = write_file, [TASK_READ] = read_file, [TASK_CLOSE] = close_file};
    spool->task.run = runs[kind];
    if (disk_submit(&spool->task))
        spool->out = kind;
    else
        fail(spool, REASON_SPOOL_FAILED, "no thread could be started");
}

static bool reserve(struct spool *spool, uint64_t size)
{
    const uint64_t more = size - MIN(size, spool->reserved);
    uint64_t used = atomic_load(&disk_bytes);
    do {
        if (used + more > spool->limit)
            return false;
    } while (!atomic_compare_exchange_weak(&disk_bytes, &used, used + more));
    spool->reserved += more;
    return true;
}

static void write_if_due(struct spool *spool)
{
    if (spool->out || spool->failure || spool->is_reading || spool->newest.len < LEAST_WRITE)
        return;
    if (!reserve(spool, spool->size + spool->newest.len)) {
        fail(spool, REASON_SPOOL_FULL, "the files have reached spool.max_size");
        return;
    }
    spool->io.run_count = chain_gather(&spool->newest, spool->io.runs, COUNT_OF(spool->io.runs));
    submit(spool, TASK_WRITE);
}

static size_t memory_bound(const struct spool *spool)
{
    return block_store_is_tight(spool->loop_context->store) ? LEAST_WRITE : DEEP;
}

static void read_ahead(struct spool *spool)
{
    const size_t wanted = (size_t)MIN(spool->size - spool->read_at, memory_bound(spool));
    while (spool->oldest.len < wanted)
        chain_extend(&spool->oldest, MIN(wanted - spool->oldest.len, BLOCK_LARGE));
    spool->io.run_count = chain_gather(&spool->oldest, spool->io.runs, COUNT_OF(spool->io.runs));
    submit(spool, TASK_READ);
}

/* For a spool that is released and has no task out. */
static void wind_up(struct spool *spool)
{
    chain_clear(&spool->oldest);
    chain_clear(&spool->newest);
    if (spool->io.fd >= 0) {
        submit(spool, TASK_CLOSE);
        return;
    }
    struct loop_context *loop_context = spool->loop_context;
    atomic_fetch_sub(&disk_bytes, spool->reserved);
    free(spool->io.folder);
    free(spool);
    loop_context_release(loop_context);
}

static void take_result(struct spool *spool, enum task_kind kind)
{
    const size_t moved = (size_t)spool->io.moved;
    if (spool->io.error) {
        fail_with_errno(spool, spool->io.error);
    } else if (kind == TASK_WRITE) {
        chain_drop(&spool->newest, moved);
        spool->size += moved;
        write_if_due(spool);
    } else if (moved == spool->oldest.len) {
        spool->read_at += moved;
    } else {
        fail_with_errno(spool, EIO);
    }
}

static void on_task_done(struct mail *mail, unsigned bits)
{
    (void)bits;
    struct spool *spool = CONTAINER_OF(mail, struct spool, task.done);
    const enum task_kind kind = spool->out;
    spool->out = TASK_NONE;
    if (kind == TASK_CLOSE)
        spool->io.fd = -1;
    if (spool->owner) {
        take_result(spool, kind);
        spool->changed(spool->owner);
    } else {
        wind_up(spool);
    }
}

struct spool *spool_create(struct loop_context *loop_context, const struct spool_settings *settings,
                           void (*changed)(void *owner), void *owner)
{
    struct spool *spool = xmalloc(sizeof *spool);
    *spool = (struct spool){
        .loop_context = loop_context,
        .changed = changed,
        .owner = owner,
        .limit = settings->max_size,
        .oldest.store = loop_context->store,
        .newest.store = loop_context->store,
        .task = {.loop = loop_context->loop,
                 .done = {.name = "spooling a body", .deliver = on_task_done}},
        .io = {.folder = settings->folder ? xstrdup(settings->folder) : NULL, .fd = -1},
    };
    loop_context_retain(loop_context);
    return spool;
}

void spool_release(struct spool *spool)
{
    spool->owner = NULL;
    if (!spool->out)
        wind_up(spool);
}

void spool_write(struct spool *spool, struct chain *bytes)
{
    chain_move(&spool->newest, bytes);
    write_if_due(spool);
}

bool spool_has_room(const struct spool *spool)
{
    return spool->newest.len < memory_bound(spool);
}

bool spool_is_flushed(const struct spool *spool)
{
    return spool->out != TASK_WRITE;
}

bool spool_read(struct spool *spool, struct chain *out)
{
    spool->is_reading = true;
    if (spool->out)
        return true;
    chain_move(out, &spool->oldest);
    if (spool->read_at < spool->size) {
        read_ahead(spool);
        return true;
    }
    chain_move(out, &spool->newest);
    return false;
}

enum reason spool_failure(const struct spool *spool)
{
    return spool->failure;
}

bool spool_is_intact(const struct spool *spool)
{
    return !spool->has_lost_bytes;
}
