/* A few threads that make the calls which may wait for a disk, so that no loop does. */
#pragma once

#include "linkd/loop/loop.h"

struct disk_task {
    void (*run)(struct disk_task *task); /* on one of the threads */
    struct loop *loop;
    struct mail done; /* posted to `loop` afterwards */
    struct link link;
};

/* Any thread. Tasks start in turn. False if there is no thread, which can't be once one has run. */
bool disk_submit(struct disk_task *task);
