/* Whether a file has changed is found by polling stat(), which follows symbolic links and works on
 * any file system. Whether it is complete takes inotify: half a file is often a valid one, and only
 * the kernel knows that its writer has yet to close it.
 *
 * The files come and go, so each poll makes a new survey from the one before, and frees that. */
#include "file_watch.h"

#include <libgen.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <unistd.h>

#define POLL_INTERVAL (200 * MILLISECOND)

/* After a write in place, since a script may open the file again to append more. */
#define QUIET_TIME SECOND

#define WRITES (IN_MODIFY | IN_CLOSE_WRITE)
#define FOLDER_EVENTS (WRITES | IN_MOVED_FROM | IN_MOVED_TO | IN_DELETE | IN_ONLYDIR)

struct watched_file {
    const char *path;
    struct file_stamp stamp;
    int own_watch;    /* sees through links and mounts, but only a file that a poll found */
    int folder_watch; /* sees a new file from its first byte */
    struct watched_file *next;
};

/* Recent or unfinished writing, to any file that an inotify watch sees. */
struct writer {
    struct slice key; /* of writer_key() */
    bool is_open;
    nanos quiet_at;
    struct writer *next;
};

struct inotify_watch {
    int id;
    struct inotify_watch *next;
};

struct survey {
    struct arena arena;
    struct watched_file *files;
    struct writer *writers;
    struct inotify_watch *watches;
    struct table files_by_path, writers_by_key, watches_by_id;
    bool is_moving; /* some file differs from the survey before */
    bool differs;   /* some file differs from the latest load */
};

struct file_watch {
    const struct source *source;
    void (*changed)(void *context);
    void *context;
    struct timer poll;
    int inotify;
    struct survey survey;
    nanos now, quiet_at;
    bool must_retry, has_said_waiting;
};

static void survey_free(struct survey *survey)
{
    table_free(&survey->files_by_path);
    table_free(&survey->writers_by_key);
    table_free(&survey->watches_by_id);
    arena_free(&survey->arena);
}

/* inotify's watches */

static bool has_watch(const struct survey *survey, int id)
{
    return table_get(&survey->watches_by_id, (struct slice){(const char *)&id, sizeof id}) != NULL;
}

static void keep_watch(struct survey *survey, int id)
{
    if (id < 0 || has_watch(survey, id))
        return;
    struct inotify_watch *kept = ARENA_NEW(&survey->arena, struct inotify_watch);
    *kept = (struct inotify_watch){id, survey->watches};
    survey->watches = kept;
    table_put(&survey->watches_by_id, (struct slice){(const char *)&kept->id, sizeof id}, kept);
}

/* Asking again for what is already watched gives the same id. */
static int watch_folder_of(struct file_watch *watch, const char *path)
{
    char *copy = (char *)arena_strdup(&watch->survey.arena, path);
    return inotify_add_watch(watch->inotify, dirname(copy), FOLDER_EVENTS);
}

static void drop_unused_watches(const struct file_watch *watch, const struct survey *before)
{
    for (const struct inotify_watch *each = before->watches; each; each = each->next)
        if (!has_watch(&watch->survey, each->id))
            inotify_rm_watch(watch->inotify, each->id);
}

/* Files */

static void note_movement(struct file_watch *watch, struct file_stamp was, struct file_stamp is)
{
    watch->survey.is_moving = true;
    /* A file that was renamed over another is whole from the start, so there is no need to wait. */
    if (file_stamp_same_file(was, is) || !was.inode || !is.inode)
        watch->quiet_at = watch->now + QUIET_TIME;
}

static void survey_file(struct file_watch *watch, const struct survey *before, const char *path,
                        struct file_stamp loaded)
{
    struct survey *survey = &watch->survey;
    if (table_get(&survey->files_by_path, slice_of(path)))
        return;
    const struct watched_file *last = table_get(&before->files_by_path, slice_of(path));
    struct watched_file *file = ARENA_NEW(&survey->arena, struct watched_file);
    *file = (struct watched_file){arena_strdup(&survey->arena, path), file_stamp_of(path),
                                  .next = survey->files};
    survey->files = file;
    table_put(&survey->files_by_path, slice_of(file->path), file);

    const struct file_stamp was = last ? last->stamp : loaded;
    const bool is_still = file_stamp_equal(file->stamp, was);
    if (!is_still)
        note_movement(watch, was, file->stamp);
    survey->differs |= !file_stamp_equal(file->stamp, loaded);

    const bool is_watched = last && is_still && was.inode;
    file->own_watch = is_watched ? last->own_watch
                                 : inotify_add_watch(watch->inotify, path, WRITES | IN_MASK_ADD);
    file->folder_watch = is_watched ? last->folder_watch : watch_folder_of(watch, path);
    keep_watch(survey, file->own_watch);
    keep_watch(survey, file->folder_watch);
}

static void survey_files(struct file_watch *watch, const struct survey *before)
{
    const struct config_files *loaded = source_latest(watch->source);
    for (const struct config_file *file = loaded->files; file; file = file->next)
        survey_file(watch, before, file->path, file->stamp);

    for (const struct config_pattern *each = loaded->patterns; each; each = each->next) {
        struct strings paths;
        struct error ignored; /* a load would report it */
        keep_watch(&watch->survey, watch_folder_of(watch, each->text));
        files_matching(each->text, &watch->survey.arena, &paths, &ignored);
        for (size_t i = 0; i < paths.count; i++)
            survey_file(watch, before, paths.items[i], (struct file_stamp){0});
    }
}

/* Writers */

/* `name` is empty for a file's own watch. */
static struct slice writer_key(struct survey *survey, int id, const char *name)
{
    return arena_printf(&survey->arena, "%d/%s", id, name);
}

static struct writer *writer_for(struct survey *survey, struct slice key)
{
    struct writer *writer = table_get(&survey->writers_by_key, key);
    if (writer)
        return writer;
    writer = ARENA_NEW(&survey->arena, struct writer);
    *writer = (struct writer){.key = arena_copy(&survey->arena, key), .next = survey->writers};
    survey->writers = writer;
    table_put(&survey->writers_by_key, writer->key, writer);
    return writer;
}

static void note_event(struct file_watch *watch, const struct inotify_event *event)
{
    struct survey *survey = &watch->survey;
    if (event->mask & IN_Q_OVERFLOW) { /* a close may have been lost */
        for (struct writer *writer = survey->writers; writer; writer = writer->next)
            writer->is_open = false;
        watch->quiet_at = watch->now + QUIET_TIME;
        return;
    }
    struct writer *writer =
        writer_for(survey, writer_key(survey, event->wd, event->len ? event->name : ""));
    writer->is_open = event->mask & IN_MODIFY;
    if (event->mask & WRITES)
        writer->quiet_at = watch->now + QUIET_TIME;
}

static void survey_writers(struct file_watch *watch, const struct survey *before)
{
    for (const struct writer *last = before->writers; last; last = last->next) {
        if (!last->is_open && watch->now >= last->quiet_at)
            continue;
        struct writer *writer = writer_for(&watch->survey, last->key);
        writer->is_open = last->is_open;
        writer->quiet_at = last->quiet_at;
    }

    _Alignas(struct inotify_event) char events[4096];
    for (ssize_t len; (len = read(watch->inotify, events, sizeof events)) > 0;) {
        for (const char *at = events; at < events + len;) {
            const struct inotify_event *event = (const struct inotify_event *)at;
            note_event(watch, event);
            at += sizeof *event + event->len;
        }
    }
}

/* Whether the file is open for writing. A recent write also puts off the reload.
 */
static bool check_writers(struct file_watch *watch, const struct watched_file *file)
{
    struct survey *survey = &watch->survey;
    const char *slash = strrchr(file->path, '/');
    const struct slice keys[] = {
        writer_key(survey, file->own_watch, ""),
        writer_key(survey, file->folder_watch, slash ? slash + 1 : file->path)};
    bool is_open = false;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const struct writer *writer = table_get(&survey->writers_by_key, keys[i]);
        if (writer) {
            is_open |= writer->is_open;
            watch->quiet_at = MAX(watch->quiet_at, writer->quiet_at);
        }
    }
    return is_open;
}

/* A load reads all of the files, so it waits for all of them. */
static bool all_are_complete(struct file_watch *watch)
{
    const struct watched_file *unfinished = NULL;
    for (const struct watched_file *file = watch->survey.files; file; file = file->next)
        if (check_writers(watch, file))
            unfinished = file;
    if (watch->survey.is_moving || watch->now < watch->quiet_at)
        return false;

    if (unfinished && !watch->has_said_waiting)
        log_info("%s has changed, and will be read once its writer closes it", unfinished->path);
    watch->has_said_waiting = unfinished != NULL;
    return !unfinished;
}

static void take_survey(struct file_watch *watch)
{
    struct survey before = watch->survey;
    watch->survey = (struct survey){0};
    watch->now = clock_now();
    timer_set(&watch->poll, watch->now + POLL_INTERVAL);
    survey_files(watch, &before);
    survey_writers(watch, &before);
    drop_unused_watches(watch, &before);
    survey_free(&before);
}

static void on_poll(struct timer *timer)
{
    struct file_watch *watch = CONTAINER_OF(timer, struct file_watch, poll);
    take_survey(watch);
    if ((watch->survey.differs || watch->must_retry) && all_are_complete(watch)) {
        watch->must_retry = false;
        watch->changed(watch->context);
    }
}

struct file_watch *file_watch_start(struct loop *control, const struct source *source,
                                    void (*changed)(void *context), void *context)
{
    struct file_watch *watch = xmalloc(sizeof *watch);
    *watch = (struct file_watch){.source = source,
                                 .changed = changed,
                                 .context = context,
                                 .inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)};
    if (watch->inotify < 0)
        log_warning("watch: no inotify (%m), so a file counts as complete a second after a write");
    timer_init(&watch->poll, control, "watching the configuration", on_poll);
    take_survey(watch);
    return watch;
}

void file_watch_retry(struct file_watch *watch)
{
    watch->must_retry = true;
}

void file_watch_stop(struct file_watch *watch)
{
    if (!watch)
        return;
    timer_cancel(&watch->poll);
    if (watch->inotify >= 0)
        close(watch->inotify);
    survey_free(&watch->survey);
    free(watch);
}
