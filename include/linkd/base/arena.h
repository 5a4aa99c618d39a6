/* Memory that lives and dies with its owner. One thread at a time uses an arena.
 * A zeroed one is ready, and draws on malloc. */
#pragma once

#include "linkd/base/block.h"
#include "linkd/base/slice.h"

struct arena {
    struct block_store *store;
    struct block *blocks;
};

/* Zeroed, and aligned for any type. */
void *arena_alloc(struct arena *arena, size_t size) __attribute__((returns_nonnull));
#define ARENA_NEW(arena, type) ((type *)arena_alloc(arena, sizeof(type)))
#define ARENA_ARRAY(arena, type, count) ((type *)arena_alloc(arena, sizeof(type) * (count)))

/* Room for text: neither zeroed nor aligned. */
char *arena_text(struct arena *arena, size_t len) __attribute__((returns_nonnull));

/* NULL gives NULL. */
const char *arena_strdup(struct arena *arena, const char *text);

/* These four add a NUL after the slice that they return. */
struct slice arena_copy(struct arena *arena, struct slice text);
struct slice arena_copy_lower(struct arena *arena, struct slice text);
struct slice arena_join(struct arena *arena, const struct slice *pieces, size_t count);
struct slice arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
#define ARENA_JOIN(arena, ...) \
    arena_join(arena, (struct slice[]){__VA_ARGS__}, COUNT_OF(((struct slice[]){__VA_ARGS__})))

/* Leaves it empty and ready. The struct may itself live in the arena. */
void arena_free(struct arena *arena);
