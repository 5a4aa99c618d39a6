#include "connection.h"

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

struct driver {
    struct loop *loop;
    CURLM *multi; /* made for the first transfer, as it takes descriptors */
    struct timer timer;
    nanos due;           /* when libcurl wants to run */
    struct list touched; /* connections that are owed a call of `progress` */
    bool is_driving, has_new_work;
};

/* Driving libcurl */

static struct connection *connection_of(CURL *easy)
{
    char *connection = NULL;
    curl_easy_getinfo(easy, CURLINFO_PRIVATE, &connection);
    return (struct connection *)connection;
}

static void touch(struct connection *connection)
{
    if (connection->ops->progress && !link_is_listed(&connection->touched))
        list_append(&connection->driver->touched, &connection->touched);
}

static void forget_socket(struct connection *connection)
{
    watch_set(&connection->watch, 0);
    connection->watch.fd = -1;
    connection->wanted = 0;
}

static void detach(struct connection *connection)
{
    /* libcurl 7 closes a socket that is still connecting without calling on_close_socket(). */
    if (!connection->is_established)
        forget_socket(connection);
    if (connection->state == CONNECTION_BUSY)
        curl_multi_remove_handle(connection->driver->multi, connection->easy);
    connection->state = CONNECTION_RESTING;
    link_remove(&connection->touched);
}

static void finish(struct connection *connection, CURLcode code)
{
    detach(connection);
    connection->ops->done(connection->owner, code);
}

static void tell_owners(struct driver *driver)
{
    int left;
    for (const CURLMsg *message; (message = curl_multi_info_read(driver->multi, &left));)
        finish(connection_of(message->easy_handle), message->data.result);

    while (!driver->has_new_work && !list_is_empty(&driver->touched)) {
        struct connection *connection =
            CONTAINER_OF(list_first(&driver->touched), struct connection, touched);
        link_remove(&connection->touched);
        connection->ops->progress(connection->owner);
    }
}

/* New work starts here and now, where libcurl would have it wait for a timer. */
static void drive(struct driver *driver, curl_socket_t fd, int events)
{
    if (driver->is_driving) {
        driver->has_new_work = true;
        return;
    }
    driver->is_driving = true;
    do {
        driver->has_new_work = false;
        int running;
        curl_multi_socket_action(driver->multi, fd, events, &running);
        tell_owners(driver);
        fd = CURL_SOCKET_TIMEOUT;
        events = 0;
    } while (driver->has_new_work);
    driver->is_driving = false;
    timer_set(&driver->timer, driver->due);
}

static int on_curl_timer_change(CURLM *multi, long milliseconds, void *argument)
{
    (void)multi;
    struct driver *driver = argument;
    if (milliseconds < 0)
        driver->due = NEVER;
    else
        driver->due = milliseconds == 0 ? 0 : clock_now() + milliseconds * MILLISECOND;
    return 0;
}

static void on_curl_timer(struct timer *timer)
{
    struct driver *driver = CONTAINER_OF(timer, struct driver, timer);
    driver->due = NEVER;
    drive(driver, CURL_SOCKET_TIMEOUT, 0);
}

/* A socket stays watched for input when libcurl loses interest, which it does after each request.
 * on_ready() catches up in the rare case that this matters. */
static int on_interest_change(CURL *easy, curl_socket_t fd, int what, void *driver, void *assigned)
{
    (void)driver;
    (void)assigned;
    struct connection *connection = connection_of(easy);
    if (!connection || connection->watch.fd != fd)
        return 0;
    const bool reads = what == CURL_POLL_IN || what == CURL_POLL_INOUT;
    const bool writes = what == CURL_POLL_OUT || what == CURL_POLL_INOUT;
    connection->wanted = (short)((reads ? EV_READ : 0) | (writes ? EV_WRITE : 0));
    const short kept = connection->is_established ? connection->watch.events & EV_READ : 0;
    watch_set(&connection->watch, connection->wanted | kept);
    touch(connection);
    return 0;
}

static void on_ready(struct watch *watch, short events)
{
    struct connection *connection = CONTAINER_OF(watch, struct connection, watch);
    if (connection->state == CONNECTION_RESTING) {
        finish(connection, CURLE_GOT_NOTHING);
        return;
    }
    if (connection->state == CONNECTION_CLOSING) {
        watch_set(watch, 0);
        drive(connection->driver, watch->fd, CURL_CSELECT_IN);
        return;
    }

    if (events & ~connection->wanted)
        watch_set(watch, connection->wanted);
    if (!(events & connection->wanted))
        return;
    /* Always read first: a write to a server that has answered and left loses the answer. */
    const int reads = connection->wanted & EV_READ ? CURL_CSELECT_IN : 0;
    const int writes = connection->wanted & events & EV_WRITE ? CURL_CSELECT_OUT : 0;
    touch(connection);
    drive(connection->driver, watch->fd, reads | writes);
}

static void on_time_up(struct timer *timer)
{
    finish(CONTAINER_OF(timer, struct connection, timer), CURLE_OPERATION_TIMEDOUT);
}

struct driver *driver_create(struct loop *loop)
{
    struct driver *driver = xmalloc(sizeof *driver);
    *driver = (struct driver){.loop = loop, .due = NEVER};
    list_init(&driver->touched);
    timer_init(&driver->timer, loop, "libcurl's timer", on_curl_timer);
    return driver;
}

static bool open_multi(struct driver *driver)
{
    driver->multi = curl_multi_init();
    if (!driver->multi)
        return false;
    curl_multi_setopt(driver->multi, CURLMOPT_SOCKETFUNCTION, on_interest_change);
    curl_multi_setopt(driver->multi, CURLMOPT_TIMERFUNCTION, on_curl_timer_change);
    curl_multi_setopt(driver->multi, CURLMOPT_TIMERDATA, driver);
    curl_multi_setopt(driver->multi, CURLMOPT_PIPELINING, CURLPIPE_NOTHING);
    return true;
}

void driver_destroy(struct driver *driver)
{
    curl_multi_cleanup(driver->multi);
    timer_cancel(&driver->timer);
    free(driver);
}

/* An easy handle's callbacks */

static curl_socket_t on_open_socket(void *argument, curlsocktype purpose, struct curl_sockaddr *to)
{
    (void)purpose;
    struct connection *connection = argument;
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
    struct connection *connection = argument;
    forget_socket(connection);
    if (connection->state == CONNECTION_CLOSING)
        free(connection);
    return close(fd);
}

static int on_connected(void *argument, char *ip, char *local_ip, int port, int local_port)
{
    (void)ip;
    (void)local_ip;
    (void)port;
    (void)local_port;
    struct connection *connection = argument;
    timer_set(&connection->timer, NEVER);
    connection->is_established = true;
    if (!connection->ops->sending(connection->owner))
        return CURL_PREREQFUNC_ABORT;
    connection->has_sent = true;
    return CURL_PREREQFUNC_OK;
}

static size_t on_head_line(char *line, size_t size, size_t count, void *argument)
{
    struct connection *connection = argument;
    const struct slice text = {line, size * count};
    touch(connection); /* libcurl also reads when one of its timers fires */
    return connection->ops->head_line(connection->owner, text) ? text.len : 0;
}

static size_t on_write(char *bytes, size_t size, size_t count, void *argument)
{
    const struct connection *connection = argument;
    return connection->ops->write(connection->owner, (struct slice){bytes, size * count});
}

static size_t on_read(char *to, size_t size, size_t count, void *argument)
{
    struct connection *connection = argument;
    touch(connection);
    return connection->ops->read(connection->owner, to, size * count);
}

/* A connection's life */

static void set_callbacks(struct connection *connection)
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

static void set_destination(struct connection *connection, const struct destination *destination)
{
    CURL *easy = connection->easy;
    curl_url_set(connection->url, CURLUPART_URL, destination->url, 0);
    curl_easy_setopt(easy, CURLOPT_CURLU, connection->url);
    curl_easy_setopt(easy, CURLOPT_PROXY, ""); /* whatever the environment says */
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

struct connection *connection_create(struct driver *driver, const struct destination *destination,
                                     nanos connect_by)
{
    struct connection *connection = xcalloc(1, sizeof *connection);
    connection->driver = driver;
    connection->easy = curl_easy_init();
    connection->cache = curl_share_init();
    connection->url = curl_url();
    ASSERT(connection->easy && connection->cache && connection->url);
    watch_init(&connection->watch, driver->loop, -1, "an upstream's socket", on_ready);
    timer_init(&connection->timer, driver->loop, "an upstream connection's timer", on_time_up);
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

void connection_start(struct connection *connection, const struct connection_ops *ops, void *owner)
{
    connection->ops = ops;
    connection->owner = owner;
    if (!connection->driver->multi && !open_multi(connection->driver)) {
        connection->socket_error = EMFILE;
        finish(connection, CURLE_COULDNT_CONNECT);
        return;
    }
    connection->state = CONNECTION_BUSY;
    connection->has_sent = false;
    if (connection->is_established)
        timer_set(&connection->timer, NEVER);
    const CURLMcode refused = curl_multi_add_handle(connection->driver->multi, connection->easy);
    ASSERT(!refused);
    touch(connection); /* it may get far without ever waiting on its socket */
    drive(connection->driver, CURL_SOCKET_TIMEOUT, 0);
}

void connection_resume(struct connection *connection)
{
    const CURLcode failed = curl_easy_pause(connection->easy, CURLPAUSE_CONT);
    if (failed) {
        finish(connection, failed);
        return;
    }
    touch(connection);
    drive(connection->driver, CURL_SOCKET_TIMEOUT, 0);
}

void connection_end_output(struct connection *connection)
{
    shutdown(connection->watch.fd, SHUT_WR);
}

void connection_rest(struct connection *connection, nanos until, const struct connection_ops *ops,
                     void *owner)
{
    ASSERT(connection->state == CONNECTION_RESTING && connection_is_open(connection));
    connection->ops = ops;
    connection->owner = owner;
    watch_set(&connection->watch, EV_READ);
    timer_set(&connection->timer, until);
}

void connection_close(struct connection *connection)
{
    detach(connection);
    curl_easy_cleanup(connection->easy);
    curl_share_cleanup(connection->cache);
    curl_url_cleanup(connection->url);
    curl_slist_free_all(connection->connect_to);
    timer_cancel(&connection->timer);
    link_remove(&connection->touched);
    if (!connection_is_open(connection)) {
        free(connection);
        return;
    }
    /* libcurl 8 still has the socket, and waits for the server's TLS farewell. End that wait. */
    connection->state = CONNECTION_CLOSING;
    shutdown(connection->watch.fd, SHUT_RDWR);
    watch_set(&connection->watch, EV_READ);
}

bool connection_is_open(const struct connection *connection)
{
    return connection->watch.fd >= 0;
}

static bool got_close_notify(const struct connection *connection)
{
    struct curl_tlssessioninfo *tls = NULL;
    curl_easy_getinfo(connection->easy, CURLINFO_TLS_SSL_PTR, &tls);
    return tls && tls->backend == CURLSSLBACKEND_OPENSSL && tls->internals &&
           (SSL_get_shutdown(tls->internals) & SSL_RECEIVED_SHUTDOWN);
}

bool connection_is_quiet(const struct connection *connection)
{
    char byte;
    return !got_close_notify(connection) &&
           recv(connection->watch.fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0 && errno == EAGAIN;
}

enum reason connection_reason(const struct connection *connection, CURLcode code)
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

const char *connection_explain(const struct connection *connection, CURLcode code)
{
    if (connection_reason(connection, code) == REASON_CONNECT_TIMEOUT)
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
