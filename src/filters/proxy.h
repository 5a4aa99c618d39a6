/* How a filter hands work to a pool. For the exchange's loop, after the forwarding filter. */
#pragma once

#include "linkd/filters/context.h"

/* Submits a stage that is no fetch, under the request's priority and tenant. `then` may run at
 * once. */
void proxy_submit_job(struct exchange *exchange, struct job_stage *stage,
                      const struct live_pool *pool, void (*then)(struct stage *));

/* A GET that a filter sends to a service of its own, under the request's deadline. */
struct subrequest {
    struct destination destination;
    struct slice target;
    struct slice host; /* in place of the client's, where the upstream is to be given that */
    struct headers headers;
    size_t max_body; /* of any response but a 2xx, whose body is dropped as it comes */

    /* Only with a whole response; the lack of one fails the exchange. The head lasts as long as the
     * exchange, and bytes that are left in `body` are dropped. */
    void (*done)(struct exchange *exchange, void *state, struct response *head, struct chain *body);
    void *state;
};

/* A request may make one, which the log shows as its authentication. */
void proxy_subrequest(struct exchange *exchange, const struct subrequest *subrequest);

/* The Host to send, or empty for the server's own. One that the route sets is taken out of the
 * upstream's headers. */
struct slice proxy_take_host(struct exchange *exchange);

/* The steps by which a request is forwarded, for the cache to take in its own way. */

/* Once for a request, after the filters that edit it. */
struct fetch_params proxy_params(struct exchange *exchange);

/* `filter_head` is proxy_filter_head(), or ends by calling it. */
struct subscription *proxy_subscribe(struct exchange *exchange, struct fetch_params *params,
                                     head_filter *filter_head);
head_filter proxy_filter_head;

/* `then` may run at once. It is proxy_fetch_is_back(), or ends by calling it. */
void proxy_submit(struct exchange *exchange, void (*then)(struct stage *));
void proxy_fetch_is_back(struct stage *stage);

/* A fetch of low priority that no client waits for, ready to be subscribed to and submitted. */
struct fetch *proxy_make_background(struct exchange *exchange, const struct fetch_params *params);
