/* The files that one load of the configuration depended on: those that it read, the patterns that
 * it expanded, and those that its settings name. Never for a loop or a worker. */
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

/* The files that match a shell's pattern now, in order. It fails on a folder that it can't list. */
bool files_matching(const char *pattern, struct arena *arena, struct strings *paths,
                    struct error *error);

struct config_file {
    const char *path;
    struct file_stamp stamp; /* from before anything read it */
    struct slice text;       /* with `at` NULL unless it was read as YAML */
    const struct config_file *next;
};

struct config_pattern {
    const char *text;
    struct strings matches;
    const struct config_pattern *next;
};

struct config_files {
    const char *main;
    const struct config_file *files;
    const struct config_pattern *patterns;
    bool is_sealed; /* it answers from memory alone, so a second load sees what the first did */

    struct table files_by_path, patterns_by_text;
    struct arena arena;
};

struct config_files *config_files_create(const char *main);
void config_files_free(struct config_files *files);

/* Adds a file, if it is new. Every value of `file_type` comes here, and so `watch` follows it. */
struct config_file *config_files_note(struct config_files *files, const char *path);

/* A file with its text, and the matches of a pattern's `text`. Each gives NULL on an error. */
const struct config_file *config_files_read(struct config_files *files, const char *path,
                                            struct error *error);
const struct strings *config_files_match(struct config_files *files, const char *text,
                                         struct error *error);
