/* The process as the kernel sees it. For the control thread. */
#pragma once

#include "linkd/metrics/snapshot.h"

#include <dirent.h>

/* First of all: malloc, descriptors and signals. */
void process_prepare(void);

/* As a container's PID 1, linkd inherits orphans. */
void process_reap_children(void);

/* Its files stay open, so that it still works when descriptors have run out. */
struct process_meter {
    struct process_figures figures;
    int stat;
    DIR *descriptors;
};

void process_meter_open(struct process_meter *meter);
void process_meter_read(struct process_meter *meter);
void process_meter_close(struct process_meter *meter);
