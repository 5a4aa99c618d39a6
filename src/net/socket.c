#include "linkd/net/socket.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

enum { RUNS_PER_SEND = 64, BLOCKS_PER_READ = SOCKET_RECEIVE_SIZE / BLOCK_LARGE };

#define MAX_UNSENT ((int)(128 * KIB))

int socket_open(const struct address *address)
{
    return socket(address->storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int socket_connect(const struct address *address)
{
    const int fd = socket_open(address);
    if (fd < 0 || connect(fd, (const struct sockaddr *)&address->storage, address->len) == 0 ||
        errno == EINPROGRESS)
        return fd;
    const int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

void socket_limit_unsent(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){MAX_UNSENT}, sizeof(int));
}

static ssize_t send_runs(int fd, struct iovec *runs, size_t count, int flags)
{
    if (count == 1)
        return send(fd, runs->iov_base, runs->iov_len, flags);
    return sendmsg(fd, &(struct msghdr){.msg_iov = runs, .msg_iovlen = count}, flags);
}

static bool send_chain(int fd, struct chain *bytes, size_t *sent, int flags)
{
    while (bytes->len > 0) {
        struct iovec runs[RUNS_PER_SEND];
        const ssize_t taken = send_runs(fd, runs, chain_gather(bytes, runs, RUNS_PER_SEND), flags);
        if (taken < 0)
            return errno == EAGAIN;
        chain_drop(bytes, (size_t)taken);
        *sent += (size_t)taken;
    }
    return true;
}

bool socket_send(int fd, struct chain *bytes, size_t *sent)
{
    return send_chain(fd, bytes, sent, MSG_NOSIGNAL);
}

bool socket_send_last(int fd, struct chain *bytes, size_t *sent)
{
    return send_chain(fd, bytes, sent, MSG_NOSIGNAL | MSG_MORE);
}

ssize_t socket_receive(int fd, struct chain *to, size_t most)
{
    struct block *blocks[BLOCKS_PER_READ];
    struct iovec runs[BLOCKS_PER_READ];
    size_t count = 0;
    for (; most > 0 && count < BLOCKS_PER_READ; most -= runs[count++].iov_len) {
        blocks[count] = block_take(to->store, MIN(most, BLOCK_LARGE));
        runs[count] = (struct iovec){blocks[count]->data, MIN(most, BLOCK_LARGE)};
    }
    const ssize_t got = recvmsg(fd, &(struct msghdr){.msg_iov = runs, .msg_iovlen = count}, 0);
    const int error = errno;

    size_t left = (size_t)MAX(got, 0);
    for (size_t i = 0; i < count; i++) {
        blocks[i]->end = MIN(left, runs[i].iov_len);
        left -= blocks[i]->end;
        if (blocks[i]->end > 0)
            chain_add_block(to, blocks[i]);
        else
            block_release(blocks[i]);
    }
    errno = error;
    return got;
}

bool socket_is_quiet(int fd)
{
    char byte;
    return recv(fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0 && errno == EAGAIN;
}
