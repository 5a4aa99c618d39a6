/* Files that have one entry to a line. For the control thread. */
#pragma once

#include "linkd/base/arena.h"

/* `line` is trimmed, and is neither empty nor a comment. */
typedef bool line_reader(void *object, struct slice line, unsigned number, struct error *error);

/* The text stays in `arena`. An error starts with `key`, which is the setting that named the file,
 * and then the file and the line. */
bool lines_read(const char *key, const char *file, struct arena *arena, line_reader *read,
                void *object, struct error *error);
