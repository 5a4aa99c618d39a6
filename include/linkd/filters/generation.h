/* Everything that is built from one configuration, as filters see it. The gateway builds it.
 *
 * It is complete before any loop sees it, and then only `references` changes. The functions here
 * are for the control thread, until then. */
#pragma once

#include "linkd/exchange/subscription.h"
#include "linkd/filters/resource.h"
#include "linkd/pool/pool.h"
#include "linkd/router/router.h"

struct live_pool {
    const struct pool_settings *settings;
    struct pool *pool;
    struct resource *resource; /* which keeps `pool` alive */
    struct resource *counters;
    bool serves_routes; /* so it counts in the totals */
};

struct field_name {
    struct slice name;
    const struct field_name *next;
};

/* What upstreams that share a server have in common. */
struct service {
    const struct field_name *vouched; /* what authentication tells it, on any route */
};

struct live_upstream {
    const struct upstream_settings *settings;
    struct upstream_plan *plan;
    struct upstream *upstream;
    struct resource *resource; /* which keeps `upstream` alive */
    struct service *service;
};

enum dependency_kind { DEPENDENCY_JWKS, DEPENDENCY_STORE, DEPENDENCY_KINDS };

/* How an outside service that a filter leans on is doing. Only the control thread writes it. */
struct dependency {
    atomic_bool is_failing;
    _Atomic uint64_t failures;
    bool has_ever_answered;
    const char *url; /* of a key set */
};

struct dependency_list {
    const struct dependency *first;
    const struct dependency_list *rest;
};

static inline void dependency_note(struct dependency *dependency, bool has_answered)
{
    dependency->is_failing = !has_answered;
    dependency->failures += !has_answered;
    dependency->has_ever_answered |= has_answered;
}

struct generation {
    struct config *config;
    struct arena arena;

    /* As in `config`, and then the pools that filters added. */
    ARRAY_OF(struct live_pool) pools;
    ARRAY_OF(struct live_upstream) upstreams;
    ARRAY_OF(struct route) routes;
    struct router *router;
    const struct pipeline *pipelines; /* a list of all */
    const struct pipeline *unrouted;  /* for requests that have no route */
    struct resource *unrouted_counters;
    struct slice identity_header;
    bool caches, compresses, has_cors; /* on some route */
    bool uses_acme;

    struct table kept;
    struct cleanup *cleanups;

    /* These are NULL until it is applied, like each pool, upstream and resource. */
    struct gateway *gateway;
    struct registry *registry;
    struct cache *cache; /* it stays NULL unless some route caches */
    struct resource *cache_resource;
    struct loop *control;
    const struct dependency_list *dependencies[DEPENDENCY_KINDS];

    atomic_size_t references; /* one for each loop that uses it, and not for each request */
    struct link link;         /* among the gateway's */
};

/* How many pools `pools` has room for, beyond those of `config`. */
enum { FILTER_POOLS = 4 };

/* A pool of threads for work that would hold up a loop, unless it has one of that name already.
 * `name` outlives the generation. */
struct live_pool *generation_add_pool(struct generation *generation, const char *name,
                                      unsigned threads, unsigned queue);

/* What routes share, such as a file that several of them name, is kept under a kind and a key.
 * `destroy` may be NULL. */
void generation_keep(struct generation *generation, const char *kind, struct slice key,
                     void *object, void (*destroy)(void *object));
void *generation_find(const struct generation *generation, const char *kind, struct slice key);

/* Once it is applied: holds a resource for as long as the generation lives. */
struct resource *generation_hold(struct generation *generation, const struct resource_kind *kind,
                                 const char *name);

/* Once it is applied: has the statistics show a part of a resource that it holds. */
void generation_depend(struct generation *generation, enum dependency_kind kind,
                       const struct dependency *dependency);

/* Destroys all that it keeps, and lets go of all that it holds. */
void generation_clean_up(struct generation *generation);
