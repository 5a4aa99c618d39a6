/* A hash table from byte strings to pointers. A zeroed one is empty. It does not copy its keys. */
#pragma once

#include "linkd/base/slice.h"

struct table {
    struct table_entry *entries;
    size_t count, capacity;
};

void *table_get(const struct table *table, struct slice key);

/* `value` is not NULL, and replaces what the key had. */
void table_put(struct table *table, struct slice key, void *value);

void table_free(struct table *table);
