/* Preloaded by test_stalls.py, to stop one of linkd's threads as a hung system call would: each of
 * these functions waits while the working folder has a file named after it. */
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

#define SNAG(name, parameters, arguments)                       \
    int name parameters                                         \
    {                                                           \
        return ((int(*) parameters)after_snag(#name))arguments; \
    }

int deflate(void *stream, int flush);

SNAG(accept4, (int fd, __SOCKADDR_ARG addr, socklen_t *addr_len, int flags),
     (fd, addr, addr_len, flags))
SNAG(connect, (int fd, __CONST_SOCKADDR_ARG addr, socklen_t len), (fd, addr, len))
SNAG(getaddrinfo,
     (const char *name, const char *service, const struct addrinfo *req, struct addrinfo **pai),
     (name, service, req, pai))
SNAG(deflate, (void *stream, int flush), (stream, flush))
