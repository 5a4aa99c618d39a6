#include "guard.h"

#include "linkd/router/path.h"
#include "linkd/router/router.h"

#include <stdlib.h>

/* The most bytes that all the readings of one path may come to. A path of 8 KiB always fits. */
#define READING_BUDGET ((NORMALISE_ALL + 1) * (8 * KIB))

/* One set of routes, with a trie for each set of the liberties that alter their patterns. */
struct view {
    unsigned relevant;
    struct trie *tries[NORMALISE_ALL + 1];
};

/* The routes to one upstream, under the paths that it sees. */
struct upstream_view {
    bool is_guarded, is_rewritten; /* it has tries only if both are so */
    struct view view;
};

struct guard {
    struct view front;
    ARRAY_OF(struct upstream_view) upstreams;
};

static bool is_subset(unsigned some, unsigned all)
{
    return (some & ~all) == 0;
}

static void view_add(struct view *view, const struct route *route, struct slice path)
{
    for (unsigned flags = 0; flags <= view->relevant; flags++) {
        if (!is_subset(flags, view->relevant))
            continue;
        if (!view->tries[flags])
            view->tries[flags] = trie_create(flags);
        trie_add(view->tries[flags], route, path);
    }
}

static void view_free(struct view *view)
{
    for (size_t i = 0; i < COUNT_OF(view->tries); i++)
        trie_destroy(view->tries[i]);
}

/* False if there is nothing to guard. */
static bool survey(struct guard *guard, const struct config *config)
{
    bool any_guarded = false;
    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route_settings *route = &config->routes.items[i];
        const unsigned relevant = path_normalisations(slice_of(route->path));
        any_guarded |= route->auth != NULL;
        guard->front.relevant |= relevant;
        if (!route->upstream)
            continue;
        struct upstream_view *behind = &guard->upstreams.items[route->upstream_index];
        behind->is_guarded |= route->auth != NULL;
        behind->is_rewritten |= route->strip_prefix != NULL;
        behind->view.relevant |= relevant | path_normalisations(slice_of(route->replace_prefix));
    }
    return any_guarded;
}

static struct view *view_behind(const struct guard *guard, const struct route *route)
{
    if (!route || !route->settings->upstream)
        return NULL;
    struct upstream_view *behind = &guard->upstreams.items[route->settings->upstream_index];
    return behind->is_guarded && behind->is_rewritten ? &behind->view : NULL;
}

/* Where its prefix falls on a `{name}` or a `*`, a route rewrites only some of its paths. */
static void add_as_rewritten(struct view *view, const struct route *route, struct arena *scratch)
{
    const struct slice pattern = slice_of(route->settings->path);
    const struct slice prefix = slice_of(route->settings->strip_prefix);
    struct slice rest = pattern, segment, wanted;
    bool rewrites_all = true;
    for (struct slice left = prefix; path_next_segment(&left, &wanted) && wanted.len;) {
        const bool takes_rest = slice_equal(rest, SLICE("/*"));
        rewrites_all &=
            !takes_rest && path_next_segment(&rest, &segment) && slice_equal(segment, wanted);
    }
    view_add(view, route, route_rewrite(route, ARENA_JOIN(scratch, prefix, rest), scratch));
    if (!rewrites_all)
        view_add(view, route, pattern);
}

struct guard *guard_create(const struct config *config, const struct route *routes)
{
    struct guard *guard = xcalloc(1, sizeof *guard);
    guard->upstreams.count = config->upstreams.count;
    guard->upstreams.items = xcalloc(guard->upstreams.count, sizeof *guard->upstreams.items);
    if (!survey(guard, config)) {
        guard_destroy(guard);
        return NULL;
    }

    struct arena scratch = {0};
    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route *route = &routes[i];
        view_add(&guard->front, route, slice_of(route->settings->path));
        struct view *behind = view_behind(guard, route);
        if (behind)
            add_as_rewritten(behind, route, &scratch);
    }
    arena_free(&scratch);
    return guard;
}

void guard_destroy(struct guard *guard)
{
    if (!guard)
        return;
    view_free(&guard->front);
    for (size_t i = 0; i < guard->upstreams.count; i++)
        view_free(&guard->upstreams.items[i].view);
    free(guard->upstreams.items);
    free(guard);
}

/* Whether whoever passes the check of `own` would pass that of `other`, which has one. */
static bool has_same_check(const struct route *own, const struct route *other)
{
    if (!own->settings->auth)
        return false;
    const struct forward_auth_settings *a = own->settings->auth->forward;
    const struct forward_auth_settings *b = other->settings->auth->forward;
    if (a && b)
        return a->upstream_index == b->upstream_index && strcmp(a->path, b->path) == 0;
    return own->keys == other->keys;
}

static int by_address(const void *a, const void *b)
{
    const struct route *left = *(const struct route *const *)a;
    const struct route *right = *(const struct route *const *)b;
    return (left > right) - (left < right);
}

/* Which other routes a reading must not reach. */
enum strictness {
    ANY_GUARDED,
    OTHERWISE_GUARDED, /* but not those with the same check or the same pattern as its own */
};

static bool is_barred(const struct pattern *pattern, const struct approach *approach,
                      enum strictness strictness)
{
    if (!pattern)
        return false;
    if (strictness == OTHERWISE_GUARDED &&
        bsearch(&approach->route, pattern->routes, pattern->count, sizeof *pattern->routes,
                by_address))
        return false;

    /* If no route takes the method then they all count, since the pattern itself would say no. */
    const struct route *chosen = pattern_choose(pattern, approach->method);
    const enum method_rank best = chosen ? route_rank(chosen, approach->method) : RANK_NONE;
    for (size_t i = 0; i < pattern->count; i++) {
        const struct route *other = pattern->routes[i];
        if (other->settings->auth && other != approach->route &&
            route_rank(other, approach->method) == best &&
            (strictness == ANY_GUARDED || !has_same_check(approach->route, other)))
            return true;
    }
    return false;
}

/* `path` is in `room`, which has a byte to spare. */
static struct slice toggle_final_slash(struct slice path, char *room)
{
    if (path.at[path.len - 1] != '/') {
        room[path.len++] = '/';
        return path;
    }
    while (path.len > 1 && path.at[path.len - 1] == '/')
        path.len--;
    return path;
}

static bool reading_is_barred(const struct trie *trie, const struct approach *approach,
                              enum strictness strictness, struct slice path, char *room)
{
    const struct pattern *pattern = trie_match(trie, approach->site, path);
    if (is_barred(pattern, approach, strictness))
        return true;
    if (!approach->route)
        return false;

    /* Many frameworks serve /admin/ as /admin, which a wildcard must not be left to catch. */
    const struct pattern *twin = trie_match(trie, approach->site, toggle_final_slash(path, room));
    return twin && (!pattern || twin->kind > pattern->kind) &&
           is_barred(twin, approach, OTHERWISE_GUARDED);
}

static enum reason view_check(const struct view *view, const struct approach *approach,
                              enum strictness strictness, struct slice path, struct arena *scratch)
{
    const unsigned relevant = view->relevant | path_normalisations(path);
    if (path.len << __builtin_popcount(relevant) > READING_BUDGET)
        return REASON_TARGET_TOO_LONG;

    char *room = arena_text(scratch, path.len + 1);
    for (unsigned flags = 0; flags <= relevant; flags++)
        if (is_subset(flags, relevant) &&
            reading_is_barred(view->tries[flags & view->relevant], approach, strictness,
                              path_normalise(path, flags, room), room))
            return REASON_BAD_REQUEST;
    return REASON_NONE;
}

enum reason guard_check(const struct guard *guard, const struct approach *approach,
                        struct arena *scratch)
{
    if (approach->path.at[0] != '/')
        return REASON_NONE; /* `*` names no resource */

    const enum reason reason =
        view_check(&guard->front, approach, ANY_GUARDED, approach->path, scratch);
    const struct view *behind = view_behind(guard, approach->route);
    if (reason || !behind)
        return reason;
    return view_check(behind, approach, OTHERWISE_GUARDED,
                      route_rewrite(approach->route, approach->path, scratch), scratch);
}
