#include "guard.h"

#include "linkd/router/path.h"
#include "linkd/router/router.h"

#include <stdlib.h>

/* The most bytes that all the readings of one path may come to. */
#define READING_BUDGET (256 * KIB)

/* One set of routes, with a trie for each set of the liberties that alter their patterns. */
struct view {
    unsigned relevant;
    struct trie **tries; /* by their flags; NULL until it has a route */
};

/* The routes to one service, under the paths that it sees. */
struct service_view {
    bool is_guarded, is_rewritten; /* it has tries only if both are so */
    struct view view;
};

struct guard {
    struct view front;
    ARRAY_OF(struct service_view) services;

    /* The routes that pass a path on as it is, which tell whose paths a refusing route covers. It
     * is empty unless some route refuses and some route rewrites. */
    struct view verbatim;
    bool any_refuses, any_rewrites;
};

static bool is_subset(unsigned some, unsigned all)
{
    return (some & ~all) == 0;
}

static void view_add(struct view *view, const struct route *route, struct slice path)
{
    if (!view->tries)
        view->tries = xcalloc(view->relevant + 1, sizeof(struct trie *));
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
    for (size_t i = 0; view->tries && i <= view->relevant; i++)
        trie_destroy(view->tries[i]);
    free(view->tries);
}

static void survey(struct guard *guard, const struct route *route, struct arena *scratch)
{
    const struct route_settings *settings = route->settings;
    const unsigned relevant = path_normalisations(slice_of(settings->path), scratch);
    guard->front.relevant |= relevant;
    guard->any_refuses |= route_refuses(route);
    if (route->service == NO_SERVICE)
        return;
    guard->verbatim.relevant |= relevant;
    guard->any_rewrites |= settings->strip_prefix != NULL;

    struct service_view *behind = &guard->services.items[route->service];
    behind->is_guarded |= route_is_guard(route);
    behind->is_rewritten |= settings->strip_prefix != NULL;
    behind->view.relevant |=
        relevant | path_normalisations(slice_of(settings->replace_prefix), scratch);
}

static struct view *view_behind(const struct guard *guard, const struct route *route)
{
    if (!route || route->service == NO_SERVICE)
        return NULL;
    struct service_view *behind = &guard->services.items[route->service];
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

static void add_route(struct guard *guard, const struct route *route, struct arena *scratch)
{
    const struct slice path = slice_of(route->settings->path);
    view_add(&guard->front, route, path);
    struct view *behind = view_behind(guard, route);
    if (behind)
        add_as_rewritten(behind, route, scratch);
    if (guard->any_refuses && guard->any_rewrites && route->service != NO_SERVICE &&
        !route->settings->strip_prefix)
        view_add(&guard->verbatim, route, path);
}

struct guard *guard_create(const struct config *config, const struct route *routes)
{
    bool any_guard = false;
    for (size_t i = 0; i < config->routes.count; i++)
        any_guard |= route_is_guard(&routes[i]);
    if (!any_guard)
        return NULL;

    struct guard *guard = xcalloc(1, sizeof *guard);
    guard->services.count = config->upstreams.count;
    guard->services.items = xcalloc(guard->services.count, sizeof *guard->services.items);
    struct arena scratch = {0};
    for (size_t i = 0; i < config->routes.count; i++)
        survey(guard, &routes[i], &scratch);
    for (size_t i = 0; i < config->routes.count; i++)
        add_route(guard, &routes[i], &scratch);
    arena_free(&scratch);
    return guard;
}

void guard_destroy(struct guard *guard)
{
    if (!guard)
        return;
    view_free(&guard->front);
    view_free(&guard->verbatim);
    for (size_t i = 0; i < guard->services.count; i++)
        view_free(&guard->services.items[i].view);
    free(guard->services.items);
    free(guard);
}

/* Whether whoever passes the check of `own` would pass that of `other`, which is a guard. */
static bool has_same_check(const struct route *own, const struct route *other)
{
    return route_refuses(other) ? route_refuses(own) : checks_cover(own->settings, other->settings);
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
    REFUSING,          /* only those that refuse what would else have gone to its own service */
};

static bool is_barred(const struct pattern *pattern, const struct approach *approach,
                      enum strictness strictness)
{
    if (!pattern || !pattern->has_guard)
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
        if ((strictness == REFUSING ? route_refuses(other) : route_is_guard(other)) &&
            other != approach->route && route_rank(other, approach->method) == best &&
            (strictness != OTHERWISE_GUARDED || !has_same_check(approach->route, other)))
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

static const struct pattern *view_match(const struct view *view, unsigned flags,
                                        const struct approach *approach, struct slice path)
{
    return trie_match(view->tries[flags & view->relevant], approach->site, approach->method, path);
}

/* One path, held against one view. */
struct check {
    const struct guard *guard;
    const struct approach *approach;
    const struct view *view;
    enum strictness strictness;
    struct arena *scratch;
};

static bool is_own_services(const struct check *check, unsigned flags, struct slice path)
{
    const struct pattern *pattern =
        view_match(&check->guard->verbatim, flags, check->approach, path);
    for (size_t i = 0; pattern && i < pattern->count; i++)
        if (pattern->routes[i]->service == check->approach->route->service)
            return true;
    return false;
}

/* A route whose own pattern is rewritten into a refused one was written to lead there. */
static bool is_meant(const struct check *check, unsigned flags, const struct pattern *refused)
{
    const struct route *route = check->approach->route;
    struct slice own = route_rewrite(route, slice_of(route->settings->path), check->scratch);
    own = path_normalise(own, flags, arena_text(check->scratch, own.len));
    return view_match(check->view, flags, check->approach, own) == refused;
}

static bool bars(const struct check *check, unsigned flags, const struct pattern *pattern,
                 enum strictness strictness)
{
    if (check->strictness != REFUSING)
        return is_barred(pattern, check->approach, strictness);
    return is_barred(pattern, check->approach, REFUSING) && !is_meant(check, flags, pattern);
}

static bool reading_is_barred(const struct check *check, unsigned flags, struct slice path,
                              char *room)
{
    const struct approach *approach = check->approach;
    if (flags & NORMALISE_TWICE && path_climbs(path))
        return true;
    if (check->strictness == REFUSING && !is_own_services(check, flags, path))
        return false;
    const struct pattern *pattern = view_match(check->view, flags, approach, path);
    if (bars(check, flags, pattern, check->strictness))
        return true;
    if (!approach->route)
        return false;

    /* Many frameworks serve /admin/ as /admin, which a wildcard must not be left to catch. */
    const struct pattern *twin =
        view_match(check->view, flags, approach, toggle_final_slash(path, room));
    return twin && (!pattern || twin->kind > pattern->kind) &&
           bars(check, flags, twin, OTHERWISE_GUARDED);
}

static enum reason check_readings(struct check check, const struct view *view,
                                  enum strictness strictness, struct slice path)
{
    check.view = view;
    check.strictness = strictness;
    const unsigned relevant = view->relevant | path_normalisations(path, check.scratch);
    if (path.len << __builtin_popcount(relevant) > READING_BUDGET)
        return REASON_TARGET_TOO_LONG;

    char *room = arena_text(check.scratch, path.len + 1);
    for (unsigned flags = relevant;; flags = (flags - 1) & relevant) { /* each subset */
        if (reading_is_barred(&check, flags, path_normalise(path, flags, room), room))
            return REASON_BAD_REQUEST;
        if (flags == 0)
            return REASON_NONE;
    }
}

/* `seen` is the path that the upstream goes by. */
static enum reason check_path(struct check check, struct slice seen)
{
    const struct route *route = check.approach->route;
    const struct view *front = &check.guard->front, *behind = view_behind(check.guard, route);
    enum reason reason = check_readings(check, front, ANY_GUARDED, check.approach->path);
    if (!reason && behind)
        reason = check_readings(check, behind, OTHERWISE_GUARDED, seen);
    if (!reason && route && route->service != NO_SERVICE && route->settings->strip_prefix &&
        check.guard->verbatim.tries)
        reason = check_readings(check, front, REFUSING, seen);
    return reason;
}

enum reason guard_check(const struct guard *guard, const struct approach *approach,
                        struct arena *scratch)
{
    if (approach->path.at[0] != '/')
        return REASON_NONE; /* `*` names no resource */
    const bool is_rewritten = approach->route && !approach->is_path_from_header;
    return check_path((struct check){.guard = guard, .approach = approach, .scratch = scratch},
                      is_rewritten ? route_rewrite(approach->route, approach->path, scratch)
                                   : approach->path);
}
