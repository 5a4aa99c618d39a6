#include "pid_file.h"

#include "linkd/base/draft.h"
#include "linkd/config/config.h"

#include <unistd.h>

static struct slice own_line(struct arena *arena)
{
    return arena_printf(arena, "%ld\n", (long)getpid());
}

bool pid_file_draft(const char *path, struct error *error)
{
    struct arena arena = {0};
    struct error cause;
    const bool is_written = !path || draft_write(path, own_line(&arena), 0644, &cause);
    arena_free(&arena);
    return is_written || error_set(error, "pid_file: %s", cause.text);
}

void pid_file_commit(const char *path)
{
    struct error error;
    if (path && !draft_commit(path, &error))
        log_error("pid_file: %s", error.text);
}

void pid_file_discard(const char *path)
{
    if (path)
        draft_discard(path);
}

void pid_file_remove(const char *path)
{
    struct arena arena = {0};
    struct slice text;
    struct error error;
    if (path && config_read(path, &arena, &text, &error) && slice_equal(text, own_line(&arena)))
        unlink(path);
    arena_free(&arena);
}
