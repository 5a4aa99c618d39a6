/* Notices when the configuration file has changed and is complete. For the control thread. */
#pragma once

#include "source.h"

#include "linkd/loop/loop.h"

struct file_watch;

/* `changed` runs when the file is no longer as `source` has it stamped, until that is updated.
 * It may stop the watch. */
struct file_watch *file_watch_start(struct loop *control, const struct source *source,
                                    void (*changed)(void *context), void *context);

/* NULL is no watch. */
void file_watch_stop(struct file_watch *watch);
