/* The successor's side of an upgrade. upgrade.c is the predecessor's. */
#include "handover.h"

#include "service.h"

#include "linkd/base/table.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define CATCH_UP_INTERVAL (2 * MILLISECOND)

static int channel = -1;
static struct slice sockets; /* the rest of the variable */

/* -1 if `word` is no number. */
static int descriptor_of(struct slice word)
{
    uint64_t number;
    const bool is_marked = word.len > 0 && word.at[0] == HANDOVER_MANAGED;
    return slice_to_u64(slice_from(word, is_marked), &number) && number <= INT_MAX ? (int)number
                                                                                   : -1;
}

static bool is_handed_over(int fd)
{
    for (struct slice rest = sockets, word; slice_next(&rest, ',', &word);)
        if (descriptor_of(word) == fd)
            return true;
    return fd == channel;
}

/* libcurl opens some sockets without close-on-exec. Other files may be the operator's, as with
 * `access_log: /dev/fd/5`. */
static void close_stray_sockets(void)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const int fd = descriptor_of(slice_of(entry->d_name));
        struct stat file;
        if (fd > STDERR_FILENO && !is_handed_over(fd) && fstat(fd, &file) == 0 &&
            S_ISSOCK(file.st_mode))
            close(fd);
    }
    closedir(folder);
}

void handover_begin(void)
{
    struct slice first;
    sockets = slice_of(getenv(HANDOVER_VARIABLE));
    if (!slice_next(&sockets, ',', &first))
        return;
    channel = descriptor_of(first);
    service_set_muted(true);
    close_stray_sockets();
}

bool handover_take_sockets(struct listeners *own, struct inherited_sockets *inherited,
                           struct error *error)
{
    for (struct slice rest = sockets, word; slice_next(&rest, ',', &word);) {
        const int fd = descriptor_of(word);
        const bool is_managed = word.len > 0 && word.at[0] == HANDOVER_MANAGED;
        if (is_managed ? !listeners_add_inherited(inherited, fd, error)
                       : !listeners_adopt(own, fd, error))
            return false;
    }
    return true;
}

struct pause {
    struct timer timer;
    struct loop *loop;
};

static void end_pause(struct timer *timer)
{
    loop_stop(CONTAINER_OF(timer, struct pause, timer)->loop);
}

struct survey {
    struct table needed; /* by URL */
    bool is_waiting, has_failed;
};

static void read_needed(struct table *needed, int fd, struct arena *arena)
{
    const size_t size = (size_t)MAX(lseek(fd, 0, SEEK_END), 0);
    char *text = arena_text(arena, size);
    const ssize_t len = pread(fd, text, size, 0);
    close(fd);
    for (struct slice rest = {text, (size_t)MAX(len, 0)}, url; slice_next(&rest, '\n', &url);)
        table_put(needed, url, text);
}

static void note_supply(void *context, struct supply supply)
{
    struct survey *survey = context;
    if (!table_get(&survey->needed, slice_of(supply.url)))
        return;
    survey->is_waiting |= supply.state == SUPPLY_AWAITED;
    survey->has_failed |= supply.state == SUPPLY_FAILED;
}

/* The predecessor bounds the wait. */
static void await_supplies(const struct gateway *gateway, struct loop *control,
                           struct survey *survey)
{
    struct pause pause = {.loop = control};
    timer_init(&pause.timer, control, "awaiting servers and keys", end_pause);
    for (;;) {
        survey->is_waiting = false;
        gateway_visit_supplies(gateway, note_supply, survey);
        if (survey->has_failed || !survey->is_waiting)
            return;
        timer_set(&pause.timer, clock_now() + CATCH_UP_INTERVAL);
        loop_run(control);
    }
}

bool handover_catch_up(const struct gateway *gateway, struct loop *control, struct error *error)
{
    const int list = descriptor_of(slice_of(getenv(HANDOVER_SOURCES)));
    if (channel < 0 || list < 0)
        return true;
    struct arena arena = {0};
    struct survey survey = {0};
    read_needed(&survey.needed, list, &arena);
    await_supplies(gateway, control, &survey);
    table_free(&survey.needed);
    arena_free(&arena);
    return !survey.has_failed ||
           error_set(error, "a source gave the new process no servers or no keys; a warning in the "
                            "log names it");
}

static void await_close(void)
{
    char nothing;
    recv(channel, &nothing, sizeof nothing, 0);
}

/* A predecessor that will not hear it has died, or is about to kill this process. */
void handover_announce(void)
{
    if (channel >= 0 && send(channel, HANDOVER_READY, strlen(HANDOVER_READY), 0) < 0)
        await_close();
}

void handover_finish(void)
{
    if (channel < 0)
        return;
    await_close();
    close(channel);
    channel = -1;
    service_set_muted(false);
}

void handover_fail(const struct error *error)
{
    if (channel < 0)
        return;
    struct error message;
    error_set(&message, HANDOVER_FAILED "%s", error->text);
    send(channel, message.text, strlen(message.text), 0);
}
