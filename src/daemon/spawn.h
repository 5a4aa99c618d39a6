/* Starting another program from a process with threads. */
#pragma once

#include "linkd/base/core.h"

#include <sys/types.h>

struct spawn_plan {
    const char *path;
    char *const *arguments, *const *environment;
    ARRAY_OF(int) descriptors; /* that stay open in it */
};

/* It is not our child but an orphan, so that a service manager sees it end even while we still run.
 * It starts with every signal blocked. Returns its id, or -1. */
pid_t spawn_orphan(const struct spawn_plan *plan, struct error *error);
