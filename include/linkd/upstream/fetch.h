/* One small GET for linkd's own purposes, run by the control thread's loop without blocking it. */
#pragma once

#include "linkd/config/settings.h"
#include "linkd/loop/loop.h"

struct fetch;

struct fetch_result {
    const char *error; /* NULL if a whole response came, whatever its status */
    unsigned status;
    struct slice body;
};

struct fetch_request {
    const char *url;
    struct name_values headers;
    nanos timeout;
    size_t max_body;

    /* Never inside fetch_start(). The fetch and its result are freed when it returns. */
    void (*done)(const struct fetch_result *result, void *context);
    void *context;
};

/* The request is copied. */
struct fetch *fetch_start(struct loop *control, const struct fetch_request *request);

/* Frees a fetch that is not yet done, without calling `done` and without waiting. */
void fetch_cancel(struct fetch *fetch);
