/* Where each setting came from, found by its place in memory. Defaults have no origin. */
#pragma once

#include "document.h"
#include "keys.h"

struct origin {
    /* The size tells a struct from its first member. */
    struct place {
        const void *at;
        size_t size;
    } place;

    const struct origin *parent; /* NULL at the top */
    const char *label;           /* its key; NULL in a list, where it has `index` */
    size_t index;
    const struct document_source *source;
    unsigned line;

    struct slice written; /* of a single value */
    bool from_environment, is_auto, is_secret;
    bool is_inherited; /* a route took it from its group */
};

/* Keeps a copy of `origin` for as long as `config` lives. */
struct origin *origin_add(struct config *config, struct origin origin);
const struct origin *origin_find(const struct config *config, const void *at, size_t size);

static inline struct position origin_position(const struct origin *origin)
{
    return (struct position){origin->source->name, origin->line};
}

/* `routes[2].deadline` */
const char *origin_path(const struct origin *origin, struct arena *arena);

/* A single value, to compare and to show. */
struct spelling {
    const char *actual; /* NULL if it is unset */
    struct slice shown; /* with no secret, and such that it would be read back the same */
    bool is_auto, is_hidden;
};

struct spelling spell(const struct config *config, const struct key *key, const void *value,
                      struct arena *arena);

/* A list of single values, as `[a, b]`. */
struct spelling spell_list(const struct config *config, const struct key *key, struct items items,
                           struct arena *arena);
