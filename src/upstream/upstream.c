/* An upstream's life and its plans. internal.h says who may touch what. */
#include "local.h"

#include <curl/curl.h>
#include <stdlib.h>

/* Every upstream that is still held. This lock comes before an upstream's own. */
static pthread_mutex_t all_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list all = {{&all.ends, &all.ends}};

static bool has_libcurl;

void libcurl_start(void)
{
    const CURLcode failed = has_libcurl ? CURLE_OK : curl_global_init(CURL_GLOBAL_DEFAULT);
    ASSERT(!failed);
    has_libcurl = true;
}

void upstream_library_stop(void)
{
    trust_forget_system();
    if (has_libcurl)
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

static struct trust *load_trust(const struct upstream_settings *settings, struct error *error)
{
    struct error cause;
    struct trust *base =
        settings->tls_verify ? trust_load(settings->ca_file, &cause) : trust_anyone();
    if (!base)
        error_set(error, "%s: %s",
                  settings->ca_file ? "ca_file" : "no ca_file, and the system's is unusable",
                  cause.text);
    if (!base || !settings->tls_cert)
        return base;
    struct trust *trust =
        trust_with_certificate(base, settings->tls_cert, settings->tls_key, &cause);
    if (!trust)
        error_set(error, "tls_%s", cause.text);
    trust_release(base);
    return trust;
}

struct upstream_plan *upstream_plan_create(const struct config *config,
                                           const struct upstream_settings *settings,
                                           struct error *error)
{
    if (settings->client == CLIENT_LIBCURL)
        libcurl_start();
    struct trust *trust = needs_trust(settings) ? load_trust(settings, error) : NULL;
    if (needs_trust(settings) && !trust)
        return NULL;
    struct upstream_plan *plan = xmalloc(sizeof *plan);
    *plan = (struct upstream_plan){.config = config, .settings = settings, .trust = trust};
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
    upstream->retry_budget.faded_at = clock_now();
    pthread_mutex_init(&upstream->lock, NULL);
    list_init(&upstream->locals);
    list_init(&upstream->departed);
    servers_init(upstream);
    servers_configure(upstream, plan);
    pthread_mutex_lock(&all_lock);
    list_append(&all, &upstream->in_all);
    pthread_mutex_unlock(&all_lock);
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
    pthread_mutex_lock(&all_lock);
    link_remove(&upstream->in_all);
    pthread_mutex_unlock(&all_lock);
    pthread_mutex_destroy(&upstream->lock);
    free(upstream->roster.entries);
    arena_free(&upstream->check_arena);
    free(upstream->name);
    free(upstream);
}

void upstreams_visit(void (*visit)(struct upstream *, const char *name, void *context),
                     void *context)
{
    pthread_mutex_lock(&all_lock);
    LIST_FOR_EACH (link, &all) {
        struct upstream *upstream = CONTAINER_OF(link, struct upstream, in_all);
        visit(upstream, upstream->name, context);
    }
    pthread_mutex_unlock(&all_lock);
}

bool upstream_take_retry(struct upstream *upstream, nanos now)
{
    uint64_t requests = upstream->requests;
    LIST_FOR_EACH (link, &upstream->locals)
        requests += CONTAINER_OF(link, struct local_upstream, in_upstream)->requests;
    return retry_budget_take(&upstream->retry_budget, requests, now);
}
