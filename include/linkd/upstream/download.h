/* One small GET for linkd's own purposes, run by the control thread's loop without blocking it. */
#pragma once

#include "linkd/config/settings.h"
#include "linkd/loop/loop.h"

struct download;

struct download_result {
    const char *error; /* NULL if a whole response came, whatever its status */
    unsigned status;
    struct slice body;
};

struct download_request {
    const char *url;
    struct name_values headers;
    nanos timeout;
    size_t max_body;

    /* Never inside download_start(). The download and its result are freed when it returns. */
    void (*done)(const struct download_result *result, void *context);
    void *context;
};

/* The request is copied. */
struct download *download_start(struct loop *control, const struct download_request *request);

/* Frees a download that is not yet done, without calling `done` and without waiting. */
void download_cancel(struct download *download);
