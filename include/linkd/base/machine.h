/* What this process may use of the machine. These read files: keep them off loops and workers. */
#pragma once

#include <stdint.h>

/* The lesser of the CPU affinity and the cgroup quota, and at least 1. */
unsigned machine_cpus(void);

/* The hard limit on descriptors, to which linkd raises its soft limit. */
uint64_t machine_descriptors(void);
