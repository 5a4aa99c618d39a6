/* An upstream's life, its plans and its figures. internal.h says who may touch what. */
#include "local.h"

#include <curl/curl.h>
#include <stdlib.h>

void upstream_library_start(void)
{
    const CURLcode failed = curl_global_init(CURL_GLOBAL_DEFAULT);
    ASSERT(!failed);
}

void upstream_library_stop(void)
{
    trust_forget_system();
    curl_global_cleanup();
}

const char *upstream_library_version(void)
{
    return curl_version();
}

static bool needs_trust(const struct upstream_settings *settings)
{
    bool uses_tls = false;
    for (size_t i = 0; i < settings->servers.count; i++)
        uses_tls |= settings->servers.items[i].tls;
    return uses_tls;
}

struct upstream_plan *upstream_plan_create(const struct upstream_settings *settings,
                                           struct error *error)
{
    struct trust *trust = NULL;
    if (needs_trust(settings)) {
        struct error cause;
        trust = settings->tls_verify ? trust_load(settings->ca_file, &cause) : trust_anyone();
        if (!trust) {
            error_set(error, "%s: %s",
                      settings->ca_file ? "ca_file" : "no ca_file, and the system's is unusable",
                      cause.text);
            return NULL;
        }
    }
    struct upstream_plan *plan = xmalloc(sizeof *plan);
    *plan = (struct upstream_plan){.settings = settings, .trust = trust};
    return plan;
}

void upstream_plan_destroy(struct upstream_plan *plan)
{
    if (plan)
        trust_release(plan->trust);
    free(plan);
}

struct upstream *upstream_create(struct loop *control, const struct upstream_plan *plan)
{
    struct upstream *upstream = xcalloc(1, sizeof *upstream);
    upstream->references = 1;
    upstream->name = xstrdup(plan->settings->name);
    upstream->control = control;
    upstream->balancer.faded_at = clock_now();
    pthread_mutex_init(&upstream->lock, NULL);
    list_init(&upstream->servers);
    list_init(&upstream->locals);
    servers_configure(upstream, plan);
    return upstream;
}

void upstream_configure(struct upstream *upstream, const struct upstream_plan *plan)
{
    servers_configure(upstream, plan);
}

void upstream_destroy(struct upstream *upstream)
{
    servers_clear(upstream);
    upstream_release(upstream);
}

void upstream_release(struct upstream *upstream)
{
    if (--upstream->references > 0)
        return;
    pthread_mutex_destroy(&upstream->lock);
    free(upstream->balancer.members);
    arena_free(&upstream->check_arena);
    free(upstream->name);
    free(upstream);
}

static void describe(const struct member *member, struct endpoint_stats *stats, struct arena *arena,
                     nanos now)
{
    const struct endpoint *endpoint = endpoint_of(member);
    *stats = (struct endpoint_stats){
        .server = arena_copy(arena, endpoint->server).at,
        .state = member_state(member, now),
        .healthy = member_is_up(member),
        .in_flight = member->in_flight,
        .requests = member->requests,
        .failures = member->failures,
        .ejections = member->ejections,
    };
    address_format(&endpoint->address, &stats->address);
}

void upstream_stats(struct upstream *upstream, struct upstream_stats *stats, struct arena *arena)
{
    const nanos now = clock_now();
    pthread_mutex_lock(&upstream->lock);
    const struct balancer *balancer = &upstream->balancer;
    *stats = (struct upstream_stats){
        .connections_opened = upstream->opened,
        .connections_reused = upstream->reused,
        .connections_open = upstream->open,
        .connections_failed = upstream->failed,
        .retries = upstream->retries,
        .retries_denied = upstream->retries_denied,
        .endpoints = ARENA_ARRAY(arena, struct endpoint_stats, balancer->count),
        .endpoint_count = balancer->count,
    };
    LIST_FOR_EACH (link, &upstream->locals)
        stats->connections_reused += CONTAINER_OF(link, struct local_upstream, in_upstream)->reused;
    for (size_t i = 0; i < balancer->count; i++) {
        describe(balancer->members[i], &stats->endpoints[i], arena, now);
        stats->healthy_endpoints += stats->endpoints[i].healthy;
    }
    pthread_mutex_unlock(&upstream->lock);
}
