/* The allocator that libcurl is given.
 *
 * A transfer makes some 35 allocations and frees them all, and a worker runs transfers in batches
 * that overflow malloc's own cache. So a worker keeps what libcurl frees, for its next transfers.
 * All of it is malloc's memory, which any thread may free. */
#pragma once

#include <stddef.h>

void *recycler_malloc(size_t size);
void *recycler_calloc(size_t count, size_t size);
void *recycler_realloc(void *memory, size_t size);
char *recycler_strdup(const char *text);
void recycler_free(void *memory);

/* The calling thread keeps freed memory from the first of these to the second, which frees it. */
void recycler_start(void);
void recycler_stop(void);
