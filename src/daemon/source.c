#include "source.h"

#include "linkd/config/config.h"

#include <sys/stat.h>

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

struct config *source_load(struct source *source, const char *file, struct error *error)
{
    *source = (struct source){.file = file, .stamp = file_stamp_of(file)};
    if (!config_read(file, &source->arena, &source->text, error))
        return NULL;
    return config_parse(file, source->text, SLICE(""), error);
}

void source_free(struct source *source)
{
    arena_free(&source->arena);
}
