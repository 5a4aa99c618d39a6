#include "key_source.h"

#include "linkd/upstream/download.h"

#include <pthread.h>
#include <stdlib.h>

#define FETCH_TIMEOUT (5 * SECOND)
#define FIRST_RETRY (250 * MILLISECOND)
#define LAST_RETRY (5 * SECOND)

/* Anyone can make up a `kid`, so they may cause one fetch in this long. */
#define DEMAND_INTERVAL (5 * SECOND)

struct key_source {
    struct resource resource;
    struct loop *control;
    struct mail demand;
    struct dependency dependency;

    /* The control thread's. */
    struct timer timer;
    struct download *download;
    char *url, *ca_file;
    nanos refresh, retry;

    /* Under `lock`. */
    pthread_mutex_t lock;
    pthread_cond_t fetch_ended;
    struct key_set *keys;
    uint64_t fetches_wanted, fetches_ended;
    nanos next_demand_at;
};

/* Its host, since the rest may hold a secret. */
static struct slice describe(const struct key_source *source)
{
    struct slice host = slice_of(strstr(source->url, "://") + strlen("://"));
    host = slice_upto(host, strcspn(host.at, "/?"));
    return slice_has(host, '@') ? slice_from(host, slice_find(host, '@') + 1) : host;
}

static struct key_set *read_keys(const struct key_source *source,
                                 const struct download_result *result, struct error *error)
{
    if (result->error || result->status != 200) {
        if (result->error)
            error_set(error, "%s", result->error);
        else
            error_set(error, "the status was %u", result->status);
        return NULL;
    }
    struct error skipped, why;
    struct key_set *keys = key_set_parse(result->body, true, &skipped, &why);
    if (!keys)
        error_set(error, "the answer %s", why.text);
    else if (key_set_count(keys) == 0)
        log_limited(LEVEL_WARNING, "jwks: %.*s has no usable key, so all tokens are refused%s%s",
                    SLICE_ARG(describe(source)), *skipped.text ? ": " : "", skipped.text);
    return keys;
}

static void take_result(const struct download_result *result, void *context)
{
    struct key_source *source = context;
    source->download = NULL;
    struct error error;
    struct key_set *keys = read_keys(source, result, &error), *old = source->keys;
    if (!keys && !source->dependency.is_failing)
        log_warning("jwks: no keys from %.*s: %s; %s", SLICE_ARG(describe(source)), error.text,
                    old ? "the last ones stay" : "its routes answer 503 meanwhile");
    else if (keys && source->dependency.is_failing)
        log_info("jwks: %.*s gives keys again", SLICE_ARG(describe(source)));

    pthread_mutex_lock(&source->lock);
    source->keys = keys ? keys : old;
    dependency_note(&source->dependency, keys != NULL);
    source->fetches_ended = source->fetches_wanted;
    pthread_cond_broadcast(&source->fetch_ended);
    pthread_mutex_unlock(&source->lock);

    key_set_release(keys ? old : NULL);
    source->retry = keys ? 0 : MIN(MAX(2 * source->retry, FIRST_RETRY), LAST_RETRY);
    timer_set(&source->timer, loop_now() + MIN(source->refresh, keys ? NEVER : source->retry));
}

static void fetch(struct key_source *source)
{
    if (source->download)
        return;
    pthread_mutex_lock(&source->lock);
    source->fetches_wanted = source->fetches_ended + 1;
    pthread_mutex_unlock(&source->lock);

    const struct download_request request = {
        .url = source->url,
        .ca_file = source->ca_file,
        .timeout = FETCH_TIMEOUT,
        .max_body = MIB,
        .done = take_result,
        .context = source,
    };
    source->download = download_start(source->control, &request);
}

static void on_timer(struct timer *timer)
{
    fetch(CONTAINER_OF(timer, struct key_source, timer));
}

static void on_demand(struct mail *mail, unsigned bits)
{
    (void)bits;
    fetch(CONTAINER_OF(mail, struct key_source, demand));
}

static void destroy(struct resource *resource)
{
    struct key_source *source = CONTAINER_OF(resource, struct key_source, resource);
    if (source->download)
        download_cancel(source->download);
    timer_cancel(&source->timer);
    mail_withdraw(source->control, &source->demand);
    key_set_release(source->keys);
    free(source->url);
    free(source->ca_file);
    pthread_cond_destroy(&source->fetch_ended);
    pthread_mutex_destroy(&source->lock);
}

static void init(struct key_source *source, struct loop *control,
                 const struct jwt_settings *settings)
{
    source->url = xstrdup(settings->jwks);
    source->ca_file = settings->ca_file ? xstrdup(settings->ca_file) : NULL;
    source->control = control;
    source->demand = (struct mail){.name = "fetching a key set", .deliver = on_demand};
    timer_init(&source->timer, control, source->demand.name, on_timer);
    pthread_mutex_init(&source->lock, NULL);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&source->fetch_ended, &attributes);
    pthread_condattr_destroy(&attributes);
}

/* Each reload fetches it again. Routes that share it get the shortest `refresh` among them. */
struct key_source *key_source_hold(struct generation *generation,
                                   const struct jwt_settings *settings)
{
    static const struct resource_kind kind = {"key source", sizeof(struct key_source), NULL,
                                              destroy};
    const struct slice name = ARENA_JOIN(&generation->arena, slice_of(settings->jwks), SLICE(" "),
                                         slice_of(settings->ca_file));
    struct key_source *source = generation_find(generation, kind.name, name);
    if (!source) {
        source =
            CONTAINER_OF(generation_hold(generation, &kind, name.at), struct key_source, resource);
        generation_keep(generation, kind.name, name, source, NULL);
        generation_depend(generation, DEPENDENCY_JWKS, &source->dependency);
        if (!source->control)
            init(source, generation->control, settings);
        source->refresh = NEVER;
        fetch(source);
    }
    source->refresh = MIN(source->refresh, settings->refresh);
    return source;
}

struct key_set *key_source_keys(struct key_source *source)
{
    pthread_mutex_lock(&source->lock);
    struct key_set *keys = key_set_retain(source->keys);
    pthread_mutex_unlock(&source->lock);
    return keys;
}

uint64_t key_source_refresh(struct key_source *source)
{
    pthread_mutex_lock(&source->lock);
    const bool is_idle = source->fetches_wanted == source->fetches_ended;
    const bool demands = is_idle && loop_now() >= source->next_demand_at;
    if (demands) {
        source->fetches_wanted++;
        source->next_demand_at = loop_now() + DEMAND_INTERVAL;
    }
    const uint64_t fetch =
        demands || (!is_idle && !source->dependency.is_failing) ? source->fetches_wanted : 0;
    pthread_mutex_unlock(&source->lock);

    if (demands)
        mail_post(source->control, &source->demand, 1);
    return fetch;
}

void key_source_await(struct key_source *source, uint64_t fetch, nanos until)
{
    pthread_mutex_lock(&source->lock);
    if (!source->keys)
        until += FETCH_TIMEOUT;
    const struct timespec limit = {until / SECOND, until % SECOND};
    for (int failure = 0; source->fetches_ended < fetch && !failure;)
        failure = pthread_cond_timedwait(&source->fetch_ended, &source->lock, &limit);
    pthread_mutex_unlock(&source->lock);
}
