/* The configuration file as it was read. Its text is kept so that a document from `pools_from` can
 * be laid over the settings that are in force, whatever has become of the file since. */
#pragma once

#include "linkd/config/settings.h"

#include <sys/types.h>

/* What tells one version of a file from another. It is all zeros for a file that isn't there. */
struct file_stamp {
    dev_t device;
    ino_t inode;
    off_t size;
    nanos changed_at;
};

struct file_stamp file_stamp_of(const char *path);
bool file_stamp_same_file(struct file_stamp a, struct file_stamp b);
bool file_stamp_equal(struct file_stamp a, struct file_stamp b);

/* A zeroed one stands for the command line. */
struct source {
    const char *file;
    struct file_stamp stamp; /* from just before it was read */
    struct arena arena;
    struct slice text;
};

/* Reads and parses. `source` needs freeing even if this fails. */
struct config *source_load(struct source *source, const char *file, struct error *error);
void source_free(struct source *source);
