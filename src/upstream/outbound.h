/* An outbound connection, and the driver that runs a thread's connections through libcurl.
 *
 * Left to itself, libcurl picks a connection by walking all that it has, does not watch the idle
 * ones, and silently repeats a request whose connection dies. So each connection here is an easy
 * handle with a connection cache of its own, and is allowed one socket in its life. Which one to
 * use, when to close it and whether to send a request again are then linkd's decisions.
 *
 * A driver and its connections belong to one loop's thread. */
#pragma once

#include "trust.h"

#include "linkd/base/address.h"
#include "linkd/http/reason.h"
#include "linkd/loop/loop.h"

struct driver;

/* Where a connection leads. What it points to must outlive the connection. */
struct destination {
    const char *url; /* its host is never looked up; for https it is the name to verify */
    struct address address;
    struct trust *trust; /* NULL to accept any certificate */
};

/* The owner of a connection hears of it through these. A resting one calls only `done`. */
struct outbound_ops {
    /* Inside libcurl, so they may only look at the connection. The first two return false to fail
     * the transfer. The others return what libcurl's write and read callbacks do. */
    bool (*sending)(void *owner);
    bool (*head_line)(void *owner, struct slice line);
    size_t (*write)(void *owner, struct slice bytes);
    size_t (*read)(void *owner, char *to, size_t most);

    /* libcurl has worked on the transfer, which goes on. May be NULL. */
    void (*progress)(void *owner);

    /* The transfer or the rest is over. The owner must now start, rest or close the connection. */
    void (*done)(void *owner, CURLcode code);
};

struct outbound {
    /* The owner may read these, and set a request's options on `easy` between transfers. */
    CURL *easy;
    short wanted;        /* what libcurl waits for: EV_READ, EV_WRITE, both or neither */
    bool is_established; /* it has been, TLS included */
    bool has_sent;       /* some of the latest request may have reached the server */
    int socket_error;    /* why there was no socket to connect with, as an errno */

    struct driver *driver;
    enum { OUTBOUND_RESTING, OUTBOUND_BUSY, OUTBOUND_CLOSING } state;
    const struct outbound_ops *ops;
    void *owner;
    CURLSH *cache;
    CURLU *url;
    struct curl_slist *connect_to;
    struct watch watch; /* whose descriptor is -1 while there is no socket */
    bool had_socket;
    struct ssl_st *tls; /* libcurl's, which lasts as long as the established socket */
    struct timer timer; /* for connecting, and then for resting */
    struct link touched;
    char error[CURL_ERROR_SIZE];
};

struct driver *driver_create(struct loop *loop);

/* Once its connections are closed, and never from one of their callbacks. */
void driver_destroy(struct driver *driver);

/* It connects in its first transfer, which fails if that takes beyond `connect_by`. */
struct outbound *outbound_create(struct driver *driver, const struct destination *destination,
                                 nanos connect_by);

/* Runs the request that is set on `easy`. Any of `ops` may be called before this returns. */
void outbound_start(struct outbound *connection, const struct outbound_ops *ops, void *owner);

/* Lets libcurl try again whatever `read` or `write` paused. It too may call any of `ops`. */
void outbound_resume(struct outbound *connection);

/* Tells the server that nothing more will come. */
void outbound_end_output(struct outbound *connection);

/* Keeps it open between transfers. The rest ends at `until`, or when the server ends it. */
void outbound_rest(struct outbound *connection, nanos until, const struct outbound_ops *ops,
                   void *owner);

/* Ends any transfer, and frees it. */
void outbound_close(struct outbound *connection);

bool outbound_is_open(const struct outbound *connection);

/* Whether there is nothing to read, not even its end. The kernel may know before the loop does. */
bool outbound_is_quiet(const struct outbound *connection);

/* Between transfers: whether it is quiet, and TLS holds nothing unread either. */
bool outbound_is_clean(const struct outbound *connection);

/* What a failed transfer's `code` means, for a client and in words for an operator. */
enum reason outbound_reason(const struct outbound *connection, CURLcode code);
const char *outbound_explain(const struct outbound *connection, CURLcode code);
