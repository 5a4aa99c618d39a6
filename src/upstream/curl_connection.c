#include "curl_connection.h"

#include "linkd/net/socket.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/un.h>

#define A_YEAR_IN_SECONDS (366L * 24 * 60 * 60)

static struct libcurl_connection *connection_of(struct pooled_connection *pooled)
{
    return CONTAINER_OF(pooled, struct libcurl_connection, pooled);
}

/* Its socket */

static curl_socket_t on_open_socket(void *argument, curlsocktype purpose, struct curl_sockaddr *to)
{
    (void)purpose;
    struct libcurl_connection *connection = argument;
    if (connection->had_socket)
        return CURL_SOCKET_BAD;
    connection->had_socket = true;
    const int fd = socket(to->family, to->socktype | SOCK_NONBLOCK | SOCK_CLOEXEC, to->protocol);
    connection->socket_error = fd < 0 ? errno : 0;
    if (fd >= 0 && to->family != AF_UNIX)
        socket_limit_unsent(fd);
    return fd;
}

static void set_socket_options(struct libcurl_connection *connection, nanos keepalive)
{
    CURL *easy = connection->easy;
    curl_easy_setopt(easy, CURLOPT_SHARE, connection->cache);
    curl_easy_setopt(easy, CURLOPT_MAXAGE_CONN, A_YEAR_IN_SECONDS);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, on_open_socket);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, connection);
    if (keepalive == NEVER)
        return;
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, (long)(keepalive / SECOND));
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, (long)(keepalive / SECOND));
}

/* Where it leads. libcurl is given no name to look up, and nothing that a client has said. */

/* `host:port` is what follows the scheme. */
static struct slice after_scheme(struct slice url)
{
    return slice_from(url, slice_find(url, ':') + strlen("://"));
}

/* The proxy's URL with its address in place of its name. */
static const char *proxy_at(const char *proxy, struct slice address, struct arena *scratch)
{
    const struct slice url = slice_of(proxy);
    const char *host = slice_has(url, '@') ? strchr(proxy, '@') + 1 : after_scheme(url).at;
    return ARENA_JOIN(scratch, slice_upto(url, (size_t)(host - proxy)), address).at;
}

/* The URL has the name to ask for and to verify, and a rule says where that is to be found. */
static void set_tls_server(struct libcurl_connection *connection, struct slice server,
                           struct arena *scratch)
{
    const struct endpoint *endpoint = connection->pooled.endpoint;
    const char *name = host_with_brackets(endpoint->tls_name, scratch);
    if (!connection->connect_to)
        transfer_add_line(&connection->connect_to, ARENA_JOIN(scratch, SLICE("::"), server).at);
    curl_easy_setopt(connection->easy, CURLOPT_CONNECT_TO, connection->connect_to);
    curl_easy_setopt(connection->easy, CURLOPT_URL, arena_printf(scratch, "https://%s", name).at);
    trust_apply(endpoint->trust, connection->easy);
}

static void set_destination(struct libcurl_connection *connection, struct arena *scratch)
{
    CURL *easy = connection->easy;
    const struct endpoint *endpoint = connection->pooled.endpoint;
    const struct sockaddr_storage *storage = &endpoint->address.storage;
    struct address_text text;
    const struct slice address = address_format(&endpoint->address, &text);
    const struct slice server = endpoint->proxy ? after_scheme(endpoint->server) : address;

    /* Unset, these two would come from the environment. */
    curl_easy_setopt(easy, CURLOPT_NOPROXY, "");
    curl_easy_setopt(easy, CURLOPT_PROXY,
                     endpoint->proxy ? proxy_at(endpoint->proxy, address, scratch) : "");
    if (storage->ss_family == AF_UNIX) {
        curl_easy_setopt(easy, CURLOPT_URL, "http://localhost");
        curl_easy_setopt(easy, CURLOPT_UNIX_SOCKET_PATH,
                         ((const struct sockaddr_un *)storage)->sun_path);
    } else if (endpoint->trust) {
        set_tls_server(connection, server, scratch);
    } else {
        curl_easy_setopt(easy, CURLOPT_URL, ARENA_JOIN(scratch, SLICE("http://"), server).at);
    }
}

/* Its life */

static bool is_clean(struct pooled_connection *pooled)
{
    return socket_is_quiet(connection_of(pooled)->idle.fd);
}

static void close_connection(struct pooled_connection *pooled)
{
    struct libcurl_connection *connection = connection_of(pooled);
    watch_set(&connection->idle, 0);
    curl_easy_cleanup(connection->easy);
    curl_share_cleanup(connection->cache);
    curl_slist_free_all(connection->connect_to);
    free(connection);
}

static const struct pooled_ops pooled_ops = {.is_clean = is_clean, .close = close_connection};

static void on_idle_input(struct watch *watch, short events)
{
    (void)events;
    struct libcurl_connection *connection = CONTAINER_OF(watch, struct libcurl_connection, idle);
    pooled_note_closing(&connection->pooled);
    pooled_close(&connection->pooled);
}

static struct libcurl_connection *create_connection(struct attempt *attempt)
{
    struct libcurl_connection *connection = xcalloc(1, sizeof *connection);
    pooled_init(&connection->pooled, &pooled_ops, attempt);
    connection->easy = curl_easy_init();
    connection->cache = curl_share_init();
    ASSERT(connection->easy && connection->cache);
    curl_share_setopt(connection->cache, CURLSHOPT_SHARE, CURL_LOCK_DATA_CONNECT);
    attempt->ops->connecting(attempt);
    return connection;
}

struct libcurl_connection *libcurl_connect(struct attempt *attempt)
{
    struct pooled_connection *idle =
        attempt->affinity ? NULL : connection_pool_take(attempt, &pooled_ops);
    struct libcurl_connection *connection = idle ? connection_of(idle) : create_connection(attempt);
    if (idle)
        pooled_begin_use(idle, attempt);
    watch_set(&connection->idle, 0);
    set_socket_options(connection, attempt->policy->tcp_keepalive);
    set_destination(connection, attempt->arena);
    return connection;
}

/* libcurl takes a Unix socket's full backlog for a connection under way, and so forgets why. */
int libcurl_connect_error(const struct libcurl_connection *connection,
                          const struct transfer *transfer)
{
    const int error =
        connection->socket_error ? connection->socket_error : transfer_connect_error(transfer);
    const bool is_unix = connection->pooled.endpoint->address.storage.ss_family == AF_UNIX;
    return !error && is_unix && transfer->result == CURLE_COULDNT_CONNECT ? EAGAIN : error;
}

/* One that has carried a login is nobody else's, and cannot follow its client to another loop. */
void libcurl_release_connection(struct libcurl_connection *connection,
                                const struct attempt *attempt, curl_socket_t idle_socket)
{
    if (idle_socket == CURL_SOCKET_BAD || attempt->affinity) {
        pooled_close(&connection->pooled);
        return;
    }
    curl_easy_reset(connection->easy);
    watch_init(&connection->idle, attempt->loop, idle_socket, "an idle connection", on_idle_input);
    watch_set(&connection->idle, EV_READ);
    connection_pool_put(attempt, &connection->pooled);
}
