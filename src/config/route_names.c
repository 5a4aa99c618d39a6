/* Gives every route a name of its own, which depends on the file's order only for ties. */
#include "reader.h"

#include "wording.h"

#include "linkd/base/random.h"

#include <inttypes.h>

/* Leaves room for a number, within what a name may be. */
enum { DEFAULT_NAME_MAX = 240 };

enum detail { HOST_AND_PATH, WITH_METHODS, WITH_LISTENER, DETAIL_COUNT };

/* A name is shown everywhere, so it takes `${NAME}` as it was written. */
static struct slice public_text(struct reader *reader, const char *const *member)
{
    const struct origin *origin = ORIGIN(reader, *member);
    return origin && origin->from_environment ? origin->written : slice_of(*member);
}

/* The conditions' names, since their values may be secret. */
static struct slice describe_when(struct reader *reader, const struct when_settings *when)
{
    const struct name_values lists[] = {when->headers, when->cookies, when->query};
    struct slice text = when->path ? public_text(reader, &when->path) : SLICE("");
    for (size_t list = 0; list < COUNT_OF(lists); list++)
        for (size_t i = 0; i < lists[list].count && text.len < DEFAULT_NAME_MAX; i++)
            text = ARENA_JOIN(&reader->scratch, text, slice_of(text.len ? "," : ""),
                              slice_of(lists[list].items[i].name));
    return clipped(text, DEFAULT_NAME_MAX);
}

static struct slice propose(struct reader *reader, const struct route_settings *route,
                            enum detail detail)
{
    struct arena *scratch = &reader->scratch;
    struct slice name = public_text(reader, &route->path);
    if (route->host.count)
        name = ARENA_JOIN(scratch, public_text(reader, &route->host.items[0]), name);
    if (route->when)
        name = ARENA_JOIN(scratch, name, SLICE(" when "), describe_when(reader, route->when));
    if (route->is_group)
        name = ARENA_JOIN(scratch, slice_of(name.len ? "group " : "group"), name);
    for (size_t i = route->methods.count; detail >= WITH_METHODS && i-- > 0;)
        name = ARENA_JOIN(scratch, public_text(reader, &route->methods.items[i]),
                          slice_of(i + 1 == route->methods.count ? " " : ","),
                          clipped(name, DEFAULT_NAME_MAX));
    if (detail >= WITH_LISTENER && route->listener)
        name = ARENA_JOIN(scratch, name, SLICE(" on "), public_text(reader, &route->listener));
    return clipped(name, DEFAULT_NAME_MAX);
}

static void give_name(struct reader *reader, struct table *taken, struct route_settings *route,
                      struct slice name)
{
    name = arena_copy(&reader->config->arena, name);
    route->name = route->access.owner = name.at;
    table_put(taken, name, route);
}

static size_t *counter_of(struct reader *reader, struct table *counts, struct slice name)
{
    size_t *count = table_get(counts, name);
    if (!count) {
        count = ARENA_NEW(&reader->scratch, size_t);
        table_put(counts, name, count);
    }
    return count;
}

/* Names each route that this much detail tells from all the others. */
static void name_distinct(struct reader *reader, struct table *taken, struct route_settings *routes,
                          size_t count, enum detail detail)
{
    struct table counts = {0};
    for (size_t i = 0; i < count; i++)
        if (!routes[i].name)
            ++*counter_of(reader, &counts, propose(reader, &routes[i], detail));
    for (size_t i = 0; i < count; i++) {
        if (routes[i].name)
            continue;
        const struct slice name = propose(reader, &routes[i], detail);
        if (*counter_of(reader, &counts, name) == 1 && !table_get(taken, name))
            give_name(reader, taken, &routes[i], name);
    }
    table_free(&counts);
}

static uint64_t digest_of_set(struct strings texts)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < texts.count; i++)
        sum += random_mix(slice_hash_stable(slice_of(texts.items[i])));
    return sum;
}

/* Of the requests that it takes, which no other route shares. It is the same on every replica. */
static uint64_t digest_of_route(const struct route_settings *route)
{
    const char *const texts[] = {route->path, route->listener,
                                 route->when ? route->when->text : NULL};
    uint64_t digest = random_mix(digest_of_set(route->host)) ^ digest_of_set(route->methods);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        digest = random_mix(digest) ^ slice_hash_stable(slice_of(texts[i]));
    return digest;
}

/* A group goes by just one of its routes, so that most edits to them leave it the same. */
static void digest_all(const struct config *config, uint64_t *routes, uint64_t *groups)
{
    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route_settings *route = &config->routes.items[i];
        uint64_t digest = routes[i] = digest_of_route(route);
        for (const struct route_settings *group = route->group; group; group = group->group) {
            uint64_t *greatest = &groups[group - config->groups.items];
            digest = random_mix(digest);
            *greatest = MAX(*greatest, digest);
        }
    }
}

/* A reload may give a number to another route, so a digest stands for it in a budget's owner. */
static void number_the_rest(struct reader *reader, struct table *taken,
                            struct route_settings *routes, size_t count, const uint64_t *digests)
{
    struct table counts = {0};
    for (size_t i = 0; i < count; i++) {
        struct route_settings *route = &routes[i];
        if (route->name)
            continue;
        const struct slice stem = propose(reader, route, WITH_LISTENER);
        struct slice name = stem;
        for (size_t *number = counter_of(reader, &counts, stem); table_get(taken, name);)
            name = arena_printf(&reader->scratch, "%.*s #%zu", SLICE_ARG(stem), ++*number + 1);
        give_name(reader, taken, route, name);
        route->access.owner =
            arena_printf(&reader->config->arena, "%.*s #%016" PRIx64, SLICE_ARG(stem), digests[i])
                .at;
    }
    table_free(&counts);
}

static bool take_given_names(struct reader *reader, struct table *taken,
                             struct route_settings *routes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct route_settings *route = &routes[i];
        if (!route->name)
            continue;
        const struct route_settings *other = table_get(taken, slice_of(route->name));
        const struct origin *origin = ORIGIN(reader, route->name);
        struct position_text line;
        if (other)
            return refuse_at(reader, origin,
                             "%s already names the route on %s; each needs a name of its own",
                             written_at(reader, origin),
                             position_describe(other->position, route->position, &line));
        route->access.owner = route->name;
        table_put(taken, slice_of(route->name), route);
    }
    return true;
}

static void name_the_rest(struct reader *reader, struct table *taken, struct route_settings *routes,
                          size_t count, const uint64_t *digests)
{
    for (enum detail detail = 0; detail < DETAIL_COUNT; detail++)
        name_distinct(reader, taken, routes, count, detail);
    number_the_rest(reader, taken, routes, count, digests);
}

bool name_routes(struct reader *reader)
{
    const struct config *config = reader->config;
    struct table taken = {0};
    const bool unique =
        take_given_names(reader, &taken, config->groups.items, config->groups.count) &&
        take_given_names(reader, &taken, config->routes.items, config->routes.count);
    if (unique) {
        uint64_t *routes = ARENA_ARRAY(&reader->scratch, uint64_t, config->routes.count);
        uint64_t *groups = ARENA_ARRAY(&reader->scratch, uint64_t, config->groups.count);
        digest_all(config, routes, groups);
        name_the_rest(reader, &taken, config->routes.items, config->routes.count, routes);
        name_the_rest(reader, &taken, config->groups.items, config->groups.count, groups);
    }
    table_free(&taken);
    return unique;
}
