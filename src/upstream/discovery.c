#include "discovery.h"

#include <stdlib.h>

#define RETRY_WAIT SECOND

static const struct source *const sources[] = {
    [SOURCE_HOST] = &name_source,
    [SOURCE_SRV] = &srv_source,
    [SOURCE_KUBERNETES] = &kubernetes_source,
    [SOURCE_CONSUL] = &consul_source,
};

bool findings_add(struct findings *findings, struct finding finding, struct error *error)
{
    if (findings->count == MAX_FINDINGS)
        return error_set(error, "it has over %d servers", MAX_FINDINGS);
    findings->items = xgrow(findings->items, findings->count, &findings->capacity, sizeof finding);
    finding.name = arena_strdup(&findings->names, finding.name);
    findings->items[findings->count++] = finding;
    return true;
}

void findings_free(struct findings *findings)
{
    free(findings->items);
    arena_free(&findings->names);
    *findings = (struct findings){0};
}

static void on_timer(struct timer *timer)
{
    struct discovery *discovery = CONTAINER_OF(timer, struct discovery, timer);
    discovery->asked_at = loop_now();
    discovery->source->ask(discovery);
}

static void copy_texts(struct search *search, struct arena *arena)
{
    struct server_settings *server = &search->server;
    struct registry_settings *registry = &search->registry;
    const char **const texts[] = {
        &server->url,       &server->host,  &server->service, &server->namespace_name,
        &server->port_name, &registry->url, &registry->token, &registry->token_file,
        &registry->ca_file,
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        *texts[i] = arena_strdup(arena, *texts[i]);
}

struct discovery *discovery_start(struct loop *control, const struct search *search,
                                  const struct discovery_ops *ops, void *owner)
{
    const struct source *source = sources[search->server.source];
    struct discovery *discovery = xcalloc(1, source->size);
    *discovery = (struct discovery){
        .source = source, .loop = control, .search = *search, .ops = ops, .owner = owner};
    copy_texts(&discovery->search, &discovery->arena);
    timer_init(&discovery->timer, control, "looking for servers", on_timer);
    timer_set(&discovery->timer, loop_now());
    if (source->start)
        source->start(discovery);
    return discovery;
}

void discovery_stop(struct discovery *discovery)
{
    if (!discovery)
        return;
    discovery->source->stop(discovery);
    timer_cancel(&discovery->timer);
    arena_free(&discovery->arena);
    free(discovery);
}

bool discovery_suits(const struct discovery *discovery, const struct search *search)
{
    const struct registry_settings *own = &discovery->search.registry, *given = &search->registry;
    return discovery->search.interval == search->interval && text_equal(own->url, given->url) &&
           text_equal(own->token, given->token) && text_equal(own->token_file, given->token_file) &&
           text_equal(own->ca_file, given->ca_file);
}

void discovery_report(struct discovery *discovery, const struct findings *findings)
{
    discovery->has_found = true;
    discovery->ops->found(discovery->owner, findings);
}

void discovery_is_well(struct discovery *discovery)
{
    discovery->ops->trouble(discovery->owner, NULL);
}

void discovery_is_in_trouble(struct discovery *discovery, const char *why)
{
    discovery->ops->trouble(discovery->owner, why);
}

void discovery_ask_again(struct discovery *discovery, nanos wait)
{
    timer_set(&discovery->timer, discovery->asked_at + wait);
}

void discovery_fail(struct discovery *discovery, const char *why)
{
    discovery_is_in_trouble(discovery, why);
    discovery_ask_again(discovery, MIN(discovery->search.interval, RETRY_WAIT));
}
