/* Setting up a connection's easy handle, and reading what became of it. */
#include "driver.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#define A_YEAR_IN_SECONDS (366L * 24 * 60 * 60)
#define CURL_8_TOO_LARGE 100 /* CURLE_TOO_LARGE, which libcurl 7 lacks */

/* Megabytes in the kernel's send buffer would hide that a server is still reading an upload. */
#define MAX_UNSENT (128 * 1024)

/* An easy handle's callbacks */

static curl_socket_t on_open_socket(void *argument, curlsocktype purpose, struct curl_sockaddr *to)
{
    (void)purpose;
    struct outbound *connection = argument;
    if (connection->had_socket)
        return CURL_SOCKET_BAD;
    connection->had_socket = true;
    connection->watch.fd = socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
    if (connection->watch.fd < 0)
        connection->socket_error = errno;
    else if (to->family != AF_UNIX)
        setsockopt(connection->watch.fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){MAX_UNSENT},
                   sizeof(int));
    return connection->watch.fd;
}

static int on_close_socket(void *argument, curl_socket_t fd)
{
    struct outbound *connection = argument;
    driver_forget_socket(connection);
    if (connection->state == OUTBOUND_CLOSING)
        free(connection);
    return close(fd);
}

/* libcurl tells this only during a transfer. */
static SSL *tls_of(CURL *easy)
{
    struct curl_tlssessioninfo *tls = NULL;
    curl_easy_getinfo(easy, CURLINFO_TLS_SSL_PTR, &tls);
    return tls && tls->backend == CURLSSLBACKEND_OPENSSL ? tls->internals : NULL;
}

static int on_connected(void *argument, char *ip, char *local_ip, int port, int local_port)
{
    (void)ip, (void)local_ip, (void)port, (void)local_port;
    struct outbound *connection = argument;
    timer_set(&connection->timer, NEVER);
    if (!connection->is_established)
        connection->tls = tls_of(connection->easy);
    connection->is_established = true;
    if (!connection->ops->sending(connection->owner))
        return CURL_PREREQFUNC_ABORT;
    connection->has_sent = true;
    return CURL_PREREQFUNC_OK;
}

static size_t on_head_line(char *line, size_t size, size_t count, void *argument)
{
    struct outbound *connection = argument;
    const struct slice text = {line, size * count};
    driver_touch(connection); /* libcurl also reads when one of its timers fires */
    return connection->ops->head_line(connection->owner, text) ? text.len : 0;
}

static size_t on_write(char *bytes, size_t size, size_t count, void *argument)
{
    const struct outbound *connection = argument;
    return connection->ops->write(connection->owner, (struct slice){bytes, size * count});
}

static size_t on_read(char *to, size_t size, size_t count, void *argument)
{
    struct outbound *connection = argument;
    driver_touch(connection);
    return connection->ops->read(connection->owner, to, size * count);
}

/* A connection's life */

static void set_callbacks(struct outbound *connection)
{
    CURL *easy = connection->easy;
    curl_easy_setopt(easy, CURLOPT_PRIVATE, connection);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, connection->error);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, on_open_socket);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, connection);
    curl_easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, on_close_socket);
    curl_easy_setopt(easy, CURLOPT_CLOSESOCKETDATA, connection);
    curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, on_connected);
    curl_easy_setopt(easy, CURLOPT_PREREQDATA, connection);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_head_line);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, connection);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_write);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, connection);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, on_read);
    curl_easy_setopt(easy, CURLOPT_READDATA, connection);
}

static bool names_an_ip(CURLU *url)
{
    char *host = NULL;
    struct ip ip;
    curl_url_get(url, CURLUPART_HOST, &host, 0);
    const bool is_ip = host && (host[0] == '[' || ip_parse(slice_of(host), &ip));
    curl_free(host);
    return is_ip;
}

static void set_destination(struct outbound *connection, const struct destination *destination)
{
    CURL *easy = connection->easy;
    curl_url_set(connection->url, CURLUPART_URL, destination->url, 0);
    curl_easy_setopt(easy, CURLOPT_CURLU, connection->url);
    /* Or libcurl would consult the environment, for each request. */
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_NOPROXY, "");
    trust_apply(destination->trust, easy);

    const struct sockaddr_storage *storage = &destination->address.storage;
    if (storage->ss_family == AF_UNIX) {
        const char *path = ((const struct sockaddr_un *)storage)->sun_path;
        curl_easy_setopt(easy, CURLOPT_UNIX_SOCKET_PATH, path);
    } else if (!names_an_ip(connection->url)) {
        struct address_text address;
        char rule[sizeof "::" + sizeof address.text];
        snprintf(rule, sizeof rule, "::%s", address_format(&destination->address, &address).at);
        connection->connect_to = curl_slist_append(NULL, rule);
        ASSERT(connection->connect_to);
        curl_easy_setopt(easy, CURLOPT_CONNECT_TO, connection->connect_to);
    }
}

struct outbound *outbound_create(struct driver *driver, const struct destination *destination,
                                 nanos connect_by)
{
    struct outbound *connection = xcalloc(1, sizeof *connection);
    connection->easy = curl_easy_init();
    connection->cache = curl_share_init();
    connection->url = curl_url();
    ASSERT(connection->easy && connection->cache && connection->url);
    driver_adopt(driver, connection);
    timer_set(&connection->timer, connect_by);

    CURL *easy = connection->easy;
    curl_share_setopt(connection->cache, CURLSHOPT_SHARE, CURL_LOCK_DATA_CONNECT);
    curl_easy_setopt(easy, CURLOPT_SHARE, connection->cache);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_MAXAGE_CONN, A_YEAR_IN_SECONDS);
    /* A paused HTTP/2 stream would buffer many megabytes. */
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    set_callbacks(connection);
    set_destination(connection, destination);
    return connection;
}

void outbound_end_output(struct outbound *connection)
{
    shutdown(connection->watch.fd, SHUT_WR);
}

void outbound_rest(struct outbound *connection, nanos until, const struct outbound_ops *ops,
                   void *owner)
{
    ASSERT(connection->state == OUTBOUND_RESTING && outbound_is_open(connection));
    connection->ops = ops;
    connection->owner = owner;
    watch_set(&connection->watch, EV_READ);
    timer_set(&connection->timer, until);
}

void outbound_close(struct outbound *connection)
{
    driver_detach(connection);
    curl_easy_cleanup(connection->easy);
    curl_share_cleanup(connection->cache);
    curl_url_cleanup(connection->url);
    curl_slist_free_all(connection->connect_to);
    timer_cancel(&connection->timer);
    link_remove(&connection->touched);
    if (!outbound_is_open(connection)) {
        free(connection);
        return;
    }
    /* libcurl 8 still has the socket, and waits for the server's TLS farewell. End that wait. */
    connection->state = OUTBOUND_CLOSING;
    shutdown(connection->watch.fd, SHUT_RDWR);
    watch_set(&connection->watch, EV_READ);
}

bool outbound_is_open(const struct outbound *connection)
{
    return connection->watch.fd >= 0;
}

bool outbound_is_quiet(const struct outbound *connection)
{
    if (connection->tls && (SSL_get_shutdown(connection->tls) & SSL_RECEIVED_SHUTDOWN))
        return false;
    char byte;
    return recv(connection->watch.fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0 && errno == EAGAIN;
}

bool outbound_is_clean(const struct outbound *connection)
{
    return !(connection->tls && SSL_has_pending(connection->tls)) && outbound_is_quiet(connection);
}

enum reason outbound_reason(const struct outbound *connection, CURLcode code)
{
    switch ((int)code) {
    case CURLE_OPERATION_TIMEDOUT:
        return connection->is_established ? REASON_UPSTREAM_CLOSED : REASON_CONNECT_TIMEOUT;
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_PEER_FAILED_VERIFICATION:
        return REASON_UPSTREAM_TLS;
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_WEIRD_SERVER_REPLY:
    case CURLE_BAD_CONTENT_ENCODING:
    case CURLE_OUT_OF_MEMORY: /* libcurl 7's word for a line that is too long */
    case CURL_8_TOO_LARGE:
        return REASON_UPSTREAM_INVALID;
    default:
        return connection->is_established ? REASON_UPSTREAM_CLOSED : REASON_UPSTREAM_REFUSED;
    }
}

const char *outbound_explain(const struct outbound *connection, CURLcode code)
{
    if (outbound_reason(connection, code) == REASON_CONNECT_TIMEOUT)
        return "it did not accept a connection in time";
    if (code == CURLE_OK || code == CURLE_GOT_NOTHING ||
        (code == CURLE_COULDNT_CONNECT && connection->is_established))
        return "it closed the connection";
    long error = connection->socket_error;
    if (code == CURLE_COULDNT_CONNECT && !error)
        curl_easy_getinfo(connection->easy, CURLINFO_OS_ERRNO, &error);
    if (error)
        return strerror((int)error);
    return connection->error[0] ? connection->error : curl_easy_strerror(code);
}
