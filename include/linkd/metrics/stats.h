/* The figures that each module reports of itself, as plain values. */
#pragma once

#include "linkd/base/address.h"
#include "linkd/metrics/histogram.h"

/* Why an adaptive pool holds requests back. */
enum limit_cause {
    LIMIT_NONE,
    LIMIT_TRIAL,    /* the upstream seems full */
    LIMIT_FULL,     /* a cut has shown that it is */
    LIMIT_SILENCE,  /* clients leave before it answers */
    LIMIT_PUSHBACK, /* it answers 503 when sent more */
    LIMIT_CROWDING, /* slow requests take the workers that quick ones need */
};

enum { CAUSE_NAME_SIZE = 48, MOST_CAUSES = 3 };

/* A tenant or a class of request, and its share of what is arriving. */
struct cause {
    char name[CAUSE_NAME_SIZE];
    double share;
};

struct admission_stats {
    enum limit_cause cause;
    double limit;                     /* infinite if there is none */
    double arrival_rate, answer_rate; /* in a second */
    double baseline, patience;        /* in seconds; 0 if not known */
    struct cause tenants[MOST_CAUSES], paths[MOST_CAUSES];
    size_t tenant_count, path_count;
};

/* Always, submitted = completed + rejected + queue + active. */
struct pool_stats {
    uint64_t submitted, completed, rejected, expired;
    uint64_t shed; /* those of `rejected` that the adaptive limit turned away */
    uint64_t queue, active, streams, threads;
    uint64_t limit; /* the slots that may be used now */
    uint64_t max_limit, max_queue;
    uint64_t shedding;                  /* 0 or 1 */
    uint64_t leaked;                    /* slots that were held far past their deadline */
    const char *limit_reason;           /* why `limit` is what it is; a static string */
    uint64_t arrival_rate, answer_rate; /* in a second, of the requests that `limit` is for */
    char explanation[640];              /* what it is doing and why, for whoever is on call */
    struct histogram queue_wait;
};

/* One address of one of an upstream's servers. */
struct endpoint_stats {
    const char *server; /* its URL, as configured */
    struct address_text address;
    const char *state;        /* a static string */
    uint64_t healthy, backup; /* 0 or 1 */
    uint64_t in_flight, requests, failures, ejections;
};

struct upstream_stats {
    uint64_t connections_opened, connections_reused, connections_open, connections_failed;
    uint64_t retries, retries_denied;
    uint64_t discovery_changes, discovery_failures;
    uint64_t discovery_is_failing; /* 0 or 1 */
    const char *discovery_error;   /* NULL unless it is */
    uint64_t healthy_endpoints;
    struct endpoint_stats *endpoints;
    size_t endpoint_count;
};

struct client_stats {
    uint64_t accepted, open, idle;
    uint64_t evicted; /* idle connections that were closed to make room */
    uint64_t tls_handshakes, tls_failures, proxy_failures;
};

/* What the cache did for a request. */
enum cache_result {
    CACHE_UNUSED, /* the route has none, or the request never reached it */
    CACHE_HIT,
    CACHE_STALE,
    CACHE_COLLAPSED, /* it was answered from another request's fetch */
    CACHE_REVALIDATED,
    CACHE_MISS,
    CACHE_BYPASS, /* it is of a kind that the cache does not answer */
    CACHE_RESULTS,
};

struct cache_stats {
    uint64_t responses, waiting, used_bytes, max_bytes;
    uint64_t evictions, purged;
};
