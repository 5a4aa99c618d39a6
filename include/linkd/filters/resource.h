/* What outlives a reload: pools, upstreams, counters, and any such state of a filter.
 *
 * A resource is known by its kind and name. The first generation that holds it makes it, the newest
 * configures it, and the control thread destroys it once nothing holds it. */
#pragma once

#include "linkd/base/list.h"
#include "linkd/base/slice.h"
#include "linkd/base/table.h"

#include <stdatomic.h>

struct resource;

struct resource_kind {
    const char *name;
    size_t size;                         /* of a struct that begins with a `struct resource` */
    void (*maintain)(struct resource *); /* about once a second; may be NULL */
    void (*destroy)(struct resource *);  /* frees what it points to */
};

struct resource {
    const struct resource_kind *kind;
    const char *name;
    atomic_size_t holders;
    struct link link;
    char *key;
};

/* It and the functions that take it are the control thread's. */
struct registry {
    struct list all; /* the newest first */
    struct table by_key;
};

void registry_init(struct registry *registry);

/* Holds the resource of that name. All that follows the `struct resource` of a new one is zero. */
struct resource *registry_hold(struct registry *registry, const struct resource_kind *kind,
                               const char *name);

void registry_maintain(struct registry *registry);

/* Destroys what nothing holds. An empty registry has nothing else to free. */
void registry_sweep(struct registry *registry);

/* Any thread that already holds it, if only through a generation. */
static inline struct resource *resource_retain(struct resource *resource)
{
    atomic_fetch_add_explicit(&resource->holders, 1, memory_order_relaxed);
    return resource;
}

/* Any thread. */
static inline void resource_release(struct resource *resource)
{
    atomic_fetch_sub(&resource->holders, 1);
}
