/* Runs a thread's transfers on one multi handle, from its loop's sockets and timers. */
#include "driver.h"

#include <errno.h>
#include <stdlib.h>

struct driver {
    struct loop *loop;
    CURLM *multi; /* made for the first transfer, as it takes descriptors */
    struct timer timer;
    nanos due;           /* when libcurl wants to run */
    struct list touched; /* connections that are owed a call of `progress` */
    bool is_driving, has_new_work;
};

static struct outbound *outbound_of(CURL *easy)
{
    char *connection = NULL;
    curl_easy_getinfo(easy, CURLINFO_PRIVATE, &connection);
    return (struct outbound *)connection;
}

void driver_touch(struct outbound *connection)
{
    if (connection->ops->progress && !link_is_listed(&connection->touched))
        list_append(&connection->driver->touched, &connection->touched);
}

void driver_forget_socket(struct outbound *connection)
{
    watch_set(&connection->watch, 0);
    connection->watch.fd = -1;
    connection->tls = NULL;
    connection->wanted = 0;
}

void driver_detach(struct outbound *connection)
{
    /* libcurl 7 closes a socket that is still connecting without calling on_close_socket(). */
    if (!connection->is_established)
        driver_forget_socket(connection);
    if (connection->state == OUTBOUND_BUSY)
        curl_multi_remove_handle(connection->driver->multi, connection->easy);
    connection->state = OUTBOUND_RESTING;
    link_remove(&connection->touched);
}

static void finish(struct outbound *connection, CURLcode code)
{
    driver_detach(connection);
    connection->ops->done(connection->owner, code);
}

static void tell_owners(struct driver *driver)
{
    int left;
    for (const CURLMsg *message; (message = curl_multi_info_read(driver->multi, &left));)
        finish(outbound_of(message->easy_handle), message->data.result);

    while (!driver->has_new_work && !list_is_empty(&driver->touched)) {
        struct outbound *connection =
            CONTAINER_OF(list_first(&driver->touched), struct outbound, touched);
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
    (void)driver, (void)assigned;
    struct outbound *connection = outbound_of(easy);
    if (!connection || connection->watch.fd != fd)
        return 0;
    const bool reads = what == CURL_POLL_IN || what == CURL_POLL_INOUT;
    const bool writes = what == CURL_POLL_OUT || what == CURL_POLL_INOUT;
    connection->wanted = (short)((reads ? EV_READ : 0) | (writes ? EV_WRITE : 0));
    const short kept = connection->is_established ? connection->watch.events & EV_READ : 0;
    watch_set(&connection->watch, connection->wanted | kept);
    driver_touch(connection);
    return 0;
}

static void on_ready(struct watch *watch, short events)
{
    struct outbound *connection = CONTAINER_OF(watch, struct outbound, watch);
    if (connection->state == OUTBOUND_RESTING) {
        finish(connection, CURLE_GOT_NOTHING);
        return;
    }
    if (connection->state == OUTBOUND_CLOSING) {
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
    driver_touch(connection);
    drive(connection->driver, watch->fd, reads | writes);
}

static void on_time_up(struct timer *timer)
{
    finish(CONTAINER_OF(timer, struct outbound, timer), CURLE_OPERATION_TIMEDOUT);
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

void driver_adopt(struct driver *driver, struct outbound *connection)
{
    connection->driver = driver;
    watch_init(&connection->watch, driver->loop, -1, "an upstream's socket", on_ready);
    timer_init(&connection->timer, driver->loop, "an upstream connection's timer", on_time_up);
}

void outbound_start(struct outbound *connection, const struct outbound_ops *ops, void *owner)
{
    connection->ops = ops;
    connection->owner = owner;
    if (!connection->driver->multi && !open_multi(connection->driver)) {
        connection->socket_error = EMFILE;
        finish(connection, CURLE_COULDNT_CONNECT);
        return;
    }
    connection->state = OUTBOUND_BUSY;
    connection->has_sent = false;
    if (connection->is_established)
        timer_set(&connection->timer, NEVER);
    const CURLMcode refused = curl_multi_add_handle(connection->driver->multi, connection->easy);
    ASSERT(!refused);
    driver_touch(connection); /* it may get far without ever waiting on its socket */
    drive(connection->driver, CURL_SOCKET_TIMEOUT, 0);
}

void outbound_resume(struct outbound *connection)
{
    const CURLcode failed = curl_easy_pause(connection->easy, CURLPAUSE_CONT);
    if (failed) {
        finish(connection, failed);
        return;
    }
    driver_touch(connection);
    drive(connection->driver, CURL_SOCKET_TIMEOUT, 0);
}
