/* One request and its response through libcurl, on a loop.
 *
 * libcurl only carries bytes. Its callbacks queue the response as it came, chunks and all, and
 * linkd's own parser says what that means and whether it is whole. The owner hears of it once
 * libcurl has returned, and so is free to start, pause and stop any transfer. */
#pragma once

#include "linkd/base/chain.h"
#include "linkd/http1/response_parser.h"
#include "linkd/loop/loop.h"

#include <curl/curl.h>

struct transfer {
    /* Its owner sets these, and zeroes the rest. */
    CURL *easy;
    struct response_parser parser;
    void (*progress)(struct transfer *transfer); /* something may have moved, or it is done */

    /* For its owner to read. */
    struct chain input; /* what is yet to be parsed */
    bool has_head, is_whole;
    bool tls_has_more; /* it has taken bytes from the socket that libcurl has not read */
    bool is_done;      /* libcurl is, and these two hold: */
    CURLcode result;
    curl_socket_t idle_socket; /* if libcurl has kept the connection */

    struct driver *driver;
    struct watched_socket *socket;
    struct link in_touched;
    bool has_body, is_held;
    char error[CURL_ERROR_SIZE];
};

/* Adds a field in libcurl's notation. */
void transfer_add_field(struct curl_slist **fields, struct slice name, struct slice value,
                        struct arena *scratch);
void transfer_add_line(struct curl_slist **lines, const char *line);

/* Runs the request that is set on `easy`, from the loop's next turn on. False for want of
 * descriptors. */
bool transfer_start(struct transfer *transfer, struct loop *loop);

/* Ends it, done or not, and leaves `easy` to its owner. It need not have started. */
void transfer_stop(struct transfer *transfer);

/* From one of the owner's own libcurl callbacks: has `progress` called. */
void transfer_touch(struct transfer *transfer);

/* Stops or resumes reading, and has a paused read callback asked again. */
void transfer_hold(struct transfer *transfer, bool holds);

/* Parses `input` up to the next event, and adds any of the body to `body`. It never gives
 * RESPONSE_BODY, and it gives RESPONSE_END for a body that ends with its connection too. */
enum response_event transfer_parse(struct transfer *transfer, struct chain *body);

/* The socket that libcurl is waiting on, or -1. */
int transfer_socket(const struct transfer *transfer);

/* Once it is done with no whole response: the errno of a failure to connect, or 0; and the cause in
 * words, which last until the transfer is freed. */
int transfer_connect_error(const struct transfer *transfer);
const char *transfer_error_text(const struct transfer *transfer);
