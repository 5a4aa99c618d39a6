/* Opens listening sockets. */
#include "linkd/net/socket.h"
#include "linkd/server/server.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define BACKLOG 65535 /* the kernel lowers it to net.core.somaxconn */

static const char *socket_file(const struct address *address)
{
    const struct sockaddr_un *local = (const struct sockaddr_un *)&address->storage;
    return local->sun_family == AF_UNIX ? local->sun_path : NULL;
}

/* A process that was killed leaves its socket's file behind, with nobody listening. */
static void remove_if_stale(const struct address *address)
{
    struct stat file;
    if (lstat(socket_file(address), &file) != 0 || !S_ISSOCK(file.st_mode))
        return;
    const int probe = socket_open(address);
    if (probe < 0)
        return;
    if (connect(probe, (const struct sockaddr *)&address->storage, address->len) != 0 &&
        errno == ECONNREFUSED)
        unlink(socket_file(address));
    close(probe);
}

static bool enable(int fd, int level, int option)
{
    const int on = 1;
    return setsockopt(fd, level, option, &on, sizeof on) == 0;
}

static bool bind_and_listen(int fd, const struct address *address, bool shares_port)
{
    const char *file = socket_file(address);
    if (file)
        remove_if_stale(address);
    else if (!enable(fd, SOL_SOCKET, SO_REUSEADDR) || !enable(fd, IPPROTO_TCP, TCP_NODELAY))
        return false;
    if (shares_port && !enable(fd, SOL_SOCKET, SO_REUSEPORT))
        return false;

    /* So that [::]:80 and 0.0.0.0:80 can stand side by side, whatever the system's default. */
    if (address->storage.ss_family == AF_INET6 && !enable(fd, IPPROTO_IPV6, IPV6_V6ONLY))
        return false;
    if (bind(fd, (const struct sockaddr *)&address->storage, address->len) != 0)
        return false;

    /* As with a port, anyone who can reach it may connect: its folder decides who can. */
    if (file && chmod(file, 0666) != 0)
        return false;
    return listen(fd, BACKLOG) == 0;
}

int listener_open(const struct address *address, bool shares_port, struct error *error)
{
    const int fd = socket_open(address);
    if (fd >= 0 && bind_and_listen(fd, address, shares_port))
        return fd;

    const int cause = errno;
    struct address_text text;
    const struct slice where = address_format(address, &text);
    const bool is_privileged =
        cause == EACCES && !socket_file(address) && address_port(address) < IPPORT_RESERVED;
    errno = cause;
    error_set(error, "cannot listen on %.*s: %m%s", SLICE_ARG(where),
              is_privileged ? "; a port below 1024 needs root, or CAP_NET_BIND_SERVICE" : "");
    if (fd >= 0)
        close(fd);
    return -1;
}

void listener_close(int fd, const struct address *address)
{
    if (socket_file(address))
        unlink(socket_file(address));
    close(fd);
}
