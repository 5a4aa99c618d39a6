/* Gives every route a name of its own, which depends on the file's order only for ties. */
#include "reader.h"

#include "wording.h"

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
    route->name = name.at;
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

static void number_the_rest(struct reader *reader, struct table *taken,
                            struct route_settings *routes, size_t count)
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
        table_put(taken, slice_of(route->name), route);
    }
    return true;
}

static void name_the_rest(struct reader *reader, struct table *taken, struct route_settings *routes,
                          size_t count)
{
    for (enum detail detail = 0; detail < DETAIL_COUNT; detail++)
        name_distinct(reader, taken, routes, count, detail);
    number_the_rest(reader, taken, routes, count);
}

bool name_routes(struct reader *reader)
{
    const struct config *config = reader->config;
    struct table taken = {0};
    const bool unique =
        take_given_names(reader, &taken, config->groups.items, config->groups.count) &&
        take_given_names(reader, &taken, config->routes.items, config->routes.count);
    if (unique) {
        name_the_rest(reader, &taken, config->routes.items, config->routes.count);
        name_the_rest(reader, &taken, config->groups.items, config->groups.count);
        for (size_t i = 0; i < config->groups.count; i++)
            config->groups.items[i].access.name = config->groups.items[i].name;
    }
    table_free(&taken);
    return unique;
}
