/* Every figure that linkd reports, declared once. test_metrics_manual.c writes the reference in
 * docs/metrics.md from it. */
#include "catalogue.h"

/* clang-format off */
#define FIELD(kind, member, key, name, help) {FIELD_##kind, offsetof(ROW, member), key, name, help}
#define LABEL(member, name, help) FIELD(LABEL, member, name, name, help)

#define ROW struct snapshot
static const struct field daemon_fields[] = {
    FIELD(TEXT, version, "version", "linkd_build_info",
          "The version of linkd, as a label on the value 1."),
    FIELD(TEXT, phase, "phase", "linkd_phase_info",
          "One of serving, leaving (not ready, but still serving) and draining, as a label."),
    FIELD(DURATION, uptime, "uptime_ms", "linkd_uptime_seconds",
          "Time since linkd started."),
};

static const struct field client_fields[] = {
    FIELD(COUNTER, clients.accepted, "accepted", "linkd_client_connections_accepted_total",
          "Client connections accepted."),
    FIELD(GAUGE, clients.open, "open", "linkd_client_connections_open",
          "Client connections that are open."),
    FIELD(GAUGE, clients.idle, "idle", "linkd_client_connections_idle",
          "Open client connections with no request under way."),
    FIELD(GAUGE, max_connections, "max", "linkd_client_connections_max",
          "The most client connections that may be open."),
    FIELD(COUNTER, clients.evicted, "evicted", "linkd_client_connections_evicted_total",
          "Idle client connections closed to make room for new ones."),
    FIELD(COUNTER, clients.tls_handshakes, "tls_handshakes", "linkd_client_tls_handshakes_total",
          "TLS handshakes completed with clients."),
    FIELD(COUNTER, clients.tls_failures, "tls_failures", "linkd_client_tls_failures_total",
          "TLS handshakes with clients that failed."),
    FIELD(COUNTER, clients.proxy_failures, "proxy_protocol_failures",
          "linkd_client_proxy_protocol_failures_total",
          "Connections closed for lack of a valid PROXY header from a trusted proxy."),
};

static const struct field memory_fields[] = {
    FIELD(GAUGE, memory.used_bytes, "used_bytes", "linkd_memory_used_bytes",
          "Memory in the blocks that requests and buffers hold."),
    FIELD(GAUGE, memory.cached_bytes, "cached_bytes", "linkd_memory_cached_bytes",
          "Memory in blocks on the free lists."),
    FIELD(COUNTER, memory.reused, "reused", "linkd_memory_blocks_reused_total",
          "Blocks taken from a free list."),
    FIELD(COUNTER, memory.allocated, "allocated", "linkd_memory_blocks_allocated_total",
          "Blocks taken from malloc."),
    FIELD(GAUGE, spool_bytes, "spool_bytes", "linkd_spool_bytes",
          "Disk space in the files in which large bodies wait."),
};

static const struct field reload_fields[] = {
    FIELD(GAUGE, reload.generation, "generation", "linkd_config_generation",
          "1 at the start, and one more for each configuration applied since."),
    FIELD(COUNTER, reload.succeeded, "succeeded", "linkd_reloads_succeeded_total",
          "Reloads that were applied."),
    FIELD(COUNTER, reload.failed, "failed", "linkd_reloads_failed_total",
          "Reloads that were refused, and changed nothing."),
    FIELD(FLAG, reload.last_failed, "last_failed", "linkd_reload_last_failed",
          "Whether the last reload was refused."),
    FIELD(TEXT, reload.last_error, "last_error", NULL,
          "Why it was refused, or null."),
};

static const struct field upgrade_fields[] = {
    FIELD(COUNTER, upgrade.failed, "failed", "linkd_upgrades_failed_total",
          "Upgrades that failed, so that this process carried on."),
    FIELD(TEXT, upgrade.last_error, "last_error", NULL,
          "Why the last one failed, or null."),
};

static const struct field log_fields[] = {
    FIELD(COUNTER, log.access_written, "access_written", "linkd_access_log_written_total",
          "Access log lines written."),
    FIELD(COUNTER, log.access_dropped, "access_dropped", "linkd_access_log_dropped_total",
          "Access log lines lost, because the output was blocked or failed."),
    FIELD(COUNTER, log.messages_dropped, "messages_dropped", "linkd_messages_dropped_total",
          "Messages lost, because standard error was blocked or failed."),
};

static const struct field process_fields[] = {
    FIELD(TIME_SPENT, process.cpu_time, "cpu_ms", "process_cpu_seconds_total",
          "CPU time used, in user and system mode."),
    FIELD(GAUGE, process.started_at, "started_at", "process_start_time_seconds",
          "When the process started, in seconds since the epoch."),
    FIELD(GAUGE, process.resident_bytes, "resident_bytes", "process_resident_memory_bytes",
          "Resident memory."),
    FIELD(GAUGE, process.virtual_bytes, "virtual_bytes", "process_virtual_memory_bytes",
          "Virtual memory."),
    FIELD(GAUGE, process.open_fds, "open_fds", "process_open_fds",
          "File descriptors that are open."),
    FIELD(GAUGE, process.max_fds, "max_fds", "process_max_fds",
          "The most file descriptors that may be open."),
    FIELD(GAUGE, process.threads, "threads", "process_threads",
          "Threads of every kind."),
};
#undef ROW

#define ROW struct pool_figures
static const struct field pool_fields[] = {
    LABEL(name, "pool", "The pool's name."),
    FIELD(COUNTER, stats.submitted, "submitted", "linkd_pool_submitted_total",
          "Requests offered to the pool."),
    FIELD(COUNTER, stats.completed, "completed", "linkd_pool_completed_total",
          "Requests that left the pool without being rejected. Those that were not expired, "
          "failed or abandoned were served."),
    FIELD(COUNTER, stats.rejected, "rejected", "linkd_pool_rejected_total",
          "Requests that the pool refused or shed with a 503."),
    FIELD(COUNTER, stats.expired, "expired", "linkd_pool_expired_total",
          "Completed requests that got a 504."),
    FIELD(COUNTER, failed, "failed", "linkd_pool_failed_total",
          "Completed requests that met a broken upstream, or a 5xx of the upstream's own."),
    FIELD(COUNTER, abandoned, "abandoned", "linkd_pool_abandoned_total",
          "Completed requests whose client left before an answer began."),
    FIELD(COUNTER, stats.shed, "shed", "linkd_pool_shed_total",
          "Rejected requests that adaptive admission turned away."),
    FIELD(GAUGE, stats.queue, "queue", "linkd_pool_queued",
          "Requests waiting for a slot."),
    FIELD(GAUGE, stats.active, "active", "linkd_pool_active",
          "Requests that hold a slot."),
    FIELD(GAUGE, stats.streams, "streams", "linkd_pool_streams",
          "Open streams, which hold no slot."),
    FIELD(GAUGE, stats.threads, "threads", "linkd_pool_threads",
          "Worker threads."),
    FIELD(GAUGE, stats.limit, "limit", "linkd_pool_limit",
          "The slots that may be used now."),
    FIELD(TEXT, stats.limit_reason, "limit_reason", NULL,
          "Why the limit is what it is."),
    FIELD(WORDS, stats.explanation, "explanation", NULL,
          "What the pool is doing and why, with the busiest paths and tenants."),
    FIELD(GAUGE, stats.arrival_rate, "arrival_rate", "linkd_pool_arrival_rate",
          "Requests a second lately, of those that the limit is for."),
    FIELD(GAUGE, stats.answer_rate, "answer_rate", "linkd_pool_answer_rate",
          "Answers a second lately, to the same requests."),
    FIELD(GAUGE, stats.max_limit, "max_limit", "linkd_pool_max_limit",
          "The slots that the configuration allows; 1,000,000 if it sets no bound."),
    FIELD(GAUGE, stats.max_queue, "max_queue", "linkd_pool_max_queue",
          "The most requests that may wait; 1,000,000 if there is no bound."),
    FIELD(FLAG, stats.shedding, "shedding", "linkd_pool_shedding",
          "Whether adaptive admission is turning requests away."),
    FIELD(COUNTER, stats.leaked, "leaked", "linkd_pool_leaked_total",
          "Slots still held 5 s after a cancellation, or 30 s past a deadline. Each is logged."),
    FIELD(HISTOGRAM, stats.queue_wait, "queue_wait_ms", "linkd_pool_queue_wait_seconds",
          "How long requests waited for a slot."),
    FIELD(HISTOGRAM, upstream_time, "upstream_ms", "linkd_pool_upstream_duration_seconds",
          "How long the upstream took over the requests that had a slot."),
    FIELD(HISTOGRAM, total_time, "total_ms", "linkd_pool_request_duration_seconds",
          "How long requests took in all, rejected ones included."),
};
#undef ROW

#define ROW struct pool_times
static const struct field last_second_fields[] = {
    FIELD(HISTOGRAM, queue_wait, "queue_wait_ms", NULL,
          "The wait for a slot, in the last whole second."),
    FIELD(HISTOGRAM, upstream_time, "upstream_ms", NULL,
          "The upstream's time, in the last whole second."),
    FIELD(HISTOGRAM, total_time, "total_ms", NULL,
          "The time in all, in the last whole second."),
};
#undef ROW

#define ROW struct upstream_figures
static const struct field upstream_fields[] = {
    LABEL(name, "upstream", "The upstream's name."),
    FIELD(COUNTER, stats.connections_opened, "connections_opened",
          "linkd_upstream_connections_opened_total", "Connections made to the upstream."),
    FIELD(COUNTER, stats.connections_reused, "connections_reused",
          "linkd_upstream_connections_reused_total", "Requests sent on a warm connection."),
    FIELD(GAUGE, stats.connections_open, "connections_open",
          "linkd_upstream_connections_open", "Connections that are open, busy or idle."),
    FIELD(COUNTER, stats.connections_failed, "connections_failed",
          "linkd_upstream_connections_failed_total", "Attempts to connect that failed."),
    FIELD(COUNTER, stats.retries, "retries", "linkd_upstream_retries_total",
          "Requests tried again after a failure."),
    FIELD(COUNTER, stats.retries_denied, "retries_denied", "linkd_upstream_retries_denied_total",
          "Retries that the budget did not allow."),
    FIELD(GAUGE, stats.healthy_endpoints, "healthy_servers", "linkd_upstream_healthy_servers",
          "Server addresses that are healthy."),
    FIELD(FLAG, is_removed, "removed", "linkd_upstream_removed",
          "Whether it has left the file, and is shown only until its last request ends."),
    FIELD(COUNTER, stats.discovery_changes, "discovery_changes",
          "linkd_upstream_discovery_changes_total",
          "Changes to its servers that came from DNS, Kubernetes or Consul."),
    FIELD(COUNTER, stats.discovery_failures, "discovery_failures",
          "linkd_upstream_discovery_failures_total", "Times that one of those gave no good list."),
    FIELD(FLAG, stats.discovery_is_failing, "discovery_failing", "linkd_upstream_discovery_failing",
          "Whether one of those is failing now, so that its list may be out of date."),
    FIELD(TEXT, stats.discovery_error, "discovery_error", NULL,
          "Why it is failing, or null."),
};
#undef ROW

#define ROW struct endpoint_stats
static const struct field server_fields[] = {
    LABEL(server, "server", "The server, as the file gives it."),
    FIELD(ADDRESS_LABEL, address, "address", "address", "One of its addresses."),
    FIELD(TEXT, state, "state", NULL,
          "One of healthy, returning, ejected, unhealthy (by its checks), draining and removed."),
    FIELD(FLAG, backup, "backup", NULL,
          "Whether it is used only while the others are down."),
    FIELD(FLAG, healthy, "healthy", "linkd_server_healthy",
          "Whether this address of the server is given requests."),
    FIELD(GAUGE, in_flight, "in_flight", "linkd_server_in_flight",
          "Requests that it has now."),
    FIELD(COUNTER, requests, "requests", "linkd_server_requests_total",
          "Requests given to it."),
    FIELD(COUNTER, failures, "failures", "linkd_server_failures_total",
          "Requests that it failed."),
    FIELD(COUNTER, ejections, "ejections", "linkd_server_ejections_total",
          "Times that it was taken out of use."),
};
#undef ROW

#define ROW struct route_figures
static const struct field route_fields[] = {
    LABEL(name, "route", "The route's name, or (none) for requests that matched no route."),
    FIELD(COUNTER, requests, "requests", NULL,
          "Finished requests, apart from those for the operational endpoints."),
    FIELD(OUTCOMES, outcomes, "outcomes", "linkd_requests_total",
          "Finished requests, by the `class` of their status and by linkd's `reason`, which is "
          "empty for an upstream's own errors."),
    FIELD(COUNTER, fallbacks, "fallbacks", "linkd_route_fallbacks_total",
          "Requests answered with the route's fallback."),
    FIELD(TIME_SPENT, total_time, "total_ms", "linkd_route_request_seconds_total",
          "The time that the route's requests took, added up."),
};
#undef ROW

#define ROW struct grpc_figures
static const struct field grpc_fields[] = {
    LABEL(status, "grpc_status", "A status, such as NOT_FOUND."),
    FIELD(COUNTER, count, "count", "linkd_grpc_calls_total",
          "Finished gRPC calls, by the status that the upstream or linkd gave them."),
};
#undef ROW

#define ROW struct loop_figures
static const struct field loop_fields[] = {
    LABEL(kind, "kind", "One of client, control and pool, which is a pool's workers together."),
    LABEL(name, "name", "The loop's name."),
    FIELD(DURATION, lag, "lag_ms", "linkd_loop_lag_seconds",
          "The longest that it went without looking for events, in the last 5 to 10 s."),
    FIELD(COUNTER, stalls, "stalls", "linkd_loop_stalls_total",
          "Turns of over 100 ms, or over 5 s on a thread that computes or reads files."),
};
#undef ROW

#define ROW struct pools_from_figures
static const struct field pools_from_fields[] = {
    FIELD(COUNTER, polls, "polls", "linkd_pools_from_polls_total",
          "Times that the source of pool settings was asked."),
    FIELD(COUNTER, failures, "failures", "linkd_pools_from_failures_total",
          "Polls that gave no valid settings."),
    FIELD(FLAG, last_failed, "last_failed", "linkd_pools_from_last_failed",
          "Whether the last poll failed."),
    FIELD(TEXT, last_error, "last_error", NULL,
          "Why it failed, or null."),
};
#undef ROW

#define ROW struct dependency_figures
static const struct field dependency_fields[] = {
    LABEL(name, "dependency", "`jwks`, for all fetched key sets, or `rate_limit_store`."),
    FIELD(GAUGE, failing, "failing", "linkd_dependency_failing",
          "How many services of this kind failed when they were last asked."),
    FIELD(COUNTER, failures, "failures", "linkd_dependency_failures_total",
          "Times that one gave no valid answer."),
};
#undef ROW

#define ROW struct cache_figures
static const struct field cache_fields[] = {
    FIELD(COUNTER, results[CACHE_HIT], "hits", "linkd_cache_hits_total",
          "Requests answered with a fresh response."),
    FIELD(COUNTER, results[CACHE_STALE], "stale", "linkd_cache_stale_total",
          "Requests answered with a stale response."),
    FIELD(COUNTER, results[CACHE_COLLAPSED], "collapsed", "linkd_cache_collapsed_total",
          "Requests answered from another request's fetch."),
    FIELD(COUNTER, results[CACHE_REVALIDATED], "revalidated", "linkd_cache_revalidated_total",
          "Requests answered with a response that the upstream confirmed by a 304."),
    FIELD(COUNTER, results[CACHE_MISS], "misses", "linkd_cache_misses_total",
          "Requests for which it had nothing usable."),
    FIELD(COUNTER, results[CACHE_BYPASS], "bypassed", "linkd_cache_bypassed_total",
          "Requests of a kind that it never answers, such as a POST."),
    FIELD(COUNTER, stats.evictions, "evictions", "linkd_cache_evictions_total",
          "Responses dropped to make room."),
    FIELD(COUNTER, stats.purged, "purged", "linkd_cache_purged_total",
          "Responses removed by a purge, or by a request that changed them."),
    FIELD(GAUGE, stats.responses, "responses", "linkd_cache_responses",
          "Responses that it holds."),
    FIELD(GAUGE, stats.waiting, "waiting", "linkd_cache_waiting",
          "Requests that are waiting for another's fetch."),
    FIELD(GAUGE, stats.used_bytes, "used_bytes", "linkd_cache_used_bytes",
          "Memory in use, with all overhead."),
    FIELD(GAUGE, stats.max_bytes, "max_bytes", "linkd_cache_max_bytes",
          "The most memory that it may use."),
};
#undef ROW

#define ROW struct certificate_figures
static const struct field certificate_fields[] = {
    LABEL(listener, "listener", "The listener that serves the certificate."),
    LABEL(file, "file", "The certificate's file."),
    FIELD(GAUGE, expires_at, "expires_at", "linkd_certificate_expiry_timestamp_seconds",
          "When the certificate expires, in seconds since the epoch."),
};
#undef ROW

#define ROW struct acme_figures
static const struct field acme_fields[] = {
    LABEL(host, "host", "A host of `tls: auto`."),
    FIELD(GAUGE, expires_at, "expires_at", "linkd_acme_expiry_timestamp_seconds",
          "When its certificate expires, in seconds since the epoch; 0 if it has none."),
    FIELD(GAUGE, next_order_at, "next_order_at", "linkd_acme_next_order_timestamp_seconds",
          "When its next certificate is to be ordered, likewise."),
    FIELD(COUNTER, issued, "issued", "linkd_acme_issued_total",
          "Certificates that this process got for it."),
    FIELD(COUNTER, failures, "failures", "linkd_acme_failures_total",
          "Attempts by this process that failed."),
    FIELD(FLAG, failing, "failing", "linkd_acme_failing",
          "Whether the last attempt failed, on any replica."),
    FIELD(TEXT, last_error, "last_error", NULL,
          "Why it failed, or null."),
};
#undef ROW

/* Defines a function that finds a group's rows in its owner. */
#define ROWS(function, owner_type, first, count)                \
    static struct rows function(const void *untyped)            \
    {                                                           \
        const owner_type *owner = untyped;                      \
        return (struct rows){(first), (count), sizeof *(first)}; \
    }

ROWS(itself, struct snapshot, owner, 1)
ROWS(pools, struct snapshot, owner->pools.items, owner->pools.count)
ROWS(last_second, struct pool_figures, &owner->last_second, 1)
ROWS(upstreams, struct snapshot, owner->upstreams.items, owner->upstreams.count)
ROWS(servers, struct upstream_figures, owner->stats.endpoints, owner->stats.endpoint_count)
ROWS(routes, struct snapshot, owner->routes.items, owner->routes.count)
ROWS(grpc_calls, struct route_figures, owner->grpc_calls.items, owner->grpc_calls.count)
ROWS(loops, struct snapshot, owner->loops.items, owner->loops.count)
ROWS(pools_from, struct snapshot, owner->pools_from, owner->pools_from != NULL)
ROWS(dependencies, struct snapshot, owner->dependencies.items, owner->dependencies.count)
ROWS(cache, struct snapshot, owner->cache, owner->cache != NULL)
ROWS(acme, struct snapshot, owner->acme.items, owner->acme.count)
ROWS(certificates, struct snapshot, owner->certificates.items, owner->certificates.count)

#define GROUP(key, shape, fields, rows, inner) \
    {key, SHAPE_##shape, fields, COUNT_OF(fields), rows, inner}

static const struct group last_second_group =
    GROUP("last_second", OBJECT, last_second_fields, last_second, NULL);
static const struct group server_group = GROUP("servers", LIST, server_fields, servers, NULL);
static const struct group grpc_group = GROUP("grpc_calls", LIST, grpc_fields, grpc_calls, NULL);

const struct group catalogue[] = {
    GROUP(NULL, OBJECT, daemon_fields, itself, NULL),
    GROUP("pools", BY_NAME, pool_fields, pools, &last_second_group),
    GROUP("upstreams", BY_NAME, upstream_fields, upstreams, &server_group),
    GROUP("routes", BY_NAME, route_fields, routes, &grpc_group),
    GROUP("cache", OBJECT, cache_fields, cache, NULL),
    GROUP("clients", OBJECT, client_fields, itself, NULL),
    GROUP("memory", OBJECT, memory_fields, itself, NULL),
    GROUP("loops", LIST, loop_fields, loops, NULL),
    GROUP("reload", OBJECT, reload_fields, itself, NULL),
    GROUP("upgrade", OBJECT, upgrade_fields, itself, NULL),
    GROUP("pools_from", OBJECT, pools_from_fields, pools_from, NULL),
    GROUP("dependencies", BY_NAME, dependency_fields, dependencies, NULL),
    GROUP("certificates", LIST, certificate_fields, certificates, NULL),
    GROUP("acme", LIST, acme_fields, acme, NULL),
    GROUP("log", OBJECT, log_fields, itself, NULL),
    GROUP("process", OBJECT, process_fields, itself, NULL),
};
/* clang-format on */

const size_t catalogue_count = COUNT_OF(catalogue);
