/* An upstream and its endpoints, for the files of this module.
 *
 * The control thread makes, changes and retires them, under the upstream's `lock`. Each loop works
 * from a copy of its own (local.h), and takes that lock only while some endpoint is in trouble. A
 * copy or a connection holds its endpoints, and an endpoint holds its upstream. */
#pragma once

#include "balancer.h"
#include "discovery.h"
#include "retry_budget.h"
#include "trust.h"

#include "linkd/metrics/stats.h"
#include "linkd/upstream/upstream.h"

#include <pthread.h>

struct upstream_plan {
    const struct config *config;
    const struct upstream_settings *settings;
    struct trust *trust; /* NULL if no server is https */
};

/* What requests need of an upstream's settings. */
struct upstream_policy {
    enum client_kind client;
    nanos connect_timeout; /* 0 for `auto` */
    nanos max_idle_time, max_lifetime, tcp_keepalive;
    unsigned max_idle_connections, retries;
    enum upstream_protocol protocol;
};

/* One address of one server. */
struct endpoint {
    struct member member;
    atomic_uint references;
    _Atomic nanos strays_until;  /* it has sent more than a response, and may again until then */
    _Atomic nanos suspect_until; /* connections from before this may be about to be closed */

    /* Fixed. */
    struct upstream *upstream;
    struct slice listed_as; /* its entry in `servers` */
    struct slice server;    /* the same, or the URL that a source found for it */
    struct slice authority; /* the server's own Host */
    uint64_t hash;          /* as in its roster entry */
    struct address address; /* its proxy's, if it has one */
    const char *proxy;      /* a URL, with any credentials; or NULL */
    struct trust *trust;    /* NULL for cleartext */
    const char *tls_name;   /* the name or address that its certificate must have */

    /* For the control thread. */
    struct link link; /* among its server's */
    struct finding finding;
    struct health_check *check;

    struct link in_departed; /* under the upstream's lock */
    char texts[];
};

struct upstream {
    atomic_uint references;
    atomic_uint version; /* raised, under the lock, whenever the loops' copies are out of date */
    char *name;
    struct link in_all;
    _Atomic uint64_t opened, open, failed; /* connections */
    _Atomic uint64_t discovery_failures;

    pthread_mutex_t lock; /* guards this group */
    struct roster roster;
    struct list departed; /* endpoints that have left the roster, and are still held */
    struct retry_budget retry_budget;
    struct upstream_policy policy;
    struct list locals;
    uint64_t requests, reused; /* by loops whose copies are gone */
    uint64_t retries, retries_denied, discovery_changes;
    bool awaits_addresses;  /* some source is yet to be heard from */
    bool has_both_families; /* of IP addresses, for some server */
    bool is_retired;
    char *trouble; /* of one of its sources, or NULL */

    /* For the control thread. */
    struct loop *control;
    struct list servers;
    struct list leaving; /* endpoints that the next roster will lack */
    struct timer publish_timer;
    unsigned changes_to_publish;
    struct arena check_arena;
    struct health_check_settings checks; /* whose `path` is NULL if there are none */
};

/* upstream.c. Any thread. */
void upstream_release(struct upstream *upstream);

/* Under its lock. Counts a retry, if its budget allows one. */
bool upstream_take_retry(struct upstream *upstream, nanos now);

/* servers.c, for the control thread. */
void servers_init(struct upstream *upstream);
void servers_configure(struct upstream *upstream, const struct upstream_plan *plan);
void servers_clear(struct upstream *upstream);

/* Has the loops shown what has changed, once the control thread has heard from every source that
 * is ready. */
void servers_publish_soon(struct upstream *upstream);

/* endpoint.c */

struct endpoint_params {
    const char *listed_as;
    const struct server_settings *server;
    const struct address *address;
    struct finding finding;
    struct trust *trust;
    const char *tls_name, *proxy; /* may be NULL */
};

/* For the control thread. It holds `trust`, and copies the other parameters. */
struct endpoint *endpoint_create(struct upstream *upstream, const struct endpoint_params *params);

/* Once it has left the roster. Stops its health checks, and drops the reference that
 * endpoint_create() gave. */
void endpoint_retire(struct endpoint *endpoint);

/* Any thread, but not under the upstream's lock. */
void endpoint_retain(struct endpoint *endpoint);
void endpoint_release(struct endpoint *endpoint);
void endpoint_announce(const struct endpoint *endpoint, enum health_change change, const char *why);

static inline struct endpoint *endpoint_of(const struct member *member)
{
    return CONTAINER_OF(member, struct endpoint, member);
}

/* health_check.c, for the control thread. The first starts them afresh, or stops them, as the
 * endpoint's upstream now says. */
void health_checks_restart(struct endpoint *endpoint);
void health_checks_stop(struct endpoint *endpoint);
