/* Groups of routes. A group is read once, and each route inside it points to the same values, so a
 * route costs the same however much it takes from its groups. */
#include "reader.h"

#include "linkd/config/checks.h"

/* Aliases could nest them deeper than a printed file may be. */
enum { MAX_GROUP_DEPTH = 8 };

static unsigned depth_of(const struct route_settings *group)
{
    return group ? 1 + depth_of(group->group) : 0;
}

static const struct entry *members_of(const struct node *item)
{
    return item->kind == NODE_MAPPING ? node_find(item, "routes") : NULL;
}

static void count_items(const struct node *list, size_t *routes, size_t *groups)
{
    for (size_t i = 0; i < list_length(list); i++) {
        const struct entry *members = members_of(list_item(list, i));
        ++*(members ? groups : routes);
        if (members)
            count_items(members->value, routes, groups);
    }
}

static struct route_settings *next_place(struct config *config, bool is_group)
{
    struct route_settings *route = is_group ? &config->groups.items[config->groups.count++]
                                            : &config->routes.items[config->routes.count++];
    route->is_group = is_group;
    return route;
}

/* For messages alone: it is the origin of no setting. */
static const struct origin *
members_origin(struct reader *reader, const struct route_settings *group, const struct node *key)
{
    struct origin *origin = ARENA_NEW(&reader->config->arena, struct origin);
    *origin = (struct origin){.parent = ORIGIN(reader, *group),
                              .label = "routes",
                              .source = key->source,
                              .line = key->line};
    return origin;
}

/* nginx's outer `location` serves what its inner ones leave. A group serves nothing, so its path
 * and its guards would silently cover less than they seem to. */
static bool check_path_is_taken(struct reader *reader, const struct route_settings *group,
                                size_t first_route)
{
    const struct config *config = reader->config;
    const struct origin *given = ORIGIN(reader, group->path);
    if (!given || given->is_inherited)
        return true;
    for (size_t i = first_route; i < config->routes.count; i++)
        if (strcmp(config->routes.items[i].path, group->path) == 0)
            return true;
    return refuse_at(reader, given,
                     "no route of the group has this path, and a group is neither a route nor a "
                     "prefix; add a route with that path to its `routes`, or leave the key out");
}

static bool read_members(struct reader *reader, const struct key *key, struct list_walk walk,
                         const struct route_settings *group)
{
    if (list_length(walk.list) == 0)
        return refuse_at(reader, walk.origin, "is empty; give at least one");
    if (depth_of(group) > MAX_GROUP_DEPTH)
        return refuse_at(reader, walk.origin, "groups are nested too deep; the limit is %d",
                         MAX_GROUP_DEPTH);
    for (; walk.index < list_length(walk.list); walk.index++) {
        const struct entry *members = members_of(list_item(walk.list, walk.index));
        struct route_settings *route = next_place(reader->config, members != NULL);
        route->group = group;
        if (!read_item(reader, key, &walk, route))
            return false;
        if (!members)
            continue;
        const struct list_walk inner = {members->value,
                                        .origin = members_origin(reader, route, members->key)};
        const size_t first_route = reader->config->routes.count;
        if (!read_members(reader, key, inner, route) ||
            !check_path_is_taken(reader, route, first_route))
            return false;
    }
    return true;
}

bool read_routes(struct reader *reader, const struct key *key, const struct node *node,
                 const struct origin *origin)
{
    struct config *config = reader->config;
    size_t routes = 0, groups = 0;
    count_items(node, &routes, &groups);
    if (!count_values(reader, routes + groups, origin))
        return false;
    config->routes.items = ARENA_ARRAY(&config->arena, struct route_settings, routes);
    config->groups.items = ARENA_ARRAY(&config->arena, struct route_settings, groups);
    return read_members(reader, key, (struct list_walk){node, .origin = origin}, NULL);
}

static const struct origin *origin_of(const struct reader *reader, const struct key *key,
                                      const struct route_settings *route)
{
    return origin_find(reader->config, (const char *)route + key->offset, key->size);
}

static void inherit(struct reader *reader, const struct key *key, struct route_settings *route)
{
    const struct origin *given = origin_of(reader, key, route->group);
    if (!given || origin_of(reader, key, route) || !key_applies(key, route))
        return;
    struct origin copy = *given;
    copy.place.at =
        memcpy((char *)route + key->offset, (const char *)route->group + key->offset, key->size);
    copy.is_inherited = true;
    origin_add(reader->config, copy);
}

/* In the order of the table, in which a key comes after those that decide whether it applies. */
static void inherit_keys(struct reader *reader, struct route_settings *route)
{
    const struct type *type = top_level_key("routes")->type;
    unsigned not_taken = IDENTIFIES | NESTS | ADDS_UP;
    for (const struct key *key = type->keys; key < type->keys + type->key_count; key++)
        if (origin_of(reader, key, route))
            not_taken |= key->flags & (ACTION | NEW_PATH);
    for (const struct key *key = type->keys; key < type->keys + type->key_count; key++)
        if (!(key->flags & not_taken))
            inherit(reader, key, route);
}

static const struct header_edits *unless_empty(const struct header_edits *edits)
{
    return header_edits_are_empty(edits) ? NULL : edits;
}

bool join_group(struct reader *reader, struct route_settings *route)
{
    const struct route_settings *group = route->group;
    inherit_keys(reader, route);
    if (route_proxies(route))
        route->request_headers.outer = unless_empty(&group->request_headers);
    route->response_headers.outer = unless_empty(&group->response_headers);
    route->access.outer = access_is_restricted(&group->access) ? &group->access : NULL;

    const struct origin *limit = ORIGIN(reader, route->access.rate_limit);
    if (limit && !route->access.rate_limit && access_has_rate_limit(route->access.outer))
        return refuse_at(reader, limit,
                         "can't lift the limit of its group, since access rules add up; move the "
                         "route out of the group");
    return true;
}
