/* A filter is one piece of a route's policy, in one file. Every hook is optional.
 *
 * A request passes its route's filters in the order of the table in pipeline.c, until one answers.
 * The response, whoever made it, passes them in the opposite order: first its head, and then its
 * body, through those that asked for it. A response from the cache does so anew each time.
 *
 * `applies`, `compile` and `start` run on the control thread. The other hooks name theirs. */
#pragma once

#include "linkd/filters/context.h"
#include "linkd/filters/pipeline.h"

enum filter_result {
    FILTER_PASS,
    FILTER_STOP, /* it has answered, or has paused and will call pipeline_resume() */
};

struct filter_state {
    void *route;   /* what `compile` made, which every loop shares */
    void *request; /* `request_size` bytes, zeroed at first, that last as long as the exchange */
};

/* A response's head on its way out. */
struct outgoing {
    struct response *response;
    enum response_origin origin;
    struct arena *arena;          /* for whatever is added to it */
    struct slice server;          /* the one that sent it, if it is the upstream's */
    struct stickiness stickiness; /* as the balancer left it, if it was fetched for this request */
    bool wants_body;              /* a filter sets this to have its `on_body` called */
};

/* Which filters want a response's body: one bit for each of a pipeline's head filters. */
typedef uint32_t filter_set;

/* A response on its way through the body filters. None of it has been sent. */
struct held_response {
    struct response head;
    struct chain body;          /* all of it, unless there is a stream */
    struct body_stream *stream; /* a filter may put one of its own in front */
    struct cache_body *stored;  /* the same bytes, if the cache has exactly those; else NULL */
    bool is_urgent;             /* no filter may pause */
    filter_set wanting;         /* those yet to see it */
};

struct filter {
    /* Whether a route has this filter. Without it all do, and so do requests that have no route. */
    bool (*applies)(const struct generation *generation, const struct route_settings *route);

    /* Makes its state for one route, or gives NULL and an error. `linkd -t` calls it too, so it may
     * read files but starts nothing. Routes whose states are the same share a pipeline. */
    void *(*compile)(struct generation *generation, const struct route_settings *route,
                     struct error *error);

    /* On the control thread, before any loop sees the generation, and once for each pipeline that
     * has this state. Here a filter takes hold of what outlives a reload, by generation_hold(). */
    void (*start)(struct generation *generation, void *state);

    /* On the exchange's loop. */
    enum filter_result (*on_request)(struct exchange *exchange, struct filter_state state);

    /* Whether or not `on_request` was reached. An upstream's head comes here on its fetch's thread,
     * perhaps while the loop sends a 504 through the same hook. So it writes nothing but `head`.
     * A stream outlives its generation, so text from the settings is copied to `head->arena`. */
    void (*on_head)(const struct exchange *exchange, struct filter_state state,
                    struct outgoing *head);

    /* On the exchange's loop. It may change the head and the body. */
    enum filter_result (*on_body)(struct exchange *exchange, struct filter_state state,
                                  struct held_response *response);

    /* If the exchange fails while the request is at this filter: whether it has answered instead.
     */
    bool (*on_failure)(struct exchange *exchange, struct filter_state state, enum reason reason);

    size_t request_size;
    bool is_guard; /* until a request has passed it, the route's `fallback` is not for it */

    /* A guard that takes a request from a route that has this filter has it too. The filter then
     * applies the settings of both: see context_ruling_route(). */
    bool adds_up;
};

/* A body that is known to be no longer than this comes to `on_body` whole. */
#define HELD_BODY_LIMIT (1 * MIB)

extern const struct filter api_keys_filter, compression_filter, entity_tags_filter,
    forward_auth_filter, forwarding_filter, spool_body_filter, identity_filter, location_filter,
    proxy_filter, redirect_filter, request_body_filter, request_edits_filter, respond_filter,
    response_edits_filter, split_filter, stamp_filter, sticky_filter;
extern const struct filter allow_deny_filter, basic_auth_filter, cors_filter, jwt_filter,
    rate_limit_filter, tenant_rate_limit_filter;
extern const struct filter client_certificate_filter, grpc_filter;

extern const struct filter cache_filter, invalidation_filter;

/* The `applies` of a filter that every route with an upstream has. */
bool route_has_upstream(const struct generation *generation, const struct route_settings *route);

/* What `filter` compiled for the pipeline's route, or NULL. */
void *pipeline_state(const struct pipeline *pipeline, const struct filter *filter);

/* Goes on from the filter that paused. It may be called before that filter's hook returns. */
void pipeline_resume(struct exchange *exchange);

/* On the thread that has the head. Returns the filters that want its body. */
filter_set pipeline_filter_head(const struct exchange *exchange, struct outgoing head);

/* The rest are for the exchange's loop. This takes the bytes, and ends by sending the response. */
void pipeline_filter_body(struct exchange *exchange, struct held_response *response);

/* The same for an upstream's response that streams, which the exchange then sends. */
void pipeline_filter_stream(struct exchange *exchange, struct client_response *response);

/* Whether the filter that has the request has answered in place of this failure. */
bool pipeline_filter_failure(struct exchange *exchange, enum reason reason);
