#include "linkd/base/machine.h"

#include "linkd/base/slice.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

/* The number that is word `index` of a file's first line. `max`, -1 or no file is UINT64_MAX. */
static uint64_t read_limit(const char *folder, const char *name, unsigned index)
{
    char path[PATH_MAX + NAME_MAX], line[64] = "";
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return UINT64_MAX;
    struct slice rest = slice_of(fgets(line, sizeof line, file)), word = SLICE("");
    fclose(file);

    rest = slice_before(rest, '\n');
    for (unsigned i = 0; i <= index; i++)
        if (!slice_next(&rest, ' ', &word))
            return UINT64_MAX;
    uint64_t value;
    return slice_to_u64(word, &value) ? value : UINT64_MAX;
}

static void lower(uint64_t *limit, uint64_t to)
{
    *limit = MIN(*limit, to);
}

static uint64_t cpus_of_quota(uint64_t quota, uint64_t period)
{
    if (quota == UINT64_MAX || period == UINT64_MAX || period == 0)
        return UINT64_MAX;
    return howmany(quota, period);
}

/* A folder has the files of one version of cgroups, or of the other. */
static void apply_cgroup(const char *folder, struct cgroup_limits *limits)
{
    lower(&limits->cpus,
          cpus_of_quota(read_limit(folder, "cpu.max", 0), read_limit(folder, "cpu.max", 1)));
    lower(&limits->cpus, cpus_of_quota(read_limit(folder, "cpu.cfs_quota_us", 0),
                                       read_limit(folder, "cpu.cfs_period_us", 0)));
    lower(&limits->memory, read_limit(folder, "memory.max", 0));
    lower(&limits->memory, read_limit(folder, "memory.limit_in_bytes", 0));
    lower(&limits->threads, read_limit(folder, "pids.max", 0));
}

/* Where a hierarchy of cgroups, from its folder `root` down, is to be found. */
struct cgroup_mount {
    struct slice root, point;
    struct slice controllers; /* among other options; empty for version 2 */
};

static bool list_has(struct slice list, struct slice wanted)
{
    for (struct slice item; slice_next(&list, ',', &item);)
        if (slice_equal(item, wanted))
            return true;
    return false;
}

/* In place. The mount table writes a space or a backslash in a path as `\ooo`. */
static struct slice unescape(struct slice path)
{
    char *const start = (char *)path.at, *end = start;
    for (size_t i = 0; i < path.len; i++) {
        const char *at = path.at + i;
        const bool is_escape = *at == '\\' && i + 3 < path.len;
        *end++ = (char)(is_escape ? (at[1] & 3) << 6 | (at[2] & 7) << 3 | (at[3] & 7) : *at);
        i += is_escape ? 3 : 0;
    }
    return (struct slice){start, (size_t)(end - start)};
}

/* A line is `id parent device root point options... - type source options`, as in proc(5). */
static bool parse_cgroup_mount(char *line, struct cgroup_mount *mount)
{
    line[strcspn(line, "\n")] = '\0';
    const char *separator = strstr(line, " - ");
    if (!separator)
        return false;
    struct slice rest = slice_of(line), fields[5];
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (!slice_next(&rest, ' ', &fields[i]))
            return false;
    const bool is_v1 = slice_starts_with(slice_of(separator), SLICE(" - cgroup "));
    *mount = (struct cgroup_mount){unescape(fields[3]), unescape(fields[4]),
                                   slice_of(is_v1 ? strrchr(separator, ' ') + 1 : "")};
    if (mount->root.len == 1)
        mount->root.len = 0;
    return is_v1 || slice_starts_with(slice_of(separator), SLICE(" - cgroup2 "));
}

/* A line is `id:controllers:path`. The limits of every ancestor that is mounted apply too. */
static void apply_hierarchy(struct slice line, const struct cgroup_mount *mount,
                            struct cgroup_limits *limits)
{
    struct slice id, controllers;
    line = slice_before(line, '\n');
    if (!slice_next(&line, ':', &id) || !slice_next(&line, ':', &controllers))
        return;
    const struct slice first = slice_before(controllers, ',');
    if (first.len ? !list_has(mount->controllers, first) : mount->controllers.len > 0)
        return;
    struct slice path = slice_from(line, mount->root.len);
    if (!slice_starts_with(line, mount->root) || (path.len && path.at[0] != '/'))
        return;

    for (;;) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s%.*s", SLICE_ARG(mount->point), SLICE_ARG(path));
        apply_cgroup(folder, limits);
        const char *slash = memrchr(path.at, '/', path.len);
        if (!slash)
            return;
        path.len = (size_t)(slash - path.at);
    }
}

static void apply_mount(const char *membership, const struct cgroup_mount *mount,
                        struct cgroup_limits *limits)
{
    FILE *file = fopen(membership, "re");
    if (!file)
        return;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file))
        apply_hierarchy(slice_of(line), mount, limits);
    fclose(file);
}

struct cgroup_limits cgroup_limits(const char *membership, const char *mount_table)
{
    struct cgroup_limits limits = {UINT64_MAX, UINT64_MAX, UINT64_MAX};
    FILE *file = fopen(mount_table, "re");
    if (!file)
        return limits;
    char *line = NULL;
    struct cgroup_mount mount;
    for (size_t capacity = 0; getline(&line, &capacity, file) > 0;)
        if (parse_cgroup_mount(line, &mount))
            apply_mount(membership, &mount, &limits);
    free(line);
    fclose(file);
    return limits;
}

static struct cgroup_limits own_limits(void)
{
    return cgroup_limits("/proc/self/cgroup", "/proc/self/mountinfo");
}

static struct rlimit resource_limit(int resource)
{
    struct rlimit limit;
    ASSERT(getrlimit(resource, &limit) == 0);
    return limit;
}

unsigned machine_cpus(void)
{
    /* The call fails only on a machine with more CPUs than the set holds. */
    cpu_set_t set;
    uint64_t cpus = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : CPU_SETSIZE;
    lower(&cpus, own_limits().cpus);
    return (unsigned)MAX(cpus, 1);
}

uint64_t machine_descriptors(void)
{
    return resource_limit(RLIMIT_NOFILE).rlim_max;
}

void machine_allow_all_descriptors(void)
{
    const rlim_t most = machine_descriptors();
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){most, most});
}

uint64_t machine_memory(void)
{
    uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    lower(&bytes, own_limits().memory);
    return bytes;
}

uint64_t machine_threads(void)
{
    uint64_t threads = resource_limit(RLIMIT_NPROC).rlim_cur;
    lower(&threads, own_limits().threads);
    return threads;
}
