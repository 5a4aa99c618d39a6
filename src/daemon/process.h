/* The process as the kernel sees it. For the control thread. */
#pragma once

#include "linkd/metrics/snapshot.h"

#include <dirent.h>

/* First of all: malloc, descriptors and signals. */
void process_prepare(void);

/* linkd starts no children, but as a container's PID 1 it inherits orphans. */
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

/* Gives freed memory back to the system. A zeroed one is ready. */
struct trimmer {
    uint64_t peak_load;
    unsigned seconds_left;
};

/* Once a second. `load` is roughly how many bytes the clients of the moment account for. */
void trimmer_tick(struct trimmer *trimmer, uint64_t load);

/* For when much has been freed that `load` doesn't show. */
void trimmer_request(struct trimmer *trimmer);
