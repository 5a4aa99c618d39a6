#include "linkd/base/core.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void panic(const char *file, int line, const char *what)
{
    fprintf(stderr, "linkd: %s:%d: assertion failed: %s\n", file, line, what);
    abort();
}

static void *or_abort(void *memory)
{
    if (!memory)
        panic(__FILE__, __LINE__, "out of memory");
    return memory;
}

void *xmalloc(size_t size)
{
    return or_abort(malloc(MAX(size, 1)));
}

void *xcalloc(size_t count, size_t size)
{
    return or_abort(calloc(MAX(count, 1), size));
}

void *xrealloc(void *memory, size_t size)
{
    return or_abort(realloc(memory, MAX(size, 1)));
}

void *xaligned_alloc(size_t alignment, size_t size)
{
    return or_abort(aligned_alloc(alignment, size));
}

char *xstrdup(const char *text)
{
    return or_abort(strdup(text));
}

void *xgrow(void *items, size_t count, size_t *capacity, size_t item_size)
{
    if (count < *capacity)
        return items;
    *capacity = MAX(2 * count, 4);
    return xrealloc(items, *capacity * item_size);
}

void text_replace(char **text, const char *value)
{
    char *copy = value ? xstrdup(value) : NULL;
    free(*text);
    *text = copy;
}

bool error_set(struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    return false;
}
