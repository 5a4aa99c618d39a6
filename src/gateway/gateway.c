/* What outlives a reload, on the control thread.
 *
 * A pool or an upstream belongs jointly to the generations that have its name. The first of them
 * creates it, the newest configures it, and the last to go destroys it. */
#include "internal.h"

#include "linkd/accesslog/access_log.h"
#include "linkd/admin/counters.h"
#include "linkd/base/table.h"

#include <stdlib.h>

/* The pools and upstreams of the gateway's generations, by name. */
struct census {
    struct table pools, upstreams;
};

static struct census take_census(const struct gateway *gateway)
{
    struct census census = {0};
    LIST_FOR_EACH (link, &gateway->generations) {
        const struct generation *generation = CONTAINER_OF(link, struct generation, link);
        for (size_t i = 0; i < generation->pools.count; i++) {
            const struct live_pool *live = &generation->pools.items[i];
            table_put(&census.pools, slice_of(live->settings->name), live->pool);
        }
        for (size_t i = 0; i < generation->upstreams.count; i++) {
            const struct live_upstream *live = &generation->upstreams.items[i];
            table_put(&census.upstreams, slice_of(live->settings->name), live->upstream);
        }
    }
    return census;
}

static void census_free(struct census *census)
{
    table_free(&census->pools);
    table_free(&census->upstreams);
}

static void adopt(struct gateway *gateway, struct generation *generation)
{
    struct census census = take_census(gateway);
    for (size_t i = 0; i < generation->upstreams.count; i++) {
        struct live_upstream *live = &generation->upstreams.items[i];
        live->upstream = table_get(&census.upstreams, slice_of(live->settings->name));
        if (live->upstream)
            upstream_configure(live->upstream, live->plan);
        else
            live->upstream = upstream_create(gateway->control, live->plan);
    }
    for (size_t i = 0; i < generation->pools.count; i++) {
        struct live_pool *live = &generation->pools.items[i];
        live->pool = table_get(&census.pools, slice_of(live->settings->name));
        if (live->pool)
            pool_configure(live->pool, live->settings);
        else
            live->pool = pool_create(live->settings);
    }
    census_free(&census);

    counters_attach(gateway->admin.counters, generation);
    generation->gateway = gateway;
    list_append(&gateway->generations, &generation->link);
}

static void retire(struct gateway *gateway, struct generation *generation)
{
    link_remove(&generation->link);
    counters_detach(gateway->admin.counters, generation);

    struct census others = take_census(gateway);
    for (size_t i = 0; i < generation->pools.count; i++) {
        const struct live_pool *live = &generation->pools.items[i];
        if (!table_get(&others.pools, slice_of(live->settings->name)))
            pool_destroy(live->pool);
    }
    for (size_t i = 0; i < generation->upstreams.count; i++) {
        const struct live_upstream *live = &generation->upstreams.items[i];
        if (!table_get(&others.upstreams, slice_of(live->settings->name)))
            upstream_destroy(live->upstream);
    }
    census_free(&others);
    generation_destroy(generation);
}

static void retire_unused(struct mail *mail, unsigned bits)
{
    (void)bits;
    struct gateway *gateway = CONTAINER_OF(mail, struct gateway, retirement);
    LIST_FOR_EACH (link, &gateway->generations) {
        struct generation *generation = CONTAINER_OF(link, struct generation, link);
        if (atomic_load(&generation->references) == 0)
            retire(gateway, generation);
    }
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
                .counters = counters_create(),
                .access_log = access_log_create(),
                .phase = PHASE_SERVING,
            },
        .retirement = {.name = "retiring a configuration", .deliver = retire_unused},
    };
    list_init(&gateway->generations);
    return gateway;
}

void gateway_destroy(struct gateway *gateway)
{
    if (gateway->current)
        generation_release(gateway->current);
    mail_withdraw(gateway->control, &gateway->retirement);
    retire_unused(&gateway->retirement, 0);
    ASSERT(list_is_empty(&gateway->generations));

    access_log_destroy(gateway->admin.access_log);
    counters_destroy(gateway->admin.counters);
    for (size_t i = 0; i < gateway->loops.count; i++)
        free(gateway->loops.items[i]);
    free(gateway->loops.items);
    free(gateway);
}

struct loop_context *gateway_add_loop(struct gateway *gateway, struct loop *loop)
{
    ASSERT(!gateway->current);
    const size_t index = gateway->loops.count++;
    struct loop_context *context = xmalloc(sizeof *context);
    *context = (struct loop_context){.gateway = gateway, .loop = loop, .index = index};
    gateway->loops.items =
        xrealloc(gateway->loops.items, gateway->loops.count * sizeof *gateway->loops.items);
    gateway->loops.items[index] = context;
    return context;
}

/* On the context's loop, while the control thread waits. */
static void take_current(void *argument)
{
    struct loop_context *context = argument;
    context->generation = context->gateway->current;
}

bool gateway_apply(struct gateway *gateway, struct generation *generation, struct error *error)
{
    ASSERT(!generation->gateway);
    if (!access_log_configure(gateway->admin.access_log, generation->config->access_log, error))
        return false;
    adopt(gateway, generation);

    struct generation *previous = gateway->current;
    gateway->current = generation_retain(generation);
    for (size_t i = 0; i < gateway->loops.count; i++)
        loop_call(gateway->loops.items[i]->loop, take_current, gateway->loops.items[i]);
    if (previous)
        generation_release(previous);
    return true;
}

static void maintain_pools(const struct gateway *gateway, nanos now)
{
    struct table done = {0};
    LIST_FOR_EACH (link, &gateway->generations) {
        const struct generation *generation = CONTAINER_OF(link, struct generation, link);
        for (size_t i = 0; i < generation->pools.count; i++) {
            const struct live_pool *live = &generation->pools.items[i];
            const struct slice name = slice_of(live->settings->name);
            if (!table_get(&done, name))
                pool_maintain(live->pool, now);
            table_put(&done, name, live->pool);
        }
    }
    table_free(&done);
}

void gateway_maintain(struct gateway *gateway, nanos now)
{
    if (!gateway->current)
        return;
    maintain_pools(gateway, now);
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
