/* One HTTP request for linkd's own purposes, run by the control thread's loop without blocking it.
 * It has a connection of its own, follows no redirect, and is never sent twice. */
#pragma once

#include "linkd/config/settings.h"
#include "linkd/http/headers.h"
#include "linkd/loop/loop.h"

struct download;

struct download_result {
    const char *error; /* NULL if a whole response came, whatever its status */
    unsigned status;
    struct headers headers;
    struct slice body; /* with a NUL after it; without what `data` has been given */
};

struct download_request {
    const char *url;
    const char *method; /* NULL for GET */
    struct name_values headers;
    struct slice body;   /* none if its `at` is NULL; give its Content-Type among the headers */
    const char *ca_file; /* read at each start; NULL for the system's authorities */
    nanos timeout;       /* for all of it; with `data`, for the head and then for each piece */
    size_t max_body;     /* of the result */

    /* May be NULL. It is given the body of a 2xx as that arrives, in pieces of any size, and may
     * cancel the download. `head` has the status and the headers. */
    void (*data)(const struct download_result *head, struct slice piece, void *context);

    /* Never inside download_start(). The download and its result are freed when it returns. */
    void (*done)(const struct download_result *result, void *context);
    void *context;
};

/* The request is copied. */
struct download *download_start(struct loop *control, const struct download_request *request);

/* Frees a download that is not yet done, without calling `done` and without waiting. */
void download_cancel(struct download *download);
