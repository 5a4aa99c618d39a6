/* An endpoint's life, and its active health checks. internal.h says who may touch what. */
#include "internal.h"

#include "linkd/base/log.h"
#include "linkd/base/random.h"
#include "linkd/upstream/fetch.h"

void endpoint_announce(const struct endpoint *endpoint, enum health_change change, const char *why)
{
    if (change == HEALTH_SAME)
        return;
    struct address_text address;
    address_format(&endpoint->destination.address, &address);
    const char *upstream = endpoint->upstream->name, *server = endpoint->server.at;
    if (change == HEALTH_WENT_DOWN)
        log_warning("upstream %s: %s at %s is down: %s", upstream, server, address.text, why);
    else
        log_info("upstream %s: %s at %s is back", upstream, server, address.text);
}

static void on_check_done(const struct fetch_result *result, void *context)
{
    struct endpoint *endpoint = context;
    struct upstream *upstream = endpoint->upstream;
    const bool passed = !result->error && result->status >= 200 && result->status < 400;
    const nanos now = clock_now();
    endpoint->check = NULL;
    timer_set(&endpoint->check_timer, now + upstream->check_interval);

    pthread_mutex_lock(&upstream->lock);
    const enum health_change change = member_judge_check(&endpoint->member, passed, now);
    pthread_mutex_unlock(&upstream->lock);

    struct error why;
    if (result->error)
        error_set(&why, "its health check failed: %s", result->error);
    else
        error_set(&why, "its health check got status %u", result->status);
    endpoint_announce(endpoint, change, why.text);
}

static void on_check_due(struct timer *timer)
{
    struct endpoint *endpoint = CONTAINER_OF(timer, struct endpoint, check_timer);
    const struct upstream *upstream = endpoint->upstream;
    struct name_value host = {"Host", endpoint->authority.at};
    const struct fetch_request request = {
        .url = upstream->check_path,
        .headers = {&host, 1},
        .timeout = upstream->check_timeout,
        .done = on_check_done,
        .context = endpoint,
    };
    endpoint->check = fetch_status(upstream->control, &request, &endpoint->destination);
}

static void stop_checks(struct endpoint *endpoint)
{
    if (endpoint->check)
        fetch_cancel(endpoint->check);
    endpoint->check = NULL;
    timer_cancel(&endpoint->check_timer);
}

void endpoint_restart_checks(struct endpoint *endpoint)
{
    struct upstream *upstream = endpoint->upstream;
    const nanos now = clock_now();
    stop_checks(endpoint);
    if (upstream->check_path) {
        const uint64_t spread = (uint64_t)MIN(upstream->check_interval, SECOND) + 1;
        timer_set(&endpoint->check_timer, now + (nanos)(random_u64() % spread));
        return;
    }
    pthread_mutex_lock(&upstream->lock);
    const enum health_change change = member_forget_checks(&endpoint->member, now);
    pthread_mutex_unlock(&upstream->lock);
    endpoint_announce(endpoint, change, "");
}

static struct slice authority_of(const struct server_settings *server, struct arena *arena)
{
    if (!server->host)
        return SLICE("localhost");
    const struct slice host = strchr(server->host, ':') ? arena_printf(arena, "[%s]", server->host)
                                                        : arena_copy(arena, slice_of(server->host));
    const bool is_usual_port = server->port == (server->tls ? 443 : 80);
    return is_usual_port ? host : arena_printf(arena, "%s:%u", host.at, server->port);
}

/* Only TLS needs the server's name here. An address is less work for libcurl at each request. */
static const char *url_of(struct endpoint *endpoint, const struct server_settings *server)
{
    struct address_text address;
    const struct slice scheme = server->tls ? SLICE("https://") : SLICE("http://");
    const struct slice host = server->tls || !server->host
                                  ? endpoint->authority
                                  : address_format(&endpoint->destination.address, &address);
    return ARENA_JOIN(&endpoint->arena, scheme, host).at;
}

struct endpoint *endpoint_create(struct upstream *upstream, const struct server_settings *server,
                                 const struct address *address, struct trust *trust)
{
    struct arena arena = {0};
    struct endpoint *endpoint = ARENA_NEW(&arena, struct endpoint);
    endpoint->arena = arena;
    endpoint->references = 1;
    endpoint->upstream = upstream;
    upstream->references++;
    endpoint->server = arena_copy(&endpoint->arena, slice_of(server->url));
    endpoint->authority = authority_of(server, &endpoint->arena);
    endpoint->destination.address = *address;
    endpoint->destination.trust = trust_retain(trust);
    endpoint->destination.url = url_of(endpoint, server);
    timer_init(&endpoint->check_timer, upstream->control, "a health check", on_check_due);
    endpoint_restart_checks(endpoint);
    return endpoint;
}

void endpoint_retire(struct endpoint *endpoint)
{
    stop_checks(endpoint);
    link_remove(&endpoint->link);
    endpoint_release(endpoint);
}

void endpoint_retain(struct endpoint *endpoint)
{
    endpoint->references++;
}

void endpoint_release(struct endpoint *endpoint)
{
    if (--endpoint->references > 0)
        return;
    trust_release(endpoint->destination.trust);
    upstream_release(endpoint->upstream);
    arena_free(&endpoint->arena);
}
