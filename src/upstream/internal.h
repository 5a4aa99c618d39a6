/* An upstream and its endpoints, for the files of this module.
 *
 * The control thread makes, changes and retires them. Workers pick endpoints and judge them, under
 * the upstream's `lock`. A request or a connection holds its endpoint, and an endpoint holds its
 * upstream, so both last for as long as any worker still has a use for them. */
#pragma once

#include "balancer.h"
#include "outbound.h"

#include "linkd/upstream/upstream.h"

struct upstream_plan {
    const struct upstream_settings *settings;
    struct trust *trust; /* NULL if no server is https, or none is to be verified */
};

/* One address of one server. */
struct endpoint {
    struct member member; /* under the upstream's lock */
    atomic_uint references;

    /* Fixed. */
    struct arena arena;
    struct upstream *upstream;
    struct slice server;    /* its URL, as configured */
    struct slice authority; /* the server's own Host */
    struct destination destination;

    /* For the control thread. */
    struct link link; /* among its server's */
    struct timer check_timer;
    struct fetch *check;
};

struct upstream {
    atomic_uint references;
    char *name;
    _Atomic uint64_t opened, reused, open, failed; /* connections */

    pthread_mutex_t lock; /* guards this group */
    struct balancer balancer;
    uint64_t retries, retries_denied;
    bool awaits_addresses; /* some name's first lookup is under way */

    /* For the control thread. */
    struct loop *control;
    struct list servers;
    nanos resolve_interval;
    char *check_path; /* NULL if there are no health checks */
    nanos check_interval, check_timeout;
};

/* upstream.c. Any thread. */
void upstream_release(struct upstream *upstream);

/* servers.c: keeps the endpoints in step with the settings and with DNS. For the control thread. */
void servers_configure(struct upstream *upstream, const struct upstream_plan *plan);
void servers_clear(struct upstream *upstream);

/* endpoint.c */

/* For the control thread. `trust` is held, and the rest is copied. */
struct endpoint *endpoint_create(struct upstream *upstream, const struct server_settings *server,
                                 const struct address *address, struct trust *trust);

/* Starts its health checks afresh, or stops them, as its upstream now says. */
void endpoint_restart_checks(struct endpoint *endpoint);

/* Stops its health checks, and drops the reference that endpoint_create() gave. */
void endpoint_retire(struct endpoint *endpoint);

/* Any thread. */
void endpoint_retain(struct endpoint *endpoint);
void endpoint_release(struct endpoint *endpoint);
void endpoint_announce(const struct endpoint *endpoint, enum health_change change, const char *why);

static inline struct endpoint *endpoint_of(const struct member *member)
{
    return CONTAINER_OF(member, struct endpoint, member);
}

/* fetch.c: a GET of which only the status matters. The request's `url` is a path at `destination`,
 * whose own URL outlives the fetch. */
struct fetch_request;
struct fetch *fetch_status(struct loop *control, const struct fetch_request *request,
                           const struct destination *destination);
