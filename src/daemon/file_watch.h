/* Notices when the configuration's files have changed and are complete. For the control thread. */
#pragma once

#include "source.h"

#include "linkd/loop/loop.h"

struct file_watch;

/* `changed` runs when the files are no longer as the source's latest load found them, until it
 * loads again. It may stop the watch. */
struct file_watch *file_watch_start(struct loop *control, const struct source *source,
                                    void (*changed)(void *context), void *context);

/* Has `changed` run once more, even if no file changes. */
void file_watch_retry(struct file_watch *watch);

void file_watch_stop(struct file_watch *watch);
