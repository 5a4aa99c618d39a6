#include "linkd/admin/admin.h"

#include "purge.h"
#include "status_page.h"
#include "upstreams.h"

#include "linkd/accesslog/access_log.h"
#include "linkd/admin/counters.h"
#include "linkd/cache/store.h"
#include "linkd/filters/client.h"
#include "linkd/filters/context.h"
#include "linkd/filters/pipeline.h"
#include "linkd/http/problem.h"

#define PLAIN_TEXT "text/plain; charset=utf-8"

/* The page may run its own script and ask this origin for /stats, and do nothing else. */
#define PAGE_POLICY                                                               \
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; " \
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"

static void describe_pools(struct snapshot *snapshot, const struct generation *generation)
{
    snapshot->pools.count = generation->pools.count;
    snapshot->pools.items =
        ARENA_ARRAY(&snapshot->arena, struct pool_figures, snapshot->pools.count);
    for (size_t i = 0; i < generation->pools.count; i++) {
        const struct live_pool *pool = &generation->pools.items[i];
        struct pool_figures *figures = &snapshot->pools.items[i];
        figures->name = pool->settings->name;
        figures->serves_routes = pool->serves_routes;
        pool_stats(pool->pool, &figures->stats);
        pool_counters_describe(pool->counters, figures);
    }
}

static void describe_dependencies(struct snapshot *snapshot, const struct generation *generation)
{
    static const char *const names[DEPENDENCY_KINDS] = {
        [DEPENDENCY_JWKS] = "jwks", [DEPENDENCY_STORE] = "rate_limit_store"};
    snapshot->dependencies.items =
        ARENA_ARRAY(&snapshot->arena, struct dependency_figures, DEPENDENCY_KINDS);
    for (size_t kind = 0; kind < DEPENDENCY_KINDS; kind++) {
        const struct dependency_list *list = generation->dependencies[kind];
        if (!list)
            continue;
        struct dependency_figures figures = {.name = names[kind]};
        for (; list; list = list->rest) {
            figures.failing += list->first->is_failing;
            figures.failures += list->first->failures;
        }
        snapshot->dependencies.items[snapshot->dependencies.count++] = figures;
    }
}

static void describe_cache(struct snapshot *snapshot, const struct generation *generation)
{
    if (!generation->cache)
        return;
    snapshot->cache = ARENA_NEW(&snapshot->arena, struct cache_figures);
    cache_stats(generation->cache, &snapshot->cache->stats);
}

static void write_snapshot(struct admin *admin, const struct request_context *context,
                           struct chain *body,
                           void (*write)(const struct snapshot *, struct chain *))
{
    static const char *const phases[] = {
        [PHASE_SERVING] = "serving",
        [PHASE_LEAVING] = "leaving",
        [PHASE_DRAINING] = "draining",
    };
    const struct line_stats access = access_log_stats(admin->access_log);
    struct snapshot snapshot = {
        .phase = phases[atomic_load(&admin->phase)],
        .max_connections = context->generation->config->max_connections,
        .log = {access.written, access.dropped, log_dropped()},
    };
    describe_pools(&snapshot, context->generation);
    describe_upstreams(&snapshot, context->generation);
    describe_dependencies(&snapshot, context->generation);
    describe_cache(&snapshot, context->generation);
    counters_describe_routes(context->generation, &snapshot);
    admin->describe(&snapshot, admin->describe_context);
    write(&snapshot, body);
    arena_free(&snapshot.arena);
}

/* A response in the making. */
struct reply {
    struct admin *admin;
    struct exchange *exchange;
    struct response head;
    struct chain body;
    bool is_deferred;
};

static struct reply begin_reply(struct admin *admin, struct exchange *exchange)
{
    return (struct reply){
        admin, exchange, {.status = 200}, {.store = exchange->loop_context->store}, false};
}

static void add_header(struct reply *reply, const char *name, const char *value)
{
    headers_add_named(&reply->head.headers, &reply->exchange->arena, slice_of(name),
                      slice_of(value));
}

static void refuse(struct reply *reply, enum reason reason)
{
    problem_describe(&reply->head, &reply->body, &reply->exchange->arena, reason,
                     context_of(reply->exchange)->request_id);
}

static void send_reply(struct reply *reply)
{
    if (reply->head.status == 200) {
        add_header(reply, "Cache-Control", "no-store");
        add_header(reply, "X-Content-Type-Options", "nosniff");
    }
    pipeline_respond(reply->exchange, FROM_LINKD, &reply->head, &reply->body);
}

static void serve_health(struct reply *reply)
{
    add_header(reply, "Content-Type", PLAIN_TEXT);
    chain_append(&reply->body, SLICE("ok\n"));
}

static void serve_readiness(struct reply *reply)
{
    if (reply->admin->phase == PHASE_SERVING)
        serve_health(reply);
    else
        refuse(reply, REASON_DRAINING);
}

static bool has_parameter(const struct request *request, struct slice wanted)
{
    struct slice query = slice_from(request->target, request->path.len + 1);
    for (struct slice parameter; slice_next(&query, '&', &parameter);)
        if (slice_equal(parameter, wanted))
            return true;
    return false;
}

static void serve_stats(struct reply *reply)
{
    const bool as_text = has_parameter(&reply->exchange->request, SLICE("format=text"));
    add_header(reply, "Content-Type", as_text ? PLAIN_TEXT : "application/json");
    write_snapshot(reply->admin, context_of(reply->exchange), &reply->body,
                   as_text ? snapshot_write_line : snapshot_write_json);
}

static void serve_metrics(struct reply *reply)
{
    add_header(reply, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    write_snapshot(reply->admin, context_of(reply->exchange), &reply->body,
                   snapshot_write_prometheus);
}

static void serve_status(struct reply *reply)
{
    add_header(reply, "Content-Type", "text/html; charset=utf-8");
    add_header(reply, "Content-Security-Policy", PAGE_POLICY);
    chain_append(&reply->body, status_page());
}

static void report_purge(struct exchange *exchange, size_t count)
{
    struct reply reply = begin_reply(NULL, exchange);
    add_header(&reply, "Content-Type", "application/json");
    chain_printf(&reply.body, "{\"purged\":%zu}\n", count);
    send_reply(&reply);
}

static void serve_purge(struct reply *reply)
{
    struct exchange *exchange = reply->exchange;
    const struct slice query = slice_from(exchange->request.target, exchange->request.path.len + 1);
    reply->is_deferred = purge_start(exchange, query, report_purge);
    if (!reply->is_deferred)
        refuse(reply, REASON_BAD_PURGE);
}

static const struct operation {
    struct slice path;
    void (*serve)(struct reply *reply);
    bool is_public;
    bool deletes; /* so it is only on `admin_listen`, and no page can have a browser send it */
} operations[] = {
    {SLICE_INIT("/healthz"), serve_health, .is_public = true},
    {SLICE_INIT("/readyz"), serve_readiness, .is_public = true},
    {SLICE_INIT("/stats"), .serve = serve_stats},
    {SLICE_INIT("/metrics"), .serve = serve_metrics},
    {SLICE_INIT("/status"), .serve = serve_status},
    {SLICE_INIT("/cache"), serve_purge, .deletes = true},
};

static bool takes_method(const struct operation *operation, struct slice method)
{
    if (operation->deletes)
        return slice_equal(method, SLICE("DELETE"));
    return slice_equal(method, SLICE("GET")) || slice_equal(method, SLICE("HEAD"));
}

static const struct operation *find_operation(struct slice path)
{
    for (size_t i = 0; i < COUNT_OF(operations); i++)
        if (slice_equal(path, operations[i].path))
            return &operations[i];
    return NULL;
}

static bool names_loopback(struct slice host)
{
    const struct slice name = host_without_brackets(authority_split(host).host);
    struct ip ip;
    return slice_equal_nocase(name, SLICE("localhost")) ||
           slice_equal_nocase(name, SLICE("localhost.")) ||
           (ip_parse(name, &ip) && ip_is_loopback(&ip));
}

/* A loopback peer alone proves little: it may be a proxy that passes on a stranger's request, or a
 * browser that a stranger's page has pointed here under a name of its own. */
static bool is_local_operator(const struct exchange *exchange)
{
    return !exchange->peer.is_unix && !exchange->peer.is_proxied &&
           ip_is_loopback(&exchange->peer.ip) && !request_is_forwarded(&exchange->request) &&
           names_loopback(exchange->request.host);
}

/* A route with exactly its path comes first, and a site's own health is that site's to tell. */
static bool gives_way(const struct operation *operation, const struct pattern *pattern)
{
    return pattern &&
           (pattern->kind == PATTERN_LITERAL || (operation->is_public && pattern->names_host));
}

static bool is_ours_to_answer(const struct exchange *exchange, const struct operation *operation,
                              const struct pattern *pattern)
{
    if (exchange->peer.is_admin)
        return true;
    return operation && !operation->deletes && !gives_way(operation, pattern) &&
           !context_of(exchange)->generation->config->admin_listen &&
           (operation->is_public || is_local_operator(exchange));
}

bool admin_would_respond(const struct exchange *exchange, const struct pattern *pattern)
{
    return is_ours_to_answer(exchange, find_operation(exchange->request.path), pattern);
}

bool admin_respond(struct admin *admin, struct exchange *exchange, const struct pattern *pattern)
{
    const struct slice method = exchange->request.method;
    const struct operation *operation = find_operation(exchange->request.path);
    if (!is_ours_to_answer(exchange, operation, pattern))
        return false;

    struct reply reply = begin_reply(admin, exchange);
    if (!operation) {
        refuse(&reply, REASON_NO_ROUTE);
    } else if (takes_method(operation, method)) {
        operation->serve(&reply);
    } else {
        refuse(&reply, REASON_METHOD_NOT_ALLOWED);
        add_header(&reply, "Allow", operation->deletes ? "DELETE" : "GET, HEAD");
    }
    context_of(exchange)->is_operational = true;
    if (!reply.is_deferred)
        send_reply(&reply);
    return true;
}
