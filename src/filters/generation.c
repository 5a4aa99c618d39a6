/* What filters may add to a generation while it is built. */
#include "linkd/filters/generation.h"

struct cleanup {
    void *object;
    void (*run)(void *object);
    struct cleanup *next;
};

struct live_pool *generation_add_pool(struct generation *generation, const char *name,
                                      unsigned threads, unsigned queue)
{
    struct live_pool *added = generation_find(generation, "pool", slice_of(name));
    if (added)
        return added;
    struct pool_settings *settings = ARENA_NEW(&generation->arena, struct pool_settings);
    *settings = (struct pool_settings){
        .name = name,
        .threads = threads,
        .max_threads = threads,
        .requests_per_thread = 1,
        .max_in_flight = threads,
        .queue = queue,
        .thread_idle = NEVER,
        .is_internal = true,
    };
    ASSERT(generation->pools.count < generation->config->pools.count + FILTER_POOLS);
    added = &generation->pools.items[generation->pools.count++];
    added->settings = settings;
    generation_keep(generation, "pool", slice_of(name), added, NULL);
    return added;
}

static void add_cleanup(struct generation *generation, void *object, void (*run)(void *))
{
    struct cleanup *cleanup = ARENA_NEW(&generation->arena, struct cleanup);
    *cleanup = (struct cleanup){object, run, generation->cleanups};
    generation->cleanups = cleanup;
}

static struct slice full_key(const char *kind, struct slice key, struct arena *arena)
{
    return ARENA_JOIN(arena, slice_of(kind), SLICE(":"), key);
}

void generation_keep(struct generation *generation, const char *kind, struct slice key,
                     void *object, void (*destroy)(void *))
{
    table_put(&generation->kept, full_key(kind, key, &generation->arena), object);
    if (destroy)
        add_cleanup(generation, object, destroy);
}

void *generation_find(const struct generation *generation, const char *kind, struct slice key)
{
    struct arena scratch = {0};
    void *object = table_get(&generation->kept, full_key(kind, key, &scratch));
    arena_free(&scratch);
    return object;
}

static void release(void *resource)
{
    resource_release(resource);
}

struct resource *generation_hold(struct generation *generation, const struct resource_kind *kind,
                                 const char *name)
{
    struct resource *resource = registry_hold(generation->registry, kind, name);
    add_cleanup(generation, resource, release);
    return resource;
}

void generation_depend(struct generation *generation, enum dependency_kind kind,
                       const struct dependency *dependency)
{
    struct dependency_list *list = ARENA_NEW(&generation->arena, struct dependency_list);
    *list = (struct dependency_list){dependency, generation->dependencies[kind]};
    generation->dependencies[kind] = list;
}

void generation_clean_up(struct generation *generation)
{
    for (const struct cleanup *each = generation->cleanups; each; each = each->next)
        each->run(each->object);
    table_free(&generation->kept);
}
