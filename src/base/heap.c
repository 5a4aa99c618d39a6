#include "linkd/base/heap.h"

#include <stdlib.h>

static void set(struct heap *heap, size_t place, struct heap_node *node)
{
    heap->nodes[place] = node;
    node->place = place;
}

/* Puts `node` in the hole at `place`, or as far above or below it as its key requires. */
static void sift(struct heap *heap, size_t place, struct heap_node *node)
{
    for (; place > 1 && heap->nodes[place / 2]->key > node->key; place /= 2)
        set(heap, place, heap->nodes[place / 2]);

    for (size_t child; (child = 2 * place) <= heap->count; place = child) {
        if (child < heap->count && heap->nodes[child + 1]->key < heap->nodes[child]->key)
            child++;
        if (heap->nodes[child]->key >= node->key)
            break;
        set(heap, place, heap->nodes[child]);
    }
    set(heap, place, node);
}

void heap_put(struct heap *heap, struct heap_node *node, int64_t key)
{
    if (node->place && node->key == key)
        return;
    if (!node->place && heap->count + 1 >= heap->capacity) {
        heap->capacity = MAX(2 * heap->capacity, 16);
        heap->nodes = xrealloc(heap->nodes, heap->capacity * sizeof *heap->nodes);
    }
    node->key = key;
    sift(heap, node->place ? node->place : ++heap->count, node);
}

void heap_remove(struct heap *heap, struct heap_node *node)
{
    if (!node->place)
        return;
    struct heap_node *last = heap->nodes[heap->count--];
    if (last != node)
        sift(heap, node->place, last);
    node->place = 0;
}

void heap_free(struct heap *heap)
{
    free(heap->nodes);
    *heap = (struct heap){0};
}
