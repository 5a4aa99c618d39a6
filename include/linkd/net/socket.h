/* Moving chains through sockets that never block. */
#pragma once

#include "linkd/base/chain.h"

#include <sys/types.h>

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
