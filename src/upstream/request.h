/* Puts a call's request on an easy handle. */
#pragma once

#include "stock.h"
#include "upload.h"

/* The one header that is written only as the request goes out. */
struct timeout_line {
    struct curl_slist *entry; /* which starts with it */
    char *end;
};

void timeout_line_set(const struct timeout_line *line, nanos time_left);

/* Replaces all that the channel's last request had set. libcurl goes on reading `timeout` and what
 * this puts in `arena` until the transfer ends. */
void request_apply(struct channel *channel, const struct call_request *request,
                   const struct upload *upload, struct timeout_line *timeout, struct arena *arena);
