/* Between fork() and exec only calls that are safe in a signal handler may be made. */
#include "spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

/* Writes the program's id to `report` before it runs, and minus errno for anything that fails. */
static _Noreturn void run_in_child(const struct spawn_plan *plan, int report)
{
    const pid_t forked = fork();
    if (forked > 0)
        _exit(0);
    if (forked == 0 && write(report, &(int){getpid()}, sizeof(int)) > 0) {
        for (size_t i = 0; i < plan->descriptors.count; i++)
            fcntl(plan->descriptors.items[i], F_SETFD, 0);
        execve(plan->path, plan->arguments, plan->environment);
    }
    _exit(write(report, &(int){-errno}, sizeof(int)) < 0);
}

/* Returns the id, or minus errno. */
static int fork_twice(const struct spawn_plan *plan)
{
    int report[2];
    if (pipe2(report, O_CLOEXEC) != 0)
        return -errno;

    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const pid_t child = fork();
    if (child == 0)
        run_in_child(plan, report[1]);
    int outcome = child < 0 ? -errno : -ECHILD;
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    close(report[1]);
    while (read(report[0], &outcome, sizeof outcome) > 0)
        continue;
    close(report[0]);
    if (child > 0)
        waitpid(child, NULL, 0);
    return outcome;
}

pid_t spawn_orphan(const struct spawn_plan *plan, struct error *error)
{
    const int outcome = fork_twice(plan);
    if (outcome > 0)
        return outcome;
    errno = -outcome;
    error_set(error, "cannot start %s: %m", plan->path);
    return -1;
}
