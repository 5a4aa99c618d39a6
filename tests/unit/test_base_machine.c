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

/* The file `self` says which cgroups the process is in, and `mounts` where they are. */
static struct cgroup_limits limits_among(const struct file *files, size_t count)
{
    char folder[] = "/tmp/linkd-cgroup-XXXXXX";
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
    for (size_t i = 0; i < count; i++) {
        FILE *out = files[i].text ? fopen(files[i].path, "w") : NULL;
        ck_assert(out ? fputs(files[i].text, out) >= 0 && fclose(out) == 0
                      : mkdir(files[i].path, 0700) == 0);
    }
    const struct cgroup_limits limits = cgroup_limits("self", "mounts");
    ck_assert_int_eq(nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS), 0);
    return limits;
}

START_TEST(the_tightest_ancestor_sets_each_limit)
{
    static const struct file files[] = {
        {"self", "0::/a/b\n"},
        {"mounts", "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
                   "2 1 0:2 / . rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"},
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
        {"self", "4:cpuacct,cpu:/docker/a\\x2d1\n3:memory:/docker/1\n2:pids:/docker/10\n"},
        {"mounts", "2 1 0:2 /docker/a\\134x2d1 cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
                   "3 1 0:3 /docker/1 the\\040memory ro - cgroup none rw,memory\n"
                   "4 1 0:4 /docker/1 pids ro - cgroup none rw,pids\n"},
        {"pids", NULL},
        {"pids/pids.max", "5\n"},
        {"cpu,cpuacct", NULL},
        {"cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
        {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
        {"the memory", NULL},
        {"the memory/memory.limit_in_bytes", "4096\n"},
    };
    const struct cgroup_limits limits = limits_among(files, COUNT_OF(files));
    ck_assert_uint_eq(limits.cpus, 1);
    ck_assert_uint_eq(limits.memory, 4096);
    ck_assert_uint_eq(limits.threads, UINT64_MAX); /* what is mounted there is another's */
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
