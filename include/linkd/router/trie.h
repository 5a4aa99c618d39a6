/* Finds the routes for a listener, a host and a path, at a cost that does not grow with their
 * number. Once it is built, any thread may ask. */
#pragma once

#include "linkd/router/route.h"

/* The routes that share a listener, a host and a path pattern, in the order of their addresses. */
struct pattern {
    const struct route **routes;
    size_t count, capacity;
    enum pattern_kind { PATTERN_OPEN_ENDED, PATTERN_NAMED, PATTERN_LITERAL } kind;
    bool names_host, has_guard;

    /* Of two patterns that match one path, the more specific has the greater text. */
    const char *specificity;
};

/* Where a request arrived. */
struct site {
    struct slice listener; /* its name; may be empty */
    struct slice host;     /* as host_name() gives it */
};

/* Its patterns are spelled as path_normalise() does with `flags`. */
struct trie *trie_create(unsigned flags);
void trie_destroy(struct trie *trie);

/* Files `route` under its listener and hosts, and `path`. Routes come in the order of their
 * addresses. */
void trie_add(struct trie *trie, const struct route *route, struct slice path);

/* Finds two routes that would take the same request, if there are any. */
bool trie_find_tie(const struct trie *trie, const struct route *tied[2]);

/* The winning pattern for a normalised path, or NULL. `*` as a path matches only a catch-all.
 * `method` decides only whether a guard takes the request from a less specific route. */
const struct pattern *trie_match(const struct trie *trie, struct site site, struct slice method,
                                 struct slice path);

/* Of a pattern's routes, the highest rank for a method wins. */
enum method_rank { RANK_NONE, RANK_TAKES_ALL, RANK_GET_FOR_HEAD, RANK_NAMED };
enum method_rank route_rank(const struct route *route, struct slice method);

/* NULL if none of its routes takes `method`. */
const struct route *pattern_choose(const struct pattern *pattern, struct slice method);

/* The value of Allow, for a pattern whose routes all name their methods. */
struct slice pattern_allowed(const struct pattern *pattern, struct arena *arena);
