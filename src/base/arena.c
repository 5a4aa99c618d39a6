#include "linkd/base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>

static char *carve(struct arena *arena, size_t size, size_t alignment)
{
    struct block *block = arena->blocks;
    size_t start = block ? roundup(block->end, alignment) : 0;
    if (!block || start + size > block->capacity) {
        block = block_take(arena->store, MAX(size, BLOCK_SMALL));
        block->next = arena->blocks;
        arena->blocks = block;
        start = 0;
    }
    block->end = start + size;
    return block->data + start;
}

void *arena_alloc(struct arena *arena, size_t size)
{
    return memset(carve(arena, size, alignof(max_align_t)), 0, size);
}

char *arena_text(struct arena *arena, size_t len)
{
    return carve(arena, len, 1);
}

struct slice arena_copy(struct arena *arena, struct slice text)
{
    return arena_join(arena, &text, 1);
}

struct slice arena_copy_lower(struct arena *arena, struct slice text)
{
    char *const lower = arena_text(arena, text.len + 1);
    for (size_t i = 0; i < text.len; i++)
        lower[i] = ascii_lower(text.at[i]);
    lower[text.len] = '\0';
    return (struct slice){lower, text.len};
}

const char *arena_strdup(struct arena *arena, const char *text)
{
    return text ? arena_copy(arena, slice_of(text)).at : NULL;
}

struct slice arena_join(struct arena *arena, const struct slice *pieces, size_t count)
{
    size_t len = 0;
    for (size_t i = 0; i < count; i++)
        len += pieces[i].len;

    char *const text = arena_text(arena, len + 1);
    char *end = text;
    for (size_t i = 0; i < count; i++)
        if (pieces[i].len)
            end = mempcpy(end, pieces[i].at, pieces[i].len);
    *end = '\0';
    return (struct slice){text, len};
}

struct slice arena_printf(struct arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int len = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    ASSERT(len >= 0);

    char *const text = arena_text(arena, (size_t)len + 1);
    va_start(arguments, format);
    vsnprintf(text, (size_t)len + 1, format, arguments);
    va_end(arguments);
    return (struct slice){text, (size_t)len};
}

void arena_free(struct arena *arena)
{
    struct block *blocks = arena->blocks;
    arena->blocks = NULL;
    block_release(blocks);
}
