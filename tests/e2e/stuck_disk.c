/* Preloaded into linkd: a write to an unnamed file waits for as long as the file $STUCK exists. */
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
ssize_t writev(int fd, const struct iovec *runs, int count)
{
    const char *stuck = getenv("STUCK");
    struct stat file;
    if (stuck && fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_nlink == 0)
        while (access(stuck, F_OK) == 0)
            usleep(1000);
    return syscall(SYS_writev, fd, runs, count);
}
