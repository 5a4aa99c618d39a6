#include "process.h"

#include "signals.h"

#include "linkd/base/machine.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Fields of /proc/self/stat, numbered as in proc(5). */
enum { STAT_NAME = 2, STAT_THREADS = 20, STAT_VIRTUAL_BYTES = 23, STAT_RESIDENT_PAGES = 24 };

/* Otherwise a socket could become standard output, and get the access log. */
static void fill_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
}

/* Buffers come and go with requests. By default glibc's malloc would hand those pages back to the
 * kernel each time, and fault them in again for the next. */
static void keep_freed_pages(void)
{
#ifdef __GLIBC__
    mallopt(M_TRIM_THRESHOLD, (int)(4 * MIB));
    mallopt(M_MMAP_THRESHOLD, (int)MIB);
#endif
}

void process_prepare(void)
{
    keep_freed_pages();
    machine_allow_all_descriptors();
    fill_standard_descriptors();
    signals_catch();
}

void process_reap_children(void)
{
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
}

void process_meter_open(struct process_meter *meter)
{
    *meter = (struct process_meter){
        .figures.started_at = (uint64_t)(clock_wall() / SECOND),
        .stat = open("/proc/self/stat", O_RDONLY | O_CLOEXEC),
        .descriptors = opendir("/proc/self/fd"),
    };
    process_meter_read(meter);
}

static void read_stat(int fd, struct process_figures *figures)
{
    char text[1024];
    const ssize_t len = pread(fd, text, sizeof text, 0);
    const char *name_end = len > 0 ? memrchr(text, ')', (size_t)len) : NULL;
    if (!name_end)
        return;

    uint64_t fields[STAT_RESIDENT_PAGES + 1] = {0};
    struct slice rest = {name_end, (size_t)(text + len - name_end)}, word;
    for (size_t i = STAT_NAME; i < COUNT_OF(fields) && slice_next(&rest, ' ', &word); i++)
        slice_to_u64(word, &fields[i]);
    figures->threads = fields[STAT_THREADS];
    figures->virtual_bytes = fields[STAT_VIRTUAL_BYTES];
    figures->resident_bytes = fields[STAT_RESIDENT_PAGES] * (uint64_t)sysconf(_SC_PAGESIZE);
}

static uint64_t count_entries(DIR *folder)
{
    uint64_t count = 0;
    rewinddir(folder);
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    return count;
}

void process_meter_read(struct process_meter *meter)
{
    struct timespec cpu;
    struct rlimit descriptors;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    getrlimit(RLIMIT_NOFILE, &descriptors);
    meter->figures.cpu_time = timespec_to_nanos(cpu);
    meter->figures.max_fds = descriptors.rlim_cur;
    read_stat(meter->stat, &meter->figures);
    if (meter->descriptors)
        meter->figures.open_fds = count_entries(meter->descriptors);
}

void process_meter_close(struct process_meter *meter)
{
    if (meter->stat >= 0)
        close(meter->stat);
    if (meter->descriptors)
        closedir(meter->descriptors);
}
