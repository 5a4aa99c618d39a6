/* Where the configuration comes from. A zeroed one stands for the command line. */
#pragma once

#include "linkd/config/files.h"

struct source {
    const char *file;

    /* As they were read, so that a document from `pools_from` can be laid over the settings that
     * are in force, whatever has become of the files since. */
    struct config_files *in_force;

    /* Those of the latest load, unless it is in force. `watch` tries even bad files only once. */
    struct config_files *tried;
};

/* Reads and parses afresh. What it read is `tried`, until source_accept(). */
struct config *source_load(struct source *source, struct error *error);
void source_accept(struct source *source);

static inline const struct config_files *source_latest(const struct source *source)
{
    return source->tried ? source->tried : source->in_force;
}

void source_free(struct source *source);
