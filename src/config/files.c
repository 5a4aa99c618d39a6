#include "linkd/config/files.h"

#include "linkd/base/chain.h"
#include "linkd/config/config.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

struct file_stamp file_stamp_of(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return (struct file_stamp){0};
    /* The time of the last change, unlike that of the last write, cannot be set back. */
    return (struct file_stamp){status.st_dev, status.st_ino, status.st_size,
                               timespec_to_nanos(status.st_ctim)};
}

bool file_stamp_same_file(struct file_stamp a, struct file_stamp b)
{
    return a.device == b.device && a.inode == b.inode;
}

bool file_stamp_equal(struct file_stamp a, struct file_stamp b)
{
    return file_stamp_same_file(a, b) && a.size == b.size && a.changed_at == b.changed_at;
}

static bool read_all(int fd, const char *file, struct chain *bytes, struct error *error)
{
    char buffer[16 * KIB];
    for (ssize_t len; (len = read(fd, buffer, sizeof buffer)) != 0;) {
        if (len < 0 && errno != EINTR)
            return error_set(error, "%s: can't be read: %m", file);
        chain_append(bytes, (struct slice){buffer, (size_t)MAX(len, 0)});
        if (bytes->len > CONFIG_MAX_BYTES)
            return error_set(error, "%s:1: too large: the limit is %zu MiB", file,
                             CONFIG_MAX_BYTES / MIB);
    }
    return true;
}

bool config_read(const char *file, struct arena *arena, struct slice *text, struct error *error)
{
    const int fd = open(file, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_set(error, "%s: can't be opened: %m", file);
    struct chain bytes = {0};
    const bool whole = read_all(fd, file, &bytes, error);
    close(fd);
    if (whole)
        *text = chain_take_text(&bytes, arena);
    chain_clear(&bytes);
    return whole;
}

/* A folder that isn't there has no matches. One that can't be listed may hide a guard. */
static int is_fatal(const char *folder, int cause)
{
    (void)folder;
    return cause != ENOENT && cause != ENOTDIR;
}

bool files_matching(const char *pattern, struct arena *arena, struct strings *paths,
                    struct error *error)
{
    glob_t found = {0};
    const int result = glob(pattern, GLOB_MARK, is_fatal, &found);
    *paths = (struct strings){ARENA_ARRAY(arena, const char *, found.gl_pathc), 0};
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const struct slice path = slice_of(found.gl_pathv[i]);
        if (path.len && path.at[path.len - 1] != '/')
            paths->items[paths->count++] = arena_copy(arena, path).at;
    }
    globfree(&found);
    return result == 0 || result == GLOB_NOMATCH ||
           error_set(error, "%s: a folder on this path can't be listed", pattern);
}

struct config_files *config_files_create(const char *main)
{
    struct config_files *files = xcalloc(1, sizeof *files);
    files->main = arena_strdup(&files->arena, main);
    return files;
}

void config_files_free(struct config_files *files)
{
    if (!files)
        return;
    table_free(&files->files_by_path);
    table_free(&files->patterns_by_text);
    arena_free(&files->arena);
    free(files);
}

struct config_file *config_files_note(struct config_files *files, const char *path)
{
    struct config_file *file = table_get(&files->files_by_path, slice_of(path));
    if (file)
        return file;
    file = ARENA_NEW(&files->arena, struct config_file);
    *file = (struct config_file){.path = arena_strdup(&files->arena, path), .next = files->files};
    if (!files->is_sealed)
        file->stamp = file_stamp_of(path);
    files->files = file;
    table_put(&files->files_by_path, slice_of(file->path), file);
    return file;
}

const struct config_file *config_files_read(struct config_files *files, const char *path,
                                            struct error *error)
{
    struct config_file *file = config_files_note(files, path);
    if (file->text.at)
        return file;
    if (files->is_sealed) {
        error_set(error, "%s: is not among the files that were read", path);
        return NULL;
    }
    return config_read(path, &files->arena, &file->text, error) ? file : NULL;
}

const struct strings *config_files_match(struct config_files *files, const char *text,
                                         struct error *error)
{
    struct config_pattern *pattern = table_get(&files->patterns_by_text, slice_of(text));
    if (pattern)
        return &pattern->matches;
    pattern = ARENA_NEW(&files->arena, struct config_pattern);
    *pattern =
        (struct config_pattern){.text = arena_strdup(&files->arena, text), .next = files->patterns};
    files->patterns = pattern;
    table_put(&files->patterns_by_text, slice_of(pattern->text), pattern);
    if (files->is_sealed)
        return &pattern->matches;

    const bool listed = files_matching(text, &files->arena, &pattern->matches, error);
    for (size_t i = 0; i < pattern->matches.count; i++)
        config_files_note(files, pattern->matches.items[i]);
    if (listed && pattern->matches.count == 0)
        log_warning("include: no file matches %s", text);
    return listed ? &pattern->matches : NULL;
}
