/* What this process may use of the machine. These read files: keep them off loops and workers. */
#pragma once

#include <stdint.h>

/* The lesser of the CPU affinity and the cgroup quota, and at least 1. */
unsigned machine_cpus(void);

/* The hard limit on descriptors, and raising the soft limit to it. */
uint64_t machine_descriptors(void);
void machine_allow_all_descriptors(void);

/* The lesser of the physical memory and the cgroup's limit, in bytes. */
uint64_t machine_memory(void);

/* The lesser of the user's limit on threads and the cgroup's. UINT64_MAX if there is neither. */
uint64_t machine_threads(void);

/* What a process's cgroups allow, with UINT64_MAX for no limit. */
struct cgroup_limits {
    uint64_t cpus, memory, threads;
};

/* They are files like /proc/self/cgroup and /proc/self/mountinfo. */
struct cgroup_limits cgroup_limits(const char *membership, const char *mount_table);
