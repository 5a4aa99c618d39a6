#include "curl_transfer.h"

#include <openssl/ssl.h>
#include <stdlib.h>

/* A loop's multi handle. */
struct driver {
    struct loop *loop;
    CURLM *multi; /* NULL until it could be made, as it takes descriptors */
    struct timer timer;
    struct list sockets;
    struct list touched; /* transfers that are owed a call of `progress` */
};

/* It may outlast its transfer, while libcurl closes it gracefully. */
struct watched_socket {
    struct watch watch;
    struct link link;
    struct driver *driver;
    struct transfer *transfer; /* whose `socket` this is, or NULL */
    short wanted;
};

static struct transfer *transfer_of(CURL *easy)
{
    char *transfer = NULL;
    curl_easy_getinfo(easy, CURLINFO_PRIVATE, &transfer);
    return (void *)transfer;
}

/* Running libcurl */

void transfer_touch(struct transfer *transfer)
{
    if (!link_is_listed(&transfer->in_touched))
        list_append(&transfer->driver->touched, &transfer->in_touched);
}

static void finish(struct transfer *transfer, CURLcode result)
{
    transfer->is_done = true;
    transfer->result = result;
    if (result == CURLE_OK)
        curl_easy_getinfo(transfer->easy, CURLINFO_ACTIVESOCKET, &transfer->idle_socket);
    transfer_touch(transfer);
}

static void drive(struct driver *driver, curl_socket_t fd, int events)
{
    int count;
    curl_multi_socket_action(driver->multi, fd, events, &count);
    for (const CURLMsg *message; (message = curl_multi_info_read(driver->multi, &count));)
        finish(transfer_of(message->easy_handle), message->data.result);

    while (!list_is_empty(&driver->touched)) {
        struct transfer *transfer =
            CONTAINER_OF(list_first(&driver->touched), struct transfer, in_touched);
        link_remove(&transfer->in_touched);
        transfer->progress(transfer);
    }
}

static void on_timer(struct timer *timer)
{
    drive(CONTAINER_OF(timer, struct driver, timer), CURL_SOCKET_TIMEOUT, 0);
}

static int on_timer_change(CURLM *multi, long milliseconds, void *argument)
{
    (void)multi;
    struct driver *driver = argument;
    timer_set(&driver->timer, milliseconds < 0 ? NEVER : clock_now() + milliseconds * MILLISECOND);
    return 0;
}

/* Sockets */

/* Some versions ask to read even for a transfer that is paused, and then don't. */
static void watch_socket(struct watched_socket *socket)
{
    const bool is_held = socket->transfer && socket->transfer->is_held;
    watch_set(&socket->watch, (short)(socket->wanted & (is_held ? EV_WRITE : EV_READ | EV_WRITE)));
}

static void on_socket(struct watch *watch, short events)
{
    const struct watched_socket *socket = CONTAINER_OF(watch, struct watched_socket, watch);
    if (socket->transfer)
        transfer_touch(socket->transfer);
    drive(socket->driver, watch->fd,
          (events & EV_READ ? CURL_CSELECT_IN : 0) | (events & EV_WRITE ? CURL_CSELECT_OUT : 0));
}

static void disown(struct watched_socket *socket)
{
    if (socket && socket->transfer) {
        socket->transfer->socket = NULL;
        socket->transfer = NULL;
    }
}

static void forget_socket(struct watched_socket *socket)
{
    disown(socket);
    watch_set(&socket->watch, 0);
    link_remove(&socket->link);
    free(socket);
}

static struct watched_socket *add_socket(struct driver *driver, curl_socket_t fd)
{
    struct watched_socket *socket = xcalloc(1, sizeof *socket);
    socket->driver = driver;
    watch_init(&socket->watch, driver->loop, fd, "running libcurl", on_socket);
    list_append(&driver->sockets, &socket->link);
    curl_multi_assign(driver->multi, fd, socket);
    return socket;
}

static int on_socket_change(CURL *easy, curl_socket_t fd, int what, void *driver, void *assigned)
{
    if (what == CURL_POLL_REMOVE) {
        if (assigned)
            forget_socket(assigned);
        return 0;
    }
    struct watched_socket *socket = assigned ? assigned : add_socket(driver, fd);
    struct transfer *transfer = transfer_of(easy); /* NULL for a handle of libcurl's own */
    disown(socket);
    if (transfer) {
        disown(transfer->socket);
        transfer->socket = socket;
        socket->transfer = transfer;
    }
    socket->wanted = (short)((what == CURL_POLL_IN || what == CURL_POLL_INOUT ? EV_READ : 0) |
                             (what == CURL_POLL_OUT || what == CURL_POLL_INOUT ? EV_WRITE : 0));
    watch_socket(socket);
    return 0;
}

/* The driver's life */

static void *driver_create(struct loop *loop)
{
    struct driver *driver = xcalloc(1, sizeof *driver);
    driver->loop = loop;
    list_init(&driver->sockets);
    list_init(&driver->touched);
    timer_init(&driver->timer, loop, "libcurl's timer", on_timer);
    return driver;
}

static void driver_destroy(void *state)
{
    struct driver *driver = state;
    curl_multi_cleanup(driver->multi);
    LIST_FOR_EACH (link, &driver->sockets)
        forget_socket(CONTAINER_OF(link, struct watched_socket, link));
    timer_cancel(&driver->timer);
    free(driver);
}

static bool open_multi(struct driver *driver)
{
    driver->multi = curl_multi_init();
    if (!driver->multi)
        return false;
    curl_multi_setopt(driver->multi, CURLMOPT_SOCKETFUNCTION, on_socket_change);
    curl_multi_setopt(driver->multi, CURLMOPT_SOCKETDATA, driver);
    curl_multi_setopt(driver->multi, CURLMOPT_TIMERFUNCTION, on_timer_change);
    curl_multi_setopt(driver->multi, CURLMOPT_TIMERDATA, driver);
    return true;
}

/* The response */

static size_t queue_input(struct transfer *transfer, struct slice bytes)
{
    struct curl_tlssessioninfo *tls = NULL;
    curl_easy_getinfo(transfer->easy, CURLINFO_TLS_SSL_PTR, &tls);
    transfer->tls_has_more = tls && tls->backend == CURLSSLBACKEND_OPENSSL && tls->internals &&
                             SSL_has_pending(tls->internals);
    chain_append(&transfer->input, bytes);
    transfer_touch(transfer);
    return bytes.len;
}

/* A line that follows the body is a trailer, which the body's chunks hold already. */
static size_t on_head_line(char *line, size_t size, size_t count, void *argument)
{
    struct transfer *transfer = argument;
    const struct slice bytes = {line, size * count};
    return transfer->has_body ? bytes.len : queue_input(transfer, bytes);
}

static size_t on_body(char *bytes, size_t size, size_t count, void *argument)
{
    struct transfer *transfer = argument;
    transfer->has_body = true;
    return queue_input(transfer, (struct slice){bytes, size * count});
}

enum response_event transfer_parse(struct transfer *transfer, struct chain *body)
{
    enum response_event event;
    do {
        const struct slice run = transfer->input.len ? chain_peek(&transfer->input) : SLICE("");
        struct slice rest = run, piece;
        event = response_parser_feed(&transfer->parser, &rest, &piece);
        if (event == RESPONSE_BODY)
            chain_append(body, piece);
        chain_drop(&transfer->input, run.len - rest.len);
    } while (event == RESPONSE_BODY || (event == RESPONSE_MORE && transfer->input.len > 0));

    if (event == RESPONSE_MORE && transfer->has_head && transfer->parser.body_end == UNTIL_CLOSE &&
        transfer->is_done && transfer->result == CURLE_OK)
        event = RESPONSE_END;
    transfer->has_head |= event == RESPONSE_HEAD;
    transfer->is_whole = event == RESPONSE_END;
    return event;
}

int transfer_connect_error(const struct transfer *transfer)
{
    long error = 0;
    if (transfer->result == CURLE_COULDNT_CONNECT)
        curl_easy_getinfo(transfer->easy, CURLINFO_OS_ERRNO, &error);
    return (int)error;
}

const char *transfer_error_text(const struct transfer *transfer)
{
    if (transfer->result == CURLE_OK || transfer->result == CURLE_GOT_NOTHING)
        return "it closed the connection";
    if (transfer_connect_error(transfer))
        return strerror(transfer_connect_error(transfer));
    return transfer->error[0] ? transfer->error : curl_easy_strerror(transfer->result);
}

/* A transfer's life */

void transfer_add_line(struct curl_slist **lines, const char *line)
{
    *lines = curl_slist_append(*lines, line);
    ASSERT(*lines);
}

/* To libcurl, `Name:` means "leave out your own", and `Name;` is an empty field. */
void transfer_add_field(struct curl_slist **fields, struct slice name, struct slice value,
                        struct arena *scratch)
{
    const struct slice joint = value.len ? SLICE(": ") : SLICE(";");
    transfer_add_line(fields, ARENA_JOIN(scratch, name, joint, value).at);
}

static void set_options(struct transfer *transfer)
{
    CURL *easy = transfer->easy;
    curl_easy_setopt(easy, CURLOPT_PRIVATE, transfer);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, transfer->error);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_HTTP_TRANSFER_DECODING, 0L);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(easy, CURLOPT_EXPECT_100_TIMEOUT_MS, 0L);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_head_line);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
}

bool transfer_start(struct transfer *transfer, struct loop *loop)
{
    static struct loop_local drivers = {.create = driver_create, .destroy = driver_destroy};
    struct driver *driver = loop_local(loop, &drivers);
    if (!driver->multi && !open_multi(driver))
        return false;
    transfer->driver = driver;
    transfer->input.store = transfer->parser.arena->store;
    transfer->idle_socket = CURL_SOCKET_BAD;
    set_options(transfer);
    const CURLMcode refused = curl_multi_add_handle(driver->multi, transfer->easy);
    ASSERT(!refused);
    return true;
}

void transfer_stop(struct transfer *transfer)
{
    if (!transfer->driver)
        return;
    curl_multi_remove_handle(transfer->driver->multi, transfer->easy);
    disown(transfer->socket);
    link_remove(&transfer->in_touched);
    chain_clear(&transfer->input);
    transfer->driver = NULL;
}

/* Pausing from outside its callbacks leaves libcurl with nothing to buffer. */
void transfer_hold(struct transfer *transfer, bool holds)
{
    transfer->is_held = holds;
    const CURLcode failed =
        curl_easy_pause(transfer->easy, holds ? CURLPAUSE_RECV : CURLPAUSE_CONT);
    if (failed)
        finish(transfer, failed);
    if (transfer->socket)
        watch_socket(transfer->socket);
    if (link_is_listed(&transfer->in_touched))
        timer_set(&transfer->driver->timer, 0);
}

int transfer_socket(const struct transfer *transfer)
{
    return transfer->socket ? transfer->socket->watch.fd : -1;
}
