/* An intrusive binary heap, least key first. A zeroed heap is empty, and a zeroed node in none. */
#pragma once

#include "linkd/base/core.h"

struct heap_node {
    int64_t key;
    size_t place; /* from 1 */
};

struct heap {
    struct heap_node **nodes;
    size_t count, capacity;
};

static inline struct heap_node *heap_first(const struct heap *heap)
{
    return heap->count > 0 ? heap->nodes[1] : NULL;
}

/* Adds the node, or moves it. Costs nothing if it is there with this key. */
void heap_put(struct heap *heap, struct heap_node *node, int64_t key);

/* Does nothing to a node that is in no heap. */
void heap_remove(struct heap *heap, struct heap_node *node);

void heap_free(struct heap *heap);
