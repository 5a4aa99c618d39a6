/* Whether the file has changed is found by polling stat(), which follows symbolic links and works
 * on any file system. Whether it is complete takes inotify: half a file is often a valid one, and
 * only the kernel knows that its writer has yet to close it. */
#include "file_watch.h"

#include <libgen.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <unistd.h>

#define POLL_INTERVAL (200 * MILLISECOND)

/* After a write in place, since a script may open the file again to append more. */
#define SETTLING_TIME SECOND

#define WRITES (IN_MODIFY | IN_CLOSE_WRITE)

/* One inotify watch, and whether the last that it saw of the file was a write. */
struct lookout {
    int id;
    bool is_writing;
};

struct file_watch {
    const struct source *source;
    void (*changed)(void *context);
    void *context;
    struct timer poll;

    struct file_stamp seen; /* at the last poll */
    nanos settled_at;
    bool has_said_waiting;

    int inotify;
    struct lookout file;   /* sees through links and mounts, but only a file that a poll found */
    struct lookout folder; /* sees a new file from its first byte */
};

static struct lookout *lookout_for(struct file_watch *watch, const struct inotify_event *event)
{
    const char *slash = strrchr(watch->source->file, '/');
    const char *name = slash ? slash + 1 : watch->source->file;
    if (event->wd == watch->folder.id && event->len > 0 && strcmp(event->name, name) == 0)
        return &watch->folder;
    return event->wd == watch->file.id ? &watch->file : NULL;
}

static void note_event(struct file_watch *watch, const struct inotify_event *event, nanos now)
{
    if (event->mask & IN_Q_OVERFLOW) { /* a close may have been lost */
        watch->folder.is_writing = watch->file.is_writing = false;
        watch->settled_at = now + SETTLING_TIME;
        return;
    }
    struct lookout *lookout = lookout_for(watch, event);
    if (!lookout)
        return;
    lookout->is_writing = event->mask & IN_MODIFY;
    if (event->mask & WRITES)
        watch->settled_at = now + SETTLING_TIME;
}

static void read_events(struct file_watch *watch, nanos now)
{
    _Alignas(struct inotify_event) char events[4096];
    for (ssize_t len; (len = read(watch->inotify, events, sizeof events)) > 0;) {
        for (const char *at = events; at < events + len;) {
            const struct inotify_event *event = (const struct inotify_event *)at;
            note_event(watch, event, now);
            at += sizeof *event + event->len;
        }
    }
}

/* Asking again for what is already watched gives the same id. */
static void aim_lookout(int inotify, struct lookout *lookout, const char *path, uint32_t events)
{
    const int id = inotify_add_watch(inotify, path, events);
    if (id == lookout->id)
        return;
    inotify_rm_watch(inotify, lookout->id);
    *lookout = (struct lookout){.id = id};
}

static void aim_lookouts(struct file_watch *watch)
{
    char *path = xstrdup(watch->source->file);
    aim_lookout(watch->inotify, &watch->file, path, WRITES);
    aim_lookout(watch->inotify, &watch->folder, dirname(path),
                WRITES | IN_MOVED_FROM | IN_MOVED_TO | IN_DELETE);
    free(path);
}

/* A file that was renamed into place is whole from the start, so it need not settle. */
static bool is_complete(struct file_watch *watch, struct file_stamp stamp, nanos now)
{
    if (!file_stamp_equal(stamp, watch->seen)) {
        if (file_stamp_same_file(stamp, watch->seen) || !stamp.inode || !watch->seen.inode)
            watch->settled_at = now + SETTLING_TIME;
        watch->seen = stamp;
        return false;
    }
    if (now < watch->settled_at)
        return false;

    const bool is_writing = watch->file.is_writing || watch->folder.is_writing;
    if (is_writing && !watch->has_said_waiting)
        log_info("%s has changed, and will be read once its writer closes it", watch->source->file);
    watch->has_said_waiting = is_writing;
    return !is_writing;
}

static void on_poll(struct timer *timer)
{
    struct file_watch *watch = CONTAINER_OF(timer, struct file_watch, poll);
    const nanos now = clock_now();
    timer_set(timer, now + POLL_INTERVAL);

    const struct file_stamp stamp = file_stamp_of(watch->source->file);
    read_events(watch, now);
    aim_lookouts(watch);
    if (is_complete(watch, stamp, now) && !file_stamp_equal(stamp, watch->source->stamp))
        watch->changed(watch->context);
}

struct file_watch *file_watch_start(struct loop *control, const struct source *source,
                                    void (*changed)(void *context), void *context)
{
    struct file_watch *watch = xmalloc(sizeof *watch);
    *watch = (struct file_watch){
        .source = source,
        .changed = changed,
        .context = context,
        .seen = source->stamp,
        .inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
        .file.id = -1,
        .folder.id = -1,
    };
    if (watch->inotify < 0)
        log_warning("watch: no inotify (%m), so %s counts as complete a second after a write",
                    source->file);
    aim_lookouts(watch);
    timer_init(&watch->poll, control, "watching the configuration", on_poll);
    timer_set(&watch->poll, clock_now() + POLL_INTERVAL);
    return watch;
}

void file_watch_stop(struct file_watch *watch)
{
    if (!watch)
        return;
    timer_cancel(&watch->poll);
    if (watch->inotify >= 0)
        close(watch->inotify);
    free(watch);
}
