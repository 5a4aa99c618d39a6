#include "guard.h"

#include "choice.h"

#include "linkd/router/path.h"
#include "linkd/router/target.h"

#include <stdlib.h>

/* The most bytes that all the readings of one path may come to. */
#define READING_BUDGET (256 * KIB)

/* One set of routes, with a trie for each set of the normalisations that alter their patterns. */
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

    /* The routes that pass a path on as it is, which tell whose paths a guard covers. It is empty
     * unless some route rewrites, and some guard is held_as_written(). */
    struct view verbatim;
    bool any_held_as_written, any_rewrites;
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

static bool rewrites(const struct route *route)
{
    return route->settings->strip_prefix || route->settings->rewrite;
}

/* Whether a rewritten target is held against this guard as a client's would be. One that refuses is
 * in no service's view, and there a more specific pattern would hide one that has `when`. */
static bool held_as_written(const struct route *route)
{
    return route_refuses(route) ||
           (route->settings->when && route_is_guard(route) && !rewrites(route));
}

static void survey(struct guard *guard, const struct route *route, struct arena *scratch)
{
    const struct route_settings *settings = route->settings;
    const unsigned relevant = path_normalisations(slice_of(settings->path), scratch);
    guard->front.relevant |= relevant;
    guard->any_held_as_written |= held_as_written(route);
    if (route->service == NO_SERVICE)
        return;
    guard->verbatim.relevant |= relevant;
    guard->any_rewrites |= rewrites(route);

    struct service_view *behind = &guard->services.items[route->service];
    behind->is_guarded |= route_is_guard(route);
    behind->is_rewritten |= rewrites(route);
    behind->view.relevant |=
        relevant | path_normalisations(route_pattern_behind(settings, scratch), scratch);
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
    const struct route_settings *settings = route->settings;
    view_add(view, route, route_pattern_behind(settings, scratch));
    if (!path_has_prefix(slice_of(settings->path), slice_of(settings->strip_prefix), scratch))
        view_add(view, route, slice_of(settings->path));
}

static void add_route(struct guard *guard, const struct route *route, struct arena *scratch)
{
    const struct slice path = slice_of(route->settings->path);
    view_add(&guard->front, route, path);
    struct view *behind = view_behind(guard, route);
    if (behind)
        add_as_rewritten(behind, route, scratch);
    if (guard->any_held_as_written && guard->any_rewrites && route->service != NO_SERVICE &&
        !rewrites(route))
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

/* Which other routes a reading must not reach. */
enum strictness {
    ANY_GUARDED,       /* but not those whose checks are all from a group of its own */
    OTHERWISE_GUARDED, /* but not those with the same check or the same pattern as its own */
    AS_WRITTEN,        /* only those held_as_written(), on the paths of its own service */
};

/* A guard with `when` stands beside open routes by design, so it bars only what would get round it.
 */
static bool stands_in_the_way(const struct route *other, const struct guard_context *context,
                              enum strictness strictness)
{
    const struct route *own = context->lookup->own;
    if (other == own || (strictness == AS_WRITTEN && !held_as_written(other)) ||
        !guard_is_in_force(other, context))
        return false;
    if (context->lookup->needs_method)
        return route_bypasses(own, other) && (route_refuses(other) || route_lets_past(own, other));
    if (other->settings->when)
        return route_bypasses(own, other);
    if (strictness == OTHERWISE_GUARDED)
        return !context->has_own && !route_has_same_check(own, other);
    return !(own && route_has_same_check(own, other) &&
             (own->settings->when || checks_are_shared(own->settings, other->settings)));
}

static bool is_barred(const struct pattern *pattern, const struct route_lookup *reading,
                      enum strictness strictness)
{
    if (!pattern || !pattern->has_guard)
        return false;
    const struct guard_context context = guard_context_of(pattern, reading);
    for (size_t i = 0; i < pattern->count; i++) {
        if (stands_in_the_way(pattern->routes[i], &context, strictness)) {
            *reading->barred_by = pattern->routes[i];
            return true;
        }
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

/* One reading of a path, held against one view. */
struct check {
    const struct guard *guard;
    const struct view *view;
    enum strictness strictness;
    struct route_lookup reading;
    size_t budget;
    unsigned flags;
};

static const struct pattern *view_match(const struct view *view, const struct check *check)
{
    return trie_match(view->tries[check->flags & view->relevant], &check->reading).pattern;
}

static bool is_own_services(const struct check *check)
{
    const struct pattern *pattern = view_match(&check->guard->verbatim, check);
    for (size_t i = 0; pattern && i < pattern->count; i++)
        if (routes_share_service(pattern->routes[i], check->reading.own))
            return true;
    return false;
}

/* A route whose own pattern is rewritten into a guarded one was written to lead there. */
static bool is_meant(struct check check, const struct pattern *refused)
{
    struct arena *scratch = check.reading.scratch;
    const struct route_settings *route = check.reading.own->settings;
    const struct slice own = route->rewrite
                                 ? (struct slice){route->rewrite, strcspn(route->rewrite, "?")}
                                 : route_pattern_behind(route, scratch);
    struct request written = *check.reading.request;
    written.target = slice_of(route->rewrite);
    check.reading.request = &written;
    check.reading.path = path_normalise(own, check.flags, arena_text(scratch, own.len));
    return view_match(check.view, &check) == refused &&
           is_barred(refused, &check.reading, AS_WRITTEN);
}

static bool bars(const struct check *check, const struct pattern *pattern,
                 enum strictness strictness)
{
    if (check->strictness != AS_WRITTEN)
        return is_barred(pattern, &check->reading, strictness);
    return is_barred(pattern, &check->reading, AS_WRITTEN) && !is_meant(*check, pattern);
}

/* Many frameworks serve /admin/ as /admin, which a wildcard must not be left to catch. Nor must a
 * final slash be enough to fail a guard's `when.path`. */
static bool twin_is_barred(struct check *check, const struct pattern *pattern, char *room)
{
    const size_t len = check->reading.path.len;
    check->reading.path = toggle_final_slash(check->reading.path, room);
    const struct pattern *twin = view_match(check->view, check);
    if (!twin)
        return false;
    const bool is_rival = !pattern || twin->kind > pattern->kind ||
                          (twin->has_conditions && check->reading.path.len < len &&
                           strcmp(twin->specificity, pattern->specificity) == 0);
    return is_rival && bars(check, twin, OTHERWISE_GUARDED);
}

static bool reading_is_barred(struct check *check, char *room)
{
    if (check->flags & NORMALISE_TWICE && path_climbs(check->reading.path))
        return true;
    if (check->strictness == AS_WRITTEN && !is_own_services(check))
        return false;
    const struct pattern *pattern = view_match(check->view, check);
    return bars(check, pattern, check->strictness) ||
           (check->reading.own && twin_is_barred(check, pattern, room));
}

static enum reason check_readings(struct check *check, const struct view *view,
                                  enum strictness strictness, struct slice path)
{
    check->view = view;
    check->strictness = strictness;
    check->reading.is_behind = view != &check->guard->front;
    const unsigned relevant = view->relevant | path_normalisations(path, check->reading.scratch);
    if (path.len << __builtin_popcount(relevant) > check->budget)
        return REASON_TARGET_TOO_LONG;

    char *room = arena_text(check->reading.scratch, path.len + 1);
    for (check->flags = relevant;; check->flags = (check->flags - 1) & relevant) { /* each subset */
        check->reading.path = path_normalise(path, check->flags, room);
        if (reading_is_barred(check, room))
            return REASON_BAD_REQUEST;
        if (check->flags == 0)
            return REASON_NONE;
    }
}

/* With the target that the upstream goes by, whose query a `rewrite` may have added to. */
static struct request request_behind(const struct guard_query *query)
{
    const struct route_lookup *sent = &query->lookup;
    struct request seen = *sent->request;
    seen.target = route_target(sent->own->settings, sent->request, sent->arrival, sent->scratch);
    seen.path = query->is_path_from_header ? sent->path : slice_before(seen.target, '?');
    return seen;
}

enum reason guard_check(const struct guard *guard, const struct guard_query *query)
{
    const struct route *route = query->lookup.own;
    if (query->lookup.path.at[0] != '/')
        return REASON_NONE; /* `*` names no resource */
    struct check check = {
        .guard = guard, .reading = query->lookup, .budget = READING_BUDGET / (1 + query->rivals)};
    check.reading.is_lax = true;
    enum reason reason = check_readings(&check, &guard->front, ANY_GUARDED, query->lookup.path);
    if (reason || !route || route->service == NO_SERVICE)
        return reason;

    const struct view *behind = view_behind(guard, route);
    const struct request seen = request_behind(query);
    check.reading.request = &seen;
    if (behind)
        reason = check_readings(&check, behind, OTHERWISE_GUARDED, seen.path);
    if (!reason && rewrites(route) && guard->verbatim.tries)
        reason = check_readings(&check, &guard->front, AS_WRITTEN, seen.path);
    return reason;
}
