/* The rules for a route: within itself, and against the names that it refers to. */
#include "reader.h"

#include "wording.h"

/* A group may have any key, which those of its routes take that can use it. */

bool route_is_unsplit(const void *section)
{
    return ((const struct route_settings *)section)->split.count == 0;
}

bool route_proxies(const void *section)
{
    const struct route_settings *route = section;
    return route->is_group || route->upstream || route->split.count;
}

bool route_has_one_upstream(const void *section)
{
    return route_proxies(section) && route_is_unsplit(section);
}

bool route_uses_a_pool(const void *section)
{
    const struct route_settings *route = section;
    return route_proxies(route) || (route->auth && route->auth->forward);
}

bool route_passes_path(const void *section)
{
    const struct route_settings *route = section;
    return route_proxies(route) || (route->redirect && route->redirect->keep_path);
}

bool route_strips(const void *section)
{
    const struct route_settings *route = section;
    return route->is_group || route->strip_prefix;
}

/* Whether a route or a group gives this key itself, so that it has not been checked yet. */
static bool is_own(const struct origin *origin)
{
    return origin && !origin->is_inherited;
}

/* Whether `name` was seen before, in any letter case. */
static bool is_repeated(struct reader *reader, struct table *seen, const char *name)
{
    const struct slice lower = arena_copy_lower(&reader->scratch, slice_of(name));
    const bool repeated = table_get(seen, lower) != NULL;
    table_put(seen, lower, (void *)lower.at);
    return repeated;
}

/* The origin of the first of `list` that is in `seen` or earlier in the list. It frees `seen`. */
static const struct origin *find_repeat(struct reader *reader, struct table *seen,
                                        const struct strings *list)
{
    const struct origin *repeat = NULL;
    for (size_t i = 0; i < list->count && !repeat; i++)
        if (is_repeated(reader, seen, list->items[i]))
            repeat = ORIGIN(reader, list->items[i]);
    table_free(seen);
    return repeat;
}

bool check_no_repeat(struct reader *reader, const struct strings *list)
{
    const struct origin *repeat = find_repeat(reader, &(struct table){0}, list);
    return !repeat || refuse_at(reader, repeat, "%s is listed twice", written_at(reader, repeat));
}

bool finish_header_edits(struct reader *reader, const struct origin *origin, void *section)
{
    (void)origin;
    const struct header_edits *edits = section;
    struct table seen = {0};
    const struct origin *repeat = NULL;
    for (size_t i = 0; i < edits->set.count; i++)
        if (is_repeated(reader, &seen, edits->set.items[i].name) && !repeat)
            repeat = ORIGIN(reader, edits->set.items[i].value);
    const struct origin *removed = find_repeat(reader, &seen, &edits->remove);
    return !(repeat || removed) ||
           refuse_at(reader, repeat ? repeat : removed,
                     "this header is already set or removed; name each once, in any letter case");
}

bool finish_auth(struct reader *reader, const struct origin *origin, void *section)
{
    const struct auth_settings *auth = section;
    if (!!auth->api_keys + !!auth->basic + !!auth->jwt + !!auth->forward != 1)
        return refuse_at(reader, origin,
                         "expected exactly one of api_keys, basic, jwt and forward");
    return !auth->forward || check_no_repeat(reader, &auth->forward->copy_headers);
}

static bool check_host_edit(struct reader *reader, const struct name_values *set)
{
    for (size_t i = 0; i < set->count; i++) {
        const struct name_value *header = &set->items[i];
        if (slice_equal_nocase(slice_of(header->name), SLICE("Host")) &&
            (!*header->value || strpbrk(header->value, " \t/?#@\\")))
            return refuse_at(reader, ORIGIN(reader, header->value),
                             "expected a host, perhaps with a port");
    }
    return true;
}

static bool check_action(struct reader *reader, const struct origin *origin,
                         const struct route_settings *route)
{
    const int actions =
        !!route->upstream + !route_is_unsplit(route) + !!route->redirect + !!route->respond;
    const struct origin *split = ORIGIN(reader, route->split);
    if (split && route->split.count == 0)
        return refuse_at(reader, split,
                         "names no upstream; expected weights, as in {stable: 95, canary: 5}");
    if (actions == 1 || (actions == 0 && route->is_group))
        return true;
    return refuse_at(reader, origin,
                     "has %s of upstream, split, redirect and respond; expected one",
                     actions ? "several" : "none");
}

static bool check_lists(struct reader *reader, const struct route_settings *route)
{
    return (!is_own(ORIGIN(reader, route->host)) || check_no_repeat(reader, &route->host)) &&
           (!is_own(ORIGIN(reader, route->methods)) || check_no_repeat(reader, &route->methods)) &&
           check_host_edit(reader, &route->request_headers.set);
}

bool finish_route(struct reader *reader, const struct origin *origin, void *section)
{
    struct route_settings *route = section;
    route->position = origin_position(origin);
    if (route->group && !join_group(reader, route))
        return false;
    if (!route->path && !route->is_group)
        return refuse_at(reader, origin, "the key \"path\" is required");
    if (!check_action(reader, origin, route) || !check_lists(reader, route) ||
        (route->split.count && !make_arms(reader, route)))
        return false;
    if (route->is_group)
        return true;

    const struct origin *buffer = ORIGIN(reader, route->buffer_request);
    route->buffer_is_auto = !buffer || buffer->is_auto;
    if (route->buffer_is_auto)
        route->buffer_request = 64 * KIB;
    if (!route->pool)
        route->pool = route->upstream;
    return check_targets(reader, route);
}

/* The things of one kind that a route may name. */
struct directory {
    const char *noun, *plural;
    const char **names;
    size_t count;
    struct table by_name;
};

static void directory_fill(struct directory *directory, struct arena *arena, const void *items,
                           size_t count, size_t stride, size_t name_offset)
{
    directory->names = ARENA_ARRAY(arena, const char *, count);
    directory->count = count;
    for (size_t i = 0; i < count; i++) {
        directory->names[i] = item_name((const char *)items + i * stride + name_offset);
        if (directory->names[i])
            table_put(&directory->by_name, slice_of(directory->names[i]), &directory->names[i]);
    }
}

#define DIRECTORY_FILL(directory, arena, list, type) \
    directory_fill(directory, arena, (list).items, (list).count, sizeof(type), offsetof(type, name))

/* `name` may be NULL. `origin` is where it was written. */
static bool look_up_at(struct reader *reader, const struct directory *directory, const char *name,
                       const struct origin *origin, size_t *index)
{
    if (!name)
        return true;
    const char **found = table_get(&directory->by_name, slice_of(name));
    if (found) {
        *index = (size_t)(found - directory->names);
        return true;
    }

    struct choices choices = {.word = slice_of(name)};
    for (size_t i = 0; i < directory->count; i++)
        if (directory->names[i])
            choices_offer(&choices, directory->names[i]);
    const bool is_key = origin->label == name;
    return refuse_at(reader, origin, "%s names no %s; %s",
                     is_key ? quoted(&reader->scratch, slice_of(name)) : written_at(reader, origin),
                     directory->noun,
                     choices_advice(&choices, &reader->scratch, directory->plural));
}

/* `name` is a member of the settings. */
static bool look_up(struct reader *reader, const struct directory *directory,
                    const char *const *name, size_t *index)
{
    return look_up_at(reader, directory, *name, ORIGIN(reader, *name), index);
}

struct directories {
    struct directory upstreams, pools, listeners;
};

static bool link_arms(struct reader *reader, const struct directories *known,
                      const struct route_settings *route)
{
    for (size_t i = 0, index; i < route->split.count; i++) {
        const struct name_value *share = &route->split.items[i];
        if (!look_up_at(reader, &known->upstreams, share->name, ORIGIN(reader, share->value),
                        &index))
            return false;
    }
    for (size_t i = 0; route->arms && !route->is_group && i < route->arms->count; i++) {
        struct split_arm *arm = &route->arms->items[i];
        ASSERT(look_up(reader, &known->upstreams, &arm->upstream, &arm->upstream_index) &&
               look_up(reader, &known->pools, &arm->upstream, &arm->pool_index));
    }
    return true;
}

/* A pool exists only once a route uses it, so those of a group are left to its routes. */
static bool link_route(struct reader *reader, const struct directories *known,
                       struct route_settings *route)
{
    struct forward_auth_settings *forward =
        route->auth ? (struct forward_auth_settings *)route->auth->forward : NULL;
    size_t listener_index;
    if (!link_arms(reader, known, route) ||
        !look_up(reader, &known->upstreams, &route->upstream, &route->upstream_index) ||
        !look_up(reader, &known->listeners, &route->listener, &listener_index) ||
        (forward &&
         !look_up(reader, &known->upstreams, &forward->upstream, &forward->upstream_index)))
        return false;
    return route->is_group ||
           (look_up(reader, &known->pools, &route->pool, &route->pool_index) &&
            (!forward || look_up(reader, &known->pools, &forward->upstream, &forward->pool_index)));
}

bool link_routes(struct reader *reader)
{
    const struct config *config = reader->config;
    struct directories known = {
        .upstreams = {.noun = "upstream", .plural = "upstreams"},
        .pools = {.noun = "pool", .plural = "pools"},
        .listeners = {.noun = "listener", .plural = "named listeners"},
    };
    DIRECTORY_FILL(&known.upstreams, &reader->scratch, config->upstreams, struct upstream_settings);
    DIRECTORY_FILL(&known.pools, &reader->scratch, config->pools, struct pool_settings);
    DIRECTORY_FILL(&known.listeners, &reader->scratch, config->listen, struct listener_settings);

    bool linked = true;
    for (size_t i = 0; i < config->groups.count && linked; i++)
        linked = link_route(reader, &known, &config->groups.items[i]);
    for (size_t i = 0; i < config->routes.count && linked; i++)
        linked = link_route(reader, &known, &config->routes.items[i]);
    table_free(&known.upstreams.by_name);
    table_free(&known.pools.by_name);
    table_free(&known.listeners.by_name);
    return linked;
}
