#include "unit.h"

#include "linkd/base/core.h"
#include "linkd/base/machine.h"

#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

struct file {
    const char *path, *text; /* a folder has no text */
};

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

/* The file `self` says which cgroups the process is in. */
static struct cgroup_limits limits_among(const struct file *files, size_t count)
{
    char folder[] = "/tmp/linkd-cgroup-XXXXXX";
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
    for (size_t i = 0; i < count; i++) {
        FILE *out = files[i].text ? fopen(files[i].path, "w") : NULL;
        ck_assert(out ? fputs(files[i].text, out) >= 0 && fclose(out) == 0
                      : mkdir(files[i].path, 0700) == 0);
    }
    const struct cgroup_limits limits = cgroup_limits("self", folder);
    ck_assert_int_eq(nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS), 0);
    return limits;
}

START_TEST(the_tightest_ancestor_sets_each_limit)
{
    static const struct file files[] = {
        {"self", "0::/a/b\n"},
        {"a", NULL},
        {"a/cpu.max", "250000 100000\n"},
        {"a/memory.max", "max\n"},
        {"a/pids.max", "90\n"},
        {"a/b", NULL},
        {"a/b/cpu.max", "max 100000\n"},
        {"a/b/pids.max", "40\n"},
    };
    const struct cgroup_limits limits = limits_among(files, COUNT_OF(files));
    ck_assert_uint_eq(limits.cpus, 3);
    ck_assert_uint_eq(limits.memory, UINT64_MAX);
    ck_assert_uint_eq(limits.threads, 40);
}
END_TEST

START_TEST(a_version_1_container_sees_its_cgroup_at_the_root)
{
    static const struct file files[] = {
        {"self", "4:cpu,cpuacct:/docker/1\n3:memory:/docker/1\n"},
        {"cpu,cpuacct", NULL},
        {"cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
        {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
        {"memory", NULL},
        {"memory/memory.limit_in_bytes", "4096\n"},
    };
    const struct cgroup_limits limits = limits_among(files, COUNT_OF(files));
    ck_assert_uint_eq(limits.cpus, 1);
    ck_assert_uint_eq(limits.memory, 4096);
}
END_TEST

START_TEST(the_cpus_follow_the_affinity)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    ck_assert_uint_eq(machine_cpus(), 1);
}
END_TEST

UNIT_MAIN(the_tightest_ancestor_sets_each_limit, a_version_1_container_sees_its_cgroup_at_the_root,
          the_cpus_follow_the_affinity)
