/* One trie, whose first level is the listener, whose second is the host, and whose others are the
 * segments of the path. A search takes the most specific branch, and backs out of a dead end.
 *
 * The first listener and host with a match wins, unless a later one has a guard on a more specific
 * path: a site's catch-all must not hide the guards that were written for every site. */
#include "linkd/router/trie.h"

#include "choice.h"

#include "linkd/base/table.h"
#include "linkd/router/path.h"

#include <stdlib.h>

#define MAX_HOST 255 /* as in the DNS; of a longer one, only a wildcard can match the end */

struct node {
    struct table exact; /* `*.example.com` is here as `.example.com` */
    struct node *any;   /* no listener, no host, or `{name}` */
    struct pattern *ends_here, *takes_rest;
    struct node *made_before;
};

struct trie {
    struct arena arena;
    unsigned flags;
    bool has_guard;
    size_t longest_host;
    struct node *root, *last_made;
};

static struct node *make_node(struct trie *trie)
{
    struct node *node = ARENA_NEW(&trie->arena, struct node);
    node->made_before = trie->last_made;
    trie->last_made = node;
    return node;
}

struct trie *trie_create(unsigned flags)
{
    struct trie *trie = xcalloc(1, sizeof *trie);
    trie->flags = flags;
    trie->root = make_node(trie);
    return trie;
}

void trie_destroy(struct trie *trie)
{
    if (!trie)
        return;
    for (struct node *node = trie->last_made; node; node = node->made_before)
        table_free(&node->exact);
    arena_free(&trie->arena);
    free(trie);
}

static struct node *any_branch(struct trie *trie, struct node *node)
{
    if (!node->any)
        node->any = make_node(trie);
    return node->any;
}

static struct node *exact_branch(struct trie *trie, struct node *node, struct slice key)
{
    struct node *branch = table_get(&node->exact, key);
    if (!branch) {
        branch = make_node(trie);
        table_put(&node->exact, arena_copy(&trie->arena, key), branch);
    }
    return branch;
}

/* A path on its way into the trie. */
struct cursor {
    struct node *node;
    char *specificity; /* the end of a text that has one letter for each segment */
};

/* A search tries the greatest first. */
enum { BY_REST = 'a', BY_NAME, BY_LITERAL, BY_END };

/* To a trie with flags one segment may be several, or none. */
static void add_literal(struct trie *trie, struct cursor *at, struct slice literal, bool is_last)
{
    const struct slice path = ARENA_JOIN(&trie->arena, SLICE("/"), literal);
    struct slice rest = path_normalise(path, trie->flags, arena_text(&trie->arena, path.len));
    for (struct slice segment; path_next_segment(&rest, &segment);) {
        if (segment.len || is_last) {
            at->node = exact_branch(trie, at->node, segment);
            *at->specificity++ = BY_LITERAL;
        }
    }
}

static struct pattern *join_pattern(struct trie *trie, struct pattern **slot,
                                    const struct route *route)
{
    if (!*slot)
        *slot = ARENA_NEW(&trie->arena, struct pattern);
    struct pattern *pattern = *slot;
    if (pattern->count && pattern->routes[pattern->count - 1] == route)
        return pattern;

    if (pattern->count == pattern->capacity) {
        pattern->capacity = MAX(2 * pattern->capacity, 1);
        const struct route **routes =
            ARENA_ARRAY(&trie->arena, const struct route *, pattern->capacity);
        for (size_t i = 0; i < pattern->count; i++)
            routes[i] = pattern->routes[i];
        pattern->routes = routes;
    }
    pattern->routes[pattern->count++] = route;
    pattern->names_host = route->settings->host.count > 0;
    pattern->has_guard |= route_is_guard(route);
    pattern->has_conditions |= route->settings->when || route->settings->rewrite;
    trie->has_guard |= pattern->has_guard;
    return pattern;
}

static void add_path(struct trie *trie, struct node *node, const struct route *route,
                     struct slice rest)
{
    char *const specificity = arena_text(&trie->arena, rest.len + 2);
    struct cursor at = {node, specificity};
    enum pattern_kind kind = PATTERN_LITERAL;
    for (struct slice segment; path_next_segment(&rest, &segment);) {
        if (rest.len == 0 && slice_equal(segment, SLICE("*"))) {
            kind = PATTERN_OPEN_ENDED;
        } else if (slice_starts_with(segment, SLICE("{"))) {
            at.node = any_branch(trie, at.node);
            *at.specificity++ = BY_NAME;
            kind = PATTERN_NAMED;
        } else {
            add_literal(trie, &at, segment, rest.len == 0);
        }
    }
    const bool takes_rest = kind == PATTERN_OPEN_ENDED;
    at.specificity[0] = takes_rest ? BY_REST : BY_END;
    at.specificity[1] = '\0';

    struct pattern *pattern =
        join_pattern(trie, takes_rest ? &at.node->takes_rest : &at.node->ends_here, route);
    pattern->kind = kind;
    pattern->specificity = specificity;
}

void trie_add(struct trie *trie, const struct route *route, struct slice path)
{
    const struct route_settings *settings = route->settings;
    struct node *hosts = settings->listener
                             ? exact_branch(trie, trie->root, slice_of(settings->listener))
                             : any_branch(trie, trie->root);
    if (settings->host.count == 0)
        add_path(trie, any_branch(trie, hosts), route, path);
    for (size_t i = 0; i < settings->host.count; i++) {
        const char *host = settings->host.items[i];
        trie->longest_host = MAX(trie->longest_host, MIN(strlen(host), MAX_HOST));
        add_path(trie, exact_branch(trie, hosts, slice_of(host + (host[0] == '*'))), route, path);
    }
}

static bool routes_tie(const struct route *a, const struct route *b)
{
    const struct when_settings *first = a->settings->when, *second = b->settings->when;
    if (first != second && (!first || !second || strcmp(first->text, second->text) != 0))
        return false;
    const struct strings *methods = &a->settings->methods;
    for (size_t i = 0; i < methods->count; i++)
        if (route_rank(b, slice_of(methods->items[i])) == RANK_NAMED)
            return true;
    return methods->count == 0 && b->settings->methods.count == 0;
}

static bool pattern_has_tie(const struct pattern *pattern, const struct route *tied[2])
{
    for (size_t later = 1; pattern && later < pattern->count; later++)
        for (size_t earlier = 0; earlier < later; earlier++) {
            tied[0] = pattern->routes[earlier];
            tied[1] = pattern->routes[later];
            if (routes_tie(tied[0], tied[1]))
                return true;
        }
    return false;
}

bool trie_find_tie(const struct trie *trie, const struct route *tied[2])
{
    for (const struct node *node = trie->last_made; node; node = node->made_before)
        if (pattern_has_tie(node->ends_here, tied) || pattern_has_tie(node->takes_rest, tied))
            return true;
    return false;
}

static const struct route *one_too_many(const struct pattern *pattern)
{
    for (size_t i = 0, count = 0; pattern && i < pattern->count; i++)
        if (pattern->routes[i]->settings->when && ++count > MAX_CONDITIONAL_ROUTES)
            return pattern->routes[i];
    return NULL;
}

const struct route *trie_find_excess(const struct trie *trie)
{
    const struct route *found = NULL;
    for (const struct node *node = trie->last_made; node && !found; node = node->made_before) {
        found = one_too_many(node->ends_here);
        found = found ? found : one_too_many(node->takes_rest);
    }
    return found;
}

static const struct pattern *if_it_applies(const struct pattern *pattern,
                                           const struct route_lookup *lookup)
{
    if (!pattern || (lookup->needs_method && !pattern_choose(pattern, lookup)))
        return NULL;
    return !pattern->has_conditions || pattern_applies(pattern, lookup) ? pattern : NULL;
}

/* It recurses no deeper than the longest pattern. */
static const struct pattern *match_path(const struct node *node, struct slice rest,
                                        const struct route_lookup *lookup)
{
    if (!node)
        return NULL;
    struct slice segment;
    const struct pattern *found = NULL;
    if (!path_next_segment(&rest, &segment)) {
        found = if_it_applies(node->ends_here, lookup);
    } else {
        found = match_path(table_get(&node->exact, segment), rest, lookup);
        if (!found && segment.len)
            found = match_path(node->any, rest, lookup);
    }
    return found ? found : if_it_applies(node->takes_rest, lookup);
}

struct search {
    const struct trie *trie;
    const struct route_lookup *lookup;
    struct match match;
    const struct route *route; /* the first match's choice */
    const char *to_beat;       /* the specificity that a guard must exceed */
};

/* On the same path, only a condition that the first match lacks makes a guard the more specific.
 * A method that none of an authenticating pattern's routes takes is that pattern's to refuse. */
static bool would_be_hidden(const struct search *search, const struct pattern *pattern,
                            bool is_same_path)
{
    const struct route_lookup *lookup = search->lookup;
    struct guard_context context = guard_context_of(pattern, lookup);
    context.own_is_exception = false; /* it is the first match that would hide them */
    for (size_t i = 0; i < pattern->count; i++) {
        const struct route *other = pattern->routes[i];
        const bool is_at_stake =
            is_same_path
                ? other->settings->when && route_hides(search->route, other, lookup->method)
                : routes_share_service(other, search->route) ||
                      (route_refuses(other) && route_rank(other, lookup->method));
        const bool is_outdone =
            route_has_same_check(search->route, other) && route_lets_past(other, search->route);
        if (is_at_stake && !is_outdone && guard_is_in_force(other, &context))
            return true;
    }
    return false;
}

static void displace(struct displaced *displaced, const struct route *route, struct arena *scratch)
{
    const struct route **items = ARENA_ARRAY(scratch, const struct route *, displaced->count + 1);
    for (size_t i = 0; i < displaced->count; i++)
        items[i] = displaced->items[i];
    items[displaced->count++] = route;
    displaced->items = items;
}

/* `route` is the choice of `pattern`, and may be NULL. */
static void take_over(struct search *search, const struct pattern *pattern,
                      const struct route *route)
{
    struct match *match = &search->match;
    const struct route *previous = pattern_choose(match->pattern, search->lookup);
    if (previous && !search->lookup->is_lax)
        displace(&match->displaced, previous, search->lookup->scratch);
    match->pattern = pattern;
    match->has_conflict = false;
    for (size_t i = 0; route && i < match->displaced.count; i++)
        match->has_conflict |= route_lets_past(route, match->displaced.items[i]);
}

/* An open route that leads to the same service exempts its path from the guards that come later. */
static void consider_later(struct search *search, const struct pattern *pattern)
{
    const int order = strcmp(pattern->specificity, search->to_beat);
    if (order < 0 || (order == 0 && !pattern->has_conditions))
        return;
    const struct route *route = pattern_choose(pattern, search->lookup);
    if (pattern->has_guard && would_be_hidden(search, pattern, order == 0))
        take_over(search, pattern, route);
    else if (!route || route->service != search->route->service)
        return;
    search->to_beat = pattern->specificity;
}

/* These return true once the search is over. */

static bool search_paths(struct search *search, const struct node *paths)
{
    const struct route_lookup *lookup = search->lookup;
    const struct pattern *pattern = paths && slice_equal(lookup->path, SLICE("*"))
                                        ? if_it_applies(paths->takes_rest, lookup)
                                        : match_path(paths, lookup->path, lookup);
    if (!pattern)
        return false;
    if (search->match.pattern) {
        consider_later(search, pattern);
        return false;
    }
    search->match.pattern = pattern;
    search->to_beat = pattern->specificity;
    search->route = search->trie->has_guard ? pattern_choose(pattern, lookup) : NULL;
    return search->route == NULL;
}

/* The host itself, and then each of its endings that starts with a dot, from the longest. */
static bool search_named_hosts(struct search *search, const struct node *hosts, struct slice host)
{
    char lower[MAX_HOST + 1];
    const struct slice ending =
        slice_from(host, host.len - MIN(host.len, search->trie->longest_host + 1));
    for (size_t i = 0; i < ending.len; i++)
        lower[i] = ascii_lower(ending.at[i]);

    for (struct slice key = {lower, ending.len}; key.len;) {
        if (search_paths(search, table_get(&hosts->exact, key)))
            return true;
        key = slice_from(key, 1);
        key = slice_from(key, slice_find(key, '.'));
    }
    return false;
}

static bool search_hosts(struct search *search, const struct node *hosts, struct slice host)
{
    return hosts && ((hosts->exact.count && search_named_hosts(search, hosts, host)) ||
                     search_paths(search, hosts->any));
}

struct match trie_match(const struct trie *trie, const struct route_lookup *lookup)
{
    struct search search = {.trie = trie, .lookup = lookup};
    if (!search_hosts(&search, table_get(&trie->root->exact, lookup->arrival->listener),
                      lookup->host))
        search_hosts(&search, trie->root->any, lookup->host);
    return search.match;
}
