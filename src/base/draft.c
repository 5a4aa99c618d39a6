#include "linkd/base/draft.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

struct draft_name {
    char text[PATH_MAX + sizeof ".new"];
};

static struct draft_name name_for(const char *path)
{
    struct draft_name name;
    snprintf(name.text, sizeof name.text, "%s.new", path);
    return name;
}

static bool write_all(int fd, struct slice text)
{
    while (text.len > 0) {
        const ssize_t len = write(fd, text.at, text.len);
        if (len < 0)
            return false;
        text = slice_from(text, (size_t)len);
    }
    return fsync(fd) == 0;
}

bool draft_write(const char *path, struct slice text, mode_t mode, struct error *error)
{
    struct stat old;
    if (stat(path, &old) == 0 && !S_ISREG(old.st_mode))
        return error_set(error, "cannot write %s: it is not a regular file", path);

    draft_discard(path); /* one that a crash left */
    const int fd = open(name_for(path).text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    const bool is_written =
        (fd >= 0 && write_all(fd, text)) || error_set(error, "cannot write %s: %m", path);
    if (fd >= 0)
        close(fd);
    if (!is_written)
        draft_discard(path);
    return is_written;
}

bool draft_commit(const char *path, struct error *error)
{
    if (rename(name_for(path).text, path) == 0)
        return true;
    error_set(error, "cannot write %s: %m", path);
    draft_discard(path);
    return false;
}

void draft_discard(const char *path)
{
    unlink(name_for(path).text);
}
