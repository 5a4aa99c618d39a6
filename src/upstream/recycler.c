#include "recycler.h"

#include "linkd/base/core.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

/* Sizes go in steps, up to a little above libcurl's usual buffer of 16 KiB. */
#define STEP ((size_t)64)
#define BINS 272

/* ASan sees misuse only of memory that has really been freed. */
#ifdef __SANITIZE_ADDRESS__
#define MOST_KEPT 0
#else
#define MOST_KEPT (4 * MIB)
#endif

struct spare {
    struct spare *next;
};

static _Thread_local struct {
    struct spare *bins[BINS]; /* each holds pieces of at least its index in steps */
    size_t room;              /* for more, in bytes */
} kept;

void *recycler_malloc(size_t size)
{
    if (size > (BINS - 1) * STEP)
        return malloc(size);
    const size_t bin = MAX(howmany(size, STEP), 1);
    struct spare *spare = kept.bins[bin];
    if (!spare)
        return malloc(bin * STEP);
    kept.bins[bin] = spare->next;
    kept.room += bin * STEP;
    return spare;
}

void recycler_free(void *memory)
{
    const size_t bin = malloc_usable_size(memory) / STEP;
    if (bin == 0 || bin >= BINS || bin * STEP > kept.room) {
        free(memory);
        return;
    }
    struct spare *spare = memory;
    spare->next = kept.bins[bin];
    kept.bins[bin] = spare;
    kept.room -= bin * STEP;
}

void *recycler_calloc(size_t count, size_t size)
{
    size_t total;
    void *memory = __builtin_mul_overflow(count, size, &total) ? NULL : recycler_malloc(total);
    return memory ? memset(memory, 0, total) : NULL;
}

void *recycler_realloc(void *memory, size_t size)
{
    const size_t had = malloc_usable_size(memory);
    if (memory && size <= had)
        return memory;
    void *larger = recycler_malloc(size);
    if (larger && memory) {
        memcpy(larger, memory, had);
        recycler_free(memory);
    }
    return larger;
}

char *recycler_strdup(const char *text)
{
    const size_t size = strlen(text) + 1;
    char *copy = recycler_malloc(size);
    return copy ? memcpy(copy, text, size) : NULL;
}

void recycler_start(void)
{
    kept.room = MOST_KEPT;
}

void recycler_stop(void)
{
    kept.room = 0;
    for (size_t bin = 0; bin < BINS; bin++) {
        for (struct spare *spare; (spare = kept.bins[bin]);) {
            kept.bins[bin] = spare->next;
            free(spare);
        }
    }
}
