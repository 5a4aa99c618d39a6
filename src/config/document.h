/* A YAML document as a tree, with aliases and merges resolved. It knows none of linkd's keys. */
#pragma once

#include "linkd/base/arena.h"
#include "linkd/base/table.h"
#include "linkd/config/position.h"

#include <yaml.h>

enum { DOCUMENT_MAX_DEPTH = 32, DOCUMENT_MAX_ENTRIES = 100000, DOCUMENT_MAX_VALUES = 2000000 };

/* Of all scalars together, once aliases and environment variables are written out. */
#define DOCUMENT_MAX_TEXT (64 * MIB)

enum node_kind { NODE_NULL, NODE_SCALAR, NODE_LIST, NODE_MAPPING };

struct document_source {
    const char *name;
    const char *folder;    /* where its relative paths start; NULL for the main file's */
    bool uses_environment; /* whether `${NAME}` is replaced in its values */
    bool may_be_empty;
};

struct entry {
    const struct node *key; /* a scalar; NULL in a list */
    const struct node *value;
};

struct node {
    enum node_kind kind;
    unsigned line; /* 0 where the source has no lines */
    const struct document_source *source;
    struct slice text; /* ends with its only NUL */
    const struct entry *entries;
    size_t count;
    bool is_block; /* a scalar that follows `|` or `>` */
};

/* What some YAML comes to. */
struct extent {
    size_t file_bytes;
    size_t values, text_bytes; /* with its aliases written out */
};

/* The root is a mapping. NULL on any error. The limits are on `extent`, which it adds to. */
const struct node *document_load(const struct document_source *source, struct slice text,
                                 struct extent *extent, struct arena *arena, struct error *error);

static inline struct position node_position(const struct node *node)
{
    return (struct position){node->source->name, node->line};
}

/* The entries of a list or a mapping, while it is being made. A zeroed one is empty. */
struct node_draft {
    struct entry *entries;
    size_t count, capacity;
    struct table keys; /* to their nodes */
};

void node_draft_add(struct node_draft *draft, struct entry entry);

/* Gives `node` the entries, and frees the draft. */
void node_draft_finish(struct node_draft *draft, struct node *node, struct arena *arena);

/* A scalar or a mapping stands for a list of one. */
static inline size_t list_length(const struct node *list)
{
    return list->kind == NODE_SCALAR || list->kind == NODE_MAPPING ? 1 : list->count;
}

static inline const struct node *list_item(const struct node *list, size_t index)
{
    return list->kind == NODE_LIST ? list->entries[index].value : list;
}

/* NULL if there is no such key. */
const struct entry *node_find(const struct node *mapping, const char *key);

unsigned line_of_offset(struct slice text, size_t offset);

/* Says why libyaml gave up. With `secret`, the line that it shows has its values masked. */
void describe_syntax_error(const yaml_parser_t *parser, const char *name, struct slice text,
                           bool secret, struct error *error);

/* Adds a note to `error` if `text` has what comes from pasting a web page, and can't be seen. */
void mention_invisible(struct slice text, struct error *error);
