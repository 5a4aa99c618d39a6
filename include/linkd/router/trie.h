/* Finds the routes for a listener, a host and a path, at a cost that does not grow with their
 * number. Once it is built, any thread may ask. */
#pragma once

#include "linkd/router/pattern.h"

/* Its patterns are spelled as path_normalise() does with `flags`. */
struct trie *trie_create(unsigned flags);
void trie_destroy(struct trie *trie);

/* Files `route` under its listener and hosts, and `path`. Routes come in the order of their
 * addresses. */
void trie_add(struct trie *trie, const struct route *route, struct slice path);

/* Finds two routes that would take the same request, if there are any. */
bool trie_find_tie(const struct trie *trie, const struct route *tied[2]);

/* A request is held against a pattern's routes one by one, so only so many may have `when`. This
 * finds one that is past that number, or gives NULL. */
enum { MAX_CONDITIONAL_ROUTES = 500 };
const struct route *trie_find_excess(const struct trie *trie);

struct match {
    const struct pattern *pattern; /* NULL if there is none */
    struct displaced displaced;    /* in the lookup's scratch; none for a lax one */
    bool has_conflict;             /* one of those keeps more clients out, so none may serve it */
};

/* Finds the winning pattern. `*` as a path matches only a catch-all. The method decides only
 * whether a guard takes the request from a less specific route. */
struct match trie_match(const struct trie *trie, const struct route_lookup *lookup);
