/* All of linkd's figures at one moment, as plain values, and the three ways of showing them.
 *
 * A zeroed snapshot is empty. What it points to is static, outlives it, or is in its arena. */
#pragma once

#include "linkd/base/chain.h"
#include "linkd/config/settings.h"
#include "linkd/http/reason.h"
#include "linkd/metrics/stats.h"

struct pool_times {
    struct histogram queue_wait, upstream_time, total_time;
};

struct pool_figures {
    const char *name;
    bool serves_routes; /* so it counts in the totals */
    struct pool_stats stats;
    uint64_t failed, abandoned; /* among `completed`, as `expired` is */
    struct histogram upstream_time, total_time;
    struct pool_times last_second;
};

struct upstream_figures {
    const char *name;
    struct upstream_stats stats;
    uint64_t is_removed; /* 0 or 1 */
};

/* How many of a route's requests ended in one way. */
struct outcome {
    uint8_t status_class; /* 1 to 5 */
    enum reason reason;
    uint64_t count;
};

struct outcomes {
    struct outcome *items;
    size_t count;
};

struct grpc_figures {
    const char *status;
    uint64_t count;
};

struct route_figures {
    const char *name;
    uint64_t requests, fallbacks;
    double total_time; /* the sum of their nanoseconds */
    struct outcomes outcomes;
    ARRAY_OF(struct grpc_figures) grpc_calls; /* for each status that it has seen */
};

/* One event loop, or all the workers of one pool. */
struct loop_figures {
    const char *kind; /* "client", "control" or "pool" */
    const char *name; /* the loop's, or the pool's */
    nanos lag;        /* the longest turn of the last several seconds, or of one under way */
    uint64_t stalls;
};

struct certificate_figures {
    const char *listener; /* its address */
    const char *file;
    uint64_t expires_at; /* in seconds since the epoch */
};

/* One host of `tls: auto`. Times are in seconds since the epoch. */
struct acme_figures {
    const char *host;
    uint64_t expires_at; /* 0 while it has no certificate */
    uint64_t next_order_at;
    uint64_t issued, failures;
    uint64_t failing;       /* 0 or 1 */
    const char *last_error; /* NULL unless `failing` */
};

struct reload_figures {
    uint64_t generation; /* 1 at the start, and one more for each configuration applied since */
    uint64_t succeeded, failed;
    uint64_t last_failed;   /* 0 or 1 */
    const char *last_error; /* NULL unless `last_failed` */
};

struct upgrade_figures {
    uint64_t failed;
    const char *last_error; /* NULL unless the last one failed */
};

struct pools_from_figures {
    uint64_t polls, failures;
    uint64_t last_failed;   /* 0 or 1 */
    const char *last_error; /* NULL unless `last_failed` */
};

struct dependency_figures {
    const char *name; /* of the key that sets it up */
    uint64_t failing, failures;
};

struct process_figures {
    double cpu_time;     /* in nanoseconds */
    uint64_t started_at; /* in seconds since the epoch */
    uint64_t resident_bytes, virtual_bytes;
    uint64_t open_fds, max_fds, threads;
};

struct cache_figures {
    struct cache_stats stats;
    uint64_t results[CACHE_RESULTS]; /* of the present routes' requests */
};

struct log_figures {
    uint64_t access_written, access_dropped, messages_dropped;
};

struct snapshot {
    struct arena arena;

    /* The daemon fills these in. */
    const char *version;
    nanos uptime;
    struct client_stats clients;
    struct block_stats memory;
    uint64_t spool_bytes;
    ARRAY_OF(struct loop_figures) loops;
    ARRAY_OF(struct certificate_figures) certificates; /* no two with the same listener and file */
    ARRAY_OF(struct acme_figures) acme;
    struct reload_figures reload;
    struct upgrade_figures upgrade;
    const struct pools_from_figures *pools_from; /* NULL unless it is configured */
    struct process_figures process;

    /* The gateway fills these in. */
    const char *phase;
    uint64_t max_connections;
    struct log_figures log;
    struct cache_figures *cache; /* NULL unless some route caches */
    ARRAY_OF(struct pool_figures) pools;
    ARRAY_OF(struct upstream_figures) upstreams;
    ARRAY_OF(struct route_figures) routes;            /* those that have seen a request */
    ARRAY_OF(struct dependency_figures) dependencies; /* those that are in use */
};

/* These append /stats, /stats?format=text and /metrics. */
void snapshot_write_json(const struct snapshot *snapshot, struct chain *out);
void snapshot_write_line(const struct snapshot *snapshot, struct chain *out);
void snapshot_write_prometheus(const struct snapshot *snapshot, struct chain *out);
