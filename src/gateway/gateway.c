/* What outlives a reload, on the control thread.
 *
 * A pool or an upstream belongs jointly to the generations that have its name. The first of them
 * creates it, the newest configures it, and the last to go destroys it. */
#include "internal.h"

#include "access_log.h"
#include "tally.h"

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
        const struct pool_hooks none = {0};
        live->pool = table_get(&census.pools, slice_of(live->settings->name));
        if (live->pool)
            pool_configure(live->pool, live->settings);
        else
            live->pool = pool_create(live->settings,
                                     live == generation->compression ? none : upstream_pool_hooks);
    }
    census_free(&census);

    tallies_attach(gateway->tallies, generation);
    generation->gateway = gateway;
    list_append(&gateway->generations, &generation->link);
}

static void retire(struct gateway *gateway, struct generation *generation)
{
    link_remove(&generation->link);
    tallies_detach(gateway->tallies, generation);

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
        .describe = describe,
        .describe_context = context,
        .tallies = tallies_create(),
        .access_log = access_log_create(),
        .phase = PHASE_SERVING,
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

    access_log_destroy(gateway->access_log);
    tallies_destroy(gateway->tallies);
    for (size_t i = 0; i < gateway->ports.count; i++)
        free(gateway->ports.items[i]);
    free(gateway->ports.items);
    free(gateway);
}

struct gateway_port *gateway_add_port(struct gateway *gateway, struct loop *loop)
{
    ASSERT(!gateway->current);
    const size_t index = gateway->ports.count++;
    struct gateway_port *port = xmalloc(sizeof *port);
    *port = (struct gateway_port){.gateway = gateway, .loop = loop, .index = index};
    gateway->ports.items =
        xrealloc(gateway->ports.items, gateway->ports.count * sizeof *gateway->ports.items);
    gateway->ports.items[index] = port;
    return port;
}

/* On the port's loop, while the control thread waits. */
static void take_current(void *argument)
{
    struct gateway_port *port = argument;
    port->generation = port->gateway->current;
}

bool gateway_apply(struct gateway *gateway, struct generation *generation, struct error *error)
{
    ASSERT(!generation->gateway);
    if (!access_log_configure(gateway->access_log, generation->config->access_log, error))
        return false;
    adopt(gateway, generation);

    struct generation *previous = gateway->current;
    gateway->current = generation_retain(generation);
    for (size_t i = 0; i < gateway->ports.count; i++)
        loop_call(gateway->ports.items[i]->loop, take_current, gateway->ports.items[i]);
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
    tallies_maintain(gateway->current, now);
    access_log_maintain(gateway->access_log, now);
}

void gateway_reopen_log(struct gateway *gateway)
{
    access_log_reopen(gateway->access_log);
}

void gateway_set_phase(struct gateway *gateway, enum gateway_phase phase)
{
    atomic_store(&gateway->phase, phase);
}
