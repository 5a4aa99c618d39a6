/* Sockets that never block, and moving chains through them. */
#pragma once

#include "linkd/base/address.h"
#include "linkd/base/chain.h"

#include <sys/types.h>

/* A stream socket of the address's family, or -1 with errno set. */
int socket_open(const struct address *address);

/* One that has begun to connect, or -1 with errno set. */
int socket_connect(const struct address *address);

/* For TCP. The kernel would otherwise take megabytes that it has yet to send, which hides a peer's
 * progress and makes streams that share the socket wait behind each other. */
void socket_limit_unsent(int fd);

/* Sends and drops as much of `bytes` as the socket takes, and adds that to `*sent`. False, with
 * errno set, if the socket has failed. */
bool socket_send(int fd, struct chain *bytes, size_t *sent);

/* The same, just before a close or shutdown, whose FIN then shares the last packet. */
bool socket_send_last(int fd, struct chain *bytes, size_t *sent);

#define SOCKET_RECEIVE_SIZE (8 * BLOCK_LARGE) /* the most that one read takes */

/* One read of up to `most` bytes straight into large blocks. Returns what recv() does. */
ssize_t socket_receive(int fd, struct chain *to, size_t most);

/* Whether there is nothing to read, not even its end. The kernel may know before the loop does. */
bool socket_is_quiet(int fd);
