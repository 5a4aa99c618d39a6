/* The service answers requests for books. Each takes `delay`, `slots` of them are served at
 * once, and the rest wait in line. Like most real services, it doesn't notice a client leaving. */
#pragma once

#include "catalogue.h"

#include "linkd/base/clock.h"
#include "linkd/base/list.h"

#include <event2/http.h>

struct service {
    struct event_base *base;
    const struct catalogue *catalogue;
    nanos delay;
    uint64_t slots;

    struct list serving, waiting;
    uint64_t serving_count, waiting_count;
};

/* The first four members are the caller's to set. */
void service_open(struct service *service, struct evhttp *http);

/* Lets go of the requests that are left. Call it before freeing the evhttp. */
void service_close(struct service *service);
