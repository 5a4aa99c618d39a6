#include "leaders.h"

#include "linkd/base/utf8.h"

/* Counts are halved at this total, so that they follow the recent requests. */
#define SPAN 2048

/* As many whole characters as fit, with `?` for bytes that are not text. */
static void copy_name(char to[CAUSE_NAME_SIZE], struct slice name)
{
    size_t len = 0;
    for (size_t size; len < name.len; len += size) {
        size = utf8_first_len(slice_from(name, len));
        const bool is_text = size > 0 && (unsigned char)name.at[len] >= ' ';
        size = MAX(size, 1);
        if (len + size >= CAUSE_NAME_SIZE)
            break;
        memcpy(to + len, is_text ? name.at + len : "?", size);
    }
    to[len] = '\0';
}

void leaders_count(struct leaders *leaders, uint64_t key, struct slice name)
{
    struct leader *const end = leaders->rows + COUNT_OF(leaders->rows), *spare = NULL;
    if (++leaders->total == SPAN) {
        leaders->total /= 2;
        for (struct leader *row = leaders->rows; row < end; row++)
            row->count /= 2;
    }
    for (struct leader *row = leaders->rows; row < end; row++) {
        if (row->count == 0) {
            spare = row;
        } else if (row->key == key) {
            row->count++;
            return;
        }
    }
    if (spare) {
        *spare = (struct leader){.key = key, .count = 1};
        copy_name(spare->name, name);
        return;
    }
    for (struct leader *row = leaders->rows; row < end; row++)
        row->count--;
}

size_t leaders_list(const struct leaders *leaders, struct cause causes[MOST_CAUSES])
{
    struct leaders rest = *leaders;
    for (size_t count = 0; count < MOST_CAUSES; count++) {
        struct leader *first = rest.rows;
        for (struct leader *row = first; row < rest.rows + COUNT_OF(rest.rows); row++)
            first = row->count > first->count ? row : first;
        if (first->count < 2 || first->count * 10 < leaders->total)
            return count;
        causes[count].share = (double)first->count / leaders->total;
        memcpy(causes[count].name, first->name, sizeof first->name);
        first->count = 0;
    }
    return MOST_CAUSES;
}
