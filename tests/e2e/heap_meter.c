/* Preloaded, this keeps the bytes that malloc has given out in the file heap.PID. Resident memory
 * would hide a slow leak, since each of glibc's arenas holds on to a few free megabytes. */
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void *measure(void *unused)
{
    char path[32], draft[32];
    snprintf(path, sizeof path, "heap.%d", getpid());
    snprintf(draft, sizeof draft, "heap.%d.new", getpid());
    for (;; usleep(200000)) {
        const struct mallinfo2 heap = mallinfo2();
        FILE *file = fopen(draft, "we");
        if (!file)
            return unused;
        fprintf(file, "%zu\n", heap.uordblks + heap.hblkhd);
        fclose(file);
        rename(draft, path);
    }
}

/* The thread must take none of linkd's signals. */
__attribute__((constructor)) static void start(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    pthread_create(&thread, NULL, measure, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
