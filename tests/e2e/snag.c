/* Preloaded into linkd, it stops a thread as a hung system call would: each of these functions
 * waits while the working folder has a file named after it. */
#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

/* Leaves a file named `snagged` to show that it has begun to wait. */
static void *after_snag(const char *name)
{
    if (access(name, F_OK) == 0)
        close(creat("snagged", 0600));
    while (access(name, F_OK) == 0)
        usleep(5000);
    return dlsym(RTLD_NEXT, name);
}

#define SNAG(type, name, parameters, arguments)                  \
    type name parameters                                         \
    {                                                            \
        return ((type(*) parameters)after_snag(#name))arguments; \
    }

int deflate(void *stream, int flush);

SNAG(int, accept4, (int fd, __SOCKADDR_ARG addr, socklen_t *addr_len, int flags),
     (fd, addr, addr_len, flags))
SNAG(int, connect, (int fd, __CONST_SOCKADDR_ARG addr, socklen_t len), (fd, addr, len))
SNAG(int, getaddrinfo,
     (const char *name, const char *service, const struct addrinfo *req, struct addrinfo **pai),
     (name, service, req, pai))
SNAG(ssize_t, send, (int fd, const void *buf, size_t n, int flags), (fd, buf, n, flags))
SNAG(int, deflate, (void *stream, int flush), (stream, flush))
