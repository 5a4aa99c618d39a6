/* What every file needs: assertions, allocation that cannot fail, and a few macros. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN and MAX */

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_at, first) __attribute__((format(printf, format_at, first)))

/* An array that knows its length. */
#define ARRAY_OF(type) \
    struct {           \
        type *items;   \
        size_t count;  \
    }

/* Defines `name` as the text of a file, which the Makefile must list as the object's source. */
#define EMBED_TEXT(name, path)                                     \
    __asm__(".pushsection .rodata\n"                               \
            ".global " #name "\n"                                  \
            ".hidden " #name "\n" #name ": .incbin \"" path "\"\n" \
            ".byte 0\n"                                            \
            ".popsection");                                        \
    extern const char name[]

/* For our own invariants, never for input. It stays on in every build. */
#define ASSERT(condition) ((condition) ? (void)0 : panic(__FILE__, __LINE__, #condition))

_Noreturn void panic(const char *file, int line, const char *what);

/* Running out of memory aborts, so every size that a peer controls must be capped first. */
void *xmalloc(size_t size) __attribute__((returns_nonnull));
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xrealloc(void *memory, size_t size) __attribute__((returns_nonnull));
void *xaligned_alloc(size_t alignment, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));

/* Returns `items`, moved if need be, with room for one more than `count`. */
void *xgrow(void *items, size_t count, size_t *capacity, size_t item_size)
    __attribute__((returns_nonnull));

/* Frees `*text`, and puts a copy of `value` there. Either may be NULL. */
void text_replace(char **text, const char *value);

/* Why something failed, in words for an operator. */
struct error {
    char text[1024];
};

/* Returns false, so that a failing function can end with `return error_set(...)`. */
bool error_set(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
