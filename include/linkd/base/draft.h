/* Replacing a file in one step, so that a reader or a crash finds the old text or the new. The
 * draft is PATH.new, so one writer at a time. Never on a loop or a worker. */
#pragma once

#include "linkd/base/slice.h"

#include <sys/types.h>

/* The text is on the disk when this returns. If it fails there is no draft. */
bool draft_write(const char *path, struct slice text, mode_t mode, struct error *error);

/* Either of these ends the draft. */
bool draft_commit(const char *path, struct error *error);
void draft_discard(const char *path);
