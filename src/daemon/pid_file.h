/* The file that names the process to signal. A NULL path is `off`. For the control thread. */
#pragma once

#include "linkd/base/core.h"

/* All that can fail. Nobody sees a change until the draft is committed. */
bool pid_file_draft(const char *path, struct error *error);
void pid_file_commit(const char *path);
void pid_file_discard(const char *path);

/* Unless it now names another process, such as a successor. */
void pid_file_remove(const char *path);
