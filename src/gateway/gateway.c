/* Applies each generation and retires it, on the control thread. */
#include "lease.h"

#include "linkd/accesslog/access_log.h"
#include "linkd/admin/counters.h"
#include "linkd/filters/pipeline.h"

#include <stdlib.h>

struct pool_resource {
    struct resource resource;
    struct pool *pool;
};

static void maintain_pool(struct resource *resource)
{
    pool_maintain(CONTAINER_OF(resource, struct pool_resource, resource)->pool, loop_now());
}

static void destroy_pool(struct resource *resource)
{
    pool_destroy(CONTAINER_OF(resource, struct pool_resource, resource)->pool);
}

static bool prepare_pool(struct generation *generation, struct live_pool *live, struct error *error)
{
    static const struct resource_kind kind = {"pool", sizeof(struct pool_resource), maintain_pool,
                                              destroy_pool};
    live->resource = generation_hold(generation, &kind, live->settings->name);
    struct pool_resource *held = CONTAINER_OF(live->resource, struct pool_resource, resource);
    if (!held->pool)
        held->pool = pool_create(live->settings->name);
    live->pool = held->pool;
    return pool_prepare(live->pool, live->settings, error);
}

struct upstream_resource {
    struct resource resource;
    struct upstream *upstream;
};

static void destroy_upstream(struct resource *resource)
{
    upstream_destroy(CONTAINER_OF(resource, struct upstream_resource, resource)->upstream);
}

static void adopt_upstream(struct generation *generation, struct live_upstream *live)
{
    static const struct resource_kind kind = {"upstream", sizeof(struct upstream_resource), NULL,
                                              destroy_upstream};
    live->resource = generation_hold(generation, &kind, live->settings->name);
    struct upstream_resource *held =
        CONTAINER_OF(live->resource, struct upstream_resource, resource);
    if (held->upstream)
        upstream_configure(held->upstream, live->plan);
    else
        held->upstream = upstream_create(generation->control, live->plan);
    live->upstream = held->upstream;
}

static void adopt(struct gateway *gateway, struct generation *generation)
{
    generation->gateway = gateway;
    generation->control = gateway->control;
    list_append(&gateway->generations, &generation->link);

    for (size_t i = 0; i < generation->upstreams.count; i++)
        adopt_upstream(generation, &generation->upstreams.items[i]);
    for (size_t i = 0; i < generation->pools.count; i++)
        pool_configure(generation->pools.items[i].pool, generation->pools.items[i].settings);
    counters_attach(generation, gateway->loops.count);
    pipelines_start(generation);
}

static void retire_unused(struct mail *mail, unsigned bits)
{
    (void)bits;
    struct gateway *gateway = CONTAINER_OF(mail, struct gateway, retirement);
    LIST_FOR_EACH (link, &gateway->generations) {
        struct generation *generation = CONTAINER_OF(link, struct generation, link);
        if (atomic_load(&generation->references) == 0) {
            link_remove(link);
            generation_destroy(generation);
        }
    }
    registry_sweep(&gateway->registry);
}

struct gateway *gateway_create(struct loop *control, describe_daemon *describe, void *context)
{
    struct gateway *gateway = xmalloc(sizeof *gateway);
    *gateway = (struct gateway){
        .control = control,
        .admin =
            {
                .describe = describe,
                .describe_context = context,
                .access_log = access_log_create(),
                .phase = PHASE_SERVING,
            },
        .retirement = {.name = "retiring a configuration", .deliver = retire_unused},
    };
    list_init(&gateway->generations);
    registry_init(&gateway->registry);
    return gateway;
}

void gateway_destroy(struct gateway *gateway)
{
    for (size_t i = 0; i < gateway->loops.count; i++)
        lease_end(gateway->loops.items[i]);
    if (gateway->current)
        generation_release(gateway->current);
    mail_withdraw(gateway->control, &gateway->retirement);
    retire_unused(&gateway->retirement, 0);
    ASSERT(list_is_empty(&gateway->generations) && list_is_empty(&gateway->registry.all));

    access_log_destroy(gateway->admin.access_log);
    for (size_t i = 0; i < gateway->loops.count; i++)
        free(gateway->loops.items[i]);
    free(gateway->loops.items);
    free(gateway);
}

struct gateway_loop *gateway_add_loop(struct gateway *gateway, struct loop *loop)
{
    ASSERT(!gateway->current);
    const size_t index = gateway->loops.count++;
    struct gateway_loop *context = xmalloc(sizeof *context);
    *context = (struct gateway_loop){.gateway = gateway, .loop = loop, .index = index};
    gateway->loops.items =
        xrealloc(gateway->loops.items, gateway->loops.count * sizeof *gateway->loops.items);
    gateway->loops.items[index] = context;
    return context;
}

/* On the context's loop, while the control thread waits. */
static void take_current(void *argument)
{
    struct gateway_loop *context = argument;
    lease_begin(context, context->gateway->current);
}

bool gateway_apply(struct gateway *gateway, struct generation *generation, struct error *error)
{
    ASSERT(!generation->gateway);
    generation->registry = &gateway->registry;
    for (size_t i = 0; i < generation->pools.count; i++)
        if (!prepare_pool(generation, &generation->pools.items[i], error))
            return false;
    if (!access_log_configure(gateway->admin.access_log, generation->config->access_log, error))
        return false;
    access_log_choose(gateway->admin.access_log, &generation->config->access_log_fields);
    adopt(gateway, generation);

    struct generation *previous = gateway->current;
    gateway->current = generation_retain(generation);
    for (size_t i = 0; i < gateway->loops.count; i++)
        loop_call(gateway->loops.items[i]->loop, take_current, gateway->loops.items[i]);
    if (previous)
        generation_release(previous);
    return true;
}

void gateway_visit_supplies(const struct gateway *gateway, supply_visitor *visit, void *context)
{
    const struct generation *generation = gateway->current;
    for (size_t i = 0; i < generation->upstreams.count; i++)
        upstream_visit_supplies(generation->upstreams.items[i].upstream, visit, context);
    for (const struct dependency_list *list = generation->dependencies[DEPENDENCY_JWKS]; list;
         list = list->rest) {
        struct supply supply = {list->first->url, SUPPLY_IN_HAND};
        if (!list->first->has_ever_answered)
            supply.state = list->first->is_failing ? SUPPLY_FAILED : SUPPLY_AWAITED;
        visit(context, supply);
    }
}

void gateway_maintain(struct gateway *gateway, nanos now)
{
    if (!gateway->current)
        return;
    registry_sweep(&gateway->registry);
    registry_maintain(&gateway->registry);
    counters_maintain(gateway->current, now);
    access_log_maintain(gateway->admin.access_log, now);
}

void gateway_reopen_log(struct gateway *gateway)
{
    access_log_reopen(gateway->admin.access_log);
}

void gateway_set_phase(struct gateway *gateway, enum gateway_phase phase)
{
    atomic_store(&gateway->admin.phase, phase);
}
