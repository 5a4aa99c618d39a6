/* Preloaded into linkd, it holds the first request for /late until its server has ended the
 * connection, as if the two had crossed on the way. It says on standard error when it is holding.
 */
#include <dlfcn.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

ssize_t send(int fd, const void *buf, size_t n, int flags)
{
    static atomic_flag has_held = ATOMIC_FLAG_INIT;
    if (memmem(buf, n, " /late ", strlen(" /late ")) && !atomic_flag_test_and_set(&has_held)) {
        fputs("holding a request\n", stderr);
        poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 10000);
    }
    ssize_t (*real)(int, const void *, size_t, int) = dlsym(RTLD_NEXT, "send");
    return real(fd, buf, n, flags);
}
