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
    struct key_set *keys;
    bool is_fetching; /* or about to be */
    struct list waiters;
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
    source->is_fetching = false;
    LIST_FOR_EACH (link, &source->waiters) {
        struct key_waiter *waiter = CONTAINER_OF(link, struct key_waiter, link);
        link_remove(link);
        mail_post(waiter->loop, &waiter->mail, 1);
    }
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
    source->is_fetching = true;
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
    pthread_mutex_destroy(&source->lock);
}

static void init(struct key_source *source, struct loop *control,
                 const struct jwt_settings *settings)
{
    source->url = xstrdup(settings->jwks);
    source->dependency.url = source->url;
    source->ca_file = settings->ca_file ? xstrdup(settings->ca_file) : NULL;
    source->control = control;
    source->demand = (struct mail){.name = "fetching a key set", .deliver = on_demand};
    timer_init(&source->timer, control, source->demand.name, on_timer);
    pthread_mutex_init(&source->lock, NULL);
    list_init(&source->waiters);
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

bool key_source_await(struct key_source *source, struct key_waiter *waiter)
{
    pthread_mutex_lock(&source->lock);
    const bool demands = !source->is_fetching && loop_now() >= source->next_demand_at;
    if (demands) {
        source->is_fetching = true;
        source->next_demand_at = loop_now() + DEMAND_INTERVAL;
    }
    const bool waits = demands || (source->is_fetching && !source->dependency.is_failing);
    if (waits) {
        resource_retain(&source->resource); /* an exchange may outlast its generation */
        waiter->source = source;
        list_append(&source->waiters, &waiter->link);
    }
    pthread_mutex_unlock(&source->lock);

    if (demands)
        mail_post(source->control, &source->demand, 1);
    return waits;
}

void key_source_leave(struct key_waiter *waiter)
{
    struct key_source *source = waiter->source;
    if (!source)
        return;
    pthread_mutex_lock(&source->lock);
    link_remove(&waiter->link);
    pthread_mutex_unlock(&source->lock);
    mail_withdraw(waiter->loop, &waiter->mail);
    waiter->source = NULL;
    resource_release(&source->resource);
}
