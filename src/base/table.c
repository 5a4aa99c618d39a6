/* Open addressing with linear probing, kept at most half full. */
#include "linkd/base/table.h"

#include <stdlib.h>

struct table_entry {
    struct slice key;
    void *value; /* NULL where the entry is vacant */
};

/* The entry that has `key`, or the vacant one where it would go. */
static struct table_entry *locate(const struct table *table, struct slice key)
{
    for (uint64_t probe = slice_hash(key);; probe++) {
        struct table_entry *entry = &table->entries[probe & (table->capacity - 1)];
        if (!entry->value || slice_equal(entry->key, key))
            return entry;
    }
}

static void grow(struct table *table)
{
    const struct table old = *table;
    table->capacity = MAX(2 * old.capacity, 4);
    table->entries = xcalloc(table->capacity, sizeof *table->entries);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.entries[i].value)
            *locate(table, old.entries[i].key) = old.entries[i];
    free(old.entries);
}

void *table_get(const struct table *table, struct slice key)
{
    return table->count ? locate(table, key)->value : NULL;
}

void table_put(struct table *table, struct slice key, void *value)
{
    ASSERT(value);
    if (2 * table->count >= table->capacity)
        grow(table);
    struct table_entry *entry = locate(table, key);
    table->count += !entry->value;
    *entry = (struct table_entry){key, value};
}

void table_free(struct table *table)
{
    free(table->entries);
    *table = (struct table){0};
}
