#include "linkd/filters/resource.h"

#include <stdlib.h>

void registry_init(struct registry *registry)
{
    *registry = (struct registry){0};
    list_init(&registry->all);
}

struct resource *registry_hold(struct registry *registry, const struct resource_kind *kind,
                               const char *name)
{
    const size_t name_at = strlen(kind->name) + 1;
    char *key = xmalloc(name_at + strlen(name) + 1);
    stpcpy(stpcpy(stpcpy(key, kind->name), ":"), name);

    struct resource *resource = table_get(&registry->by_key, slice_of(key));
    if (resource) {
        free(key);
        return resource_retain(resource);
    }
    resource = xcalloc(1, kind->size);
    *resource = (struct resource){.kind = kind, .name = key + name_at, .holders = 1, .key = key};
    table_put(&registry->by_key, slice_of(key), resource);
    list_prepend(&registry->all, &resource->link);
    return resource;
}

void registry_maintain(struct registry *registry)
{
    LIST_FOR_EACH (link, &registry->all) {
        struct resource *resource = CONTAINER_OF(link, struct resource, link);
        if (resource->kind->maintain)
            resource->kind->maintain(resource);
    }
}

/* A table cannot forget a key, so it is built again. */
static void index_again(struct registry *registry)
{
    table_free(&registry->by_key);
    LIST_FOR_EACH (link, &registry->all) {
        struct resource *resource = CONTAINER_OF(link, struct resource, link);
        table_put(&registry->by_key, slice_of(resource->key), resource);
    }
}

void registry_sweep(struct registry *registry)
{
    bool any_destroyed = false;
    LIST_FOR_EACH (link, &registry->all) {
        struct resource *resource = CONTAINER_OF(link, struct resource, link);
        if (atomic_load(&resource->holders) > 0)
            continue;
        link_remove(link);
        resource->kind->destroy(resource);
        free(resource->key);
        free(resource);
        any_destroyed = true;
    }
    if (any_destroyed)
        index_again(registry);
}
