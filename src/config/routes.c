/* The rules for a route: within itself, and against the names that it refers to. */
#include "reader.h"

#include "wording.h"

bool route_proxies(const void *section)
{
    return ((const struct route_settings *)section)->upstream != NULL;
}

bool route_uses_a_pool(const void *section)
{
    const struct route_settings *route = section;
    return route->upstream || (route->auth && route->auth->forward);
}

bool route_passes_path(const void *section)
{
    return ((const struct route_settings *)section)->respond == NULL;
}

bool route_strips(const void *section)
{
    return ((const struct route_settings *)section)->strip_prefix != NULL;
}

bool response_has_content(const void *section)
{
    const unsigned status = ((const struct fixed_response *)section)->status;
    return status != 204 && status != 205 && status != 304;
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

static bool check_no_repeat(struct reader *reader, const struct strings *list)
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

bool finish_redirect(struct reader *reader, const struct origin *origin, void *section)
{
    (void)origin;
    const struct redirect_settings *redirect = section;
    if (redirect->status <= 303 || redirect->status >= 307)
        return true;
    return refuse_at(reader, ORIGIN(reader, redirect->status),
                     "%u is not a redirect; expected 301, 302, 303, 307 or 308", redirect->status);
}

bool finish_auth(struct reader *reader, const struct origin *origin, void *section)
{
    const struct auth_settings *auth = section;
    if (!!auth->api_keys + !!auth->basic + !!auth->jwt + !!auth->forward != 1)
        return refuse_at(reader, origin,
                         "expected exactly one of api_keys, basic, jwt and forward");
    return !auth->forward || check_no_repeat(reader, &auth->forward->copy_headers);
}

/* Whether some path that matches `pattern` starts with the whole segments of `prefix`. */
static bool can_start_with(struct slice pattern, struct slice prefix)
{
    struct slice wanted, segment;
    while (slice_next(&prefix, '/', &wanted)) {
        if (!slice_next(&pattern, '/', &segment))
            return false;
        if (slice_equal(segment, SLICE("*")))
            return true;
        if (!slice_equal(segment, wanted) && !slice_starts_with(segment, SLICE("{")))
            return false;
    }
    return true;
}

static bool check_prefix(struct reader *reader, const struct route_settings *route)
{
    const struct origin *origin = ORIGIN(reader, route->strip_prefix);
    if (!origin)
        return true;
    if (strcmp(route->strip_prefix, "/") == 0 && !route->replace_prefix)
        return refuse_at(reader, origin, "would do nothing here; / needs a replace_prefix");
    if (can_start_with(slice_of(route->path), slice_of(route->strip_prefix)))
        return true;
    return refuse_at(reader, origin,
                     "would do nothing here: no path that matches %s starts with the segments %s",
                     written_at(reader, ORIGIN(reader, route->path)), written_at(reader, origin));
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

bool finish_route(struct reader *reader, const struct origin *origin, void *section)
{
    struct route_settings *route = section;
    route->position = origin_position(origin);
    const int actions =
        (route->upstream != NULL) + (route->redirect != NULL) + (route->respond != NULL);
    if (actions != 1)
        return refuse_at(reader, origin, "has %s of upstream, redirect and respond; expected one",
                         actions ? "several" : "none");
    const struct origin *buffer = ORIGIN(reader, route->buffer_request);
    route->gathers_body = !buffer || buffer->is_auto;
    if (route->gathers_body)
        route->buffer_request = 64 * KIB;
    if (!route->pool)
        route->pool = route->upstream;
    return check_no_repeat(reader, &route->host) && check_no_repeat(reader, &route->methods) &&
           check_prefix(reader, route) && check_host_edit(reader, &route->request_headers.set);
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

/* `name` is a member of the settings, and may hold NULL. */
static bool look_up(struct reader *reader, const struct directory *directory,
                    const char *const *name, size_t *index)
{
    if (!*name)
        return true;
    const char **found = table_get(&directory->by_name, slice_of(*name));
    if (found) {
        *index = (size_t)(found - directory->names);
        return true;
    }

    struct choices choices = {.word = slice_of(*name)};
    for (size_t i = 0; i < directory->count; i++)
        if (directory->names[i])
            choices_offer(&choices, directory->names[i]);
    const struct origin *origin = ORIGIN(reader, *name);
    return refuse_at(reader, origin, "%s names no %s; %s", written_at(reader, origin),
                     directory->noun,
                     choices_advice(&choices, &reader->scratch, directory->plural));
}

bool link_routes(struct reader *reader)
{
    const struct config *config = reader->config;
    struct directory upstreams = {.noun = "upstream", .plural = "upstreams"};
    struct directory pools = {.noun = "pool", .plural = "pools"};
    struct directory listeners = {.noun = "listener", .plural = "named listeners"};
    DIRECTORY_FILL(&upstreams, &reader->scratch, config->upstreams, struct upstream_settings);
    DIRECTORY_FILL(&pools, &reader->scratch, config->pools, struct pool_settings);
    DIRECTORY_FILL(&listeners, &reader->scratch, config->listen, struct listener_settings);

    bool linked = true;
    for (size_t i = 0; i < config->routes.count && linked; i++) {
        struct route_settings *route = &config->routes.items[i];
        struct forward_auth_settings *forward =
            route->auth ? (struct forward_auth_settings *)route->auth->forward : NULL;
        size_t listener_index;
        linked = look_up(reader, &upstreams, &route->upstream, &route->upstream_index) &&
                 look_up(reader, &pools, &route->pool, &route->pool_index) &&
                 look_up(reader, &listeners, &route->listener, &listener_index);
        if (linked && forward)
            linked = look_up(reader, &upstreams, &forward->upstream, &forward->upstream_index) &&
                     look_up(reader, &pools, &forward->upstream, &forward->pool_index);
    }
    table_free(&upstreams.by_name);
    table_free(&pools.by_name);
    table_free(&listeners.by_name);
    return linked;
}
