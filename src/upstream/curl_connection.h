/* A connection that libcurl makes to a server, or to its proxy.
 *
 * Left to itself, libcurl chooses among its connections, does not watch the idle ones, and silently
 * repeats a request whose connection dies. So each one here has a connection cache of its own, and
 * is allowed one socket in its life. Which to use, when to close it and whether to send a request
 * again are then linkd's decisions. */
#pragma once

#include "connection_pool.h"
#include "curl_transfer.h"

struct libcurl_connection {
    struct pooled_connection pooled;
    CURL *easy; /* for its user, with only the options that lead to the server */

    CURLSH *cache;
    struct curl_slist *connect_to;
    struct watch idle;
    bool had_socket;
    int socket_error; /* why there was none */
};

/* One from the pool, or else one that connects in its first transfer. */
struct libcurl_connection *libcurl_connect(struct attempt *attempt);

/* Why its first transfer could not connect, as an errno; or 0. */
int libcurl_connect_error(const struct libcurl_connection *connection,
                          const struct transfer *transfer);

/* After its transfer has stopped. It goes to the pool if `idle_socket` is one, or is closed. */
void libcurl_release_connection(struct libcurl_connection *connection,
                                const struct attempt *attempt, curl_socket_t idle_socket);

/* Whether its proxy reads each request and makes it anew, where any other only carries bytes. */
static inline bool has_forwarding_proxy(const struct endpoint *endpoint)
{
    return !endpoint->trust && slice_starts_with(slice_of(endpoint->proxy), SLICE("http:"));
}
