/* The names that come most often, in fixed memory, by Misra and Gries's method: a name that finds
 * no free row takes one from the count of every row. So a share is never overstated. */
#pragma once

#include "linkd/base/slice.h"
#include "linkd/metrics/stats.h"

/* A zeroed one is empty. */
struct leaders {
    struct leader {
        uint64_t key;
        unsigned count;
        char name[CAUSE_NAME_SIZE];
    } rows[15];
    unsigned total;
};

void leaders_count(struct leaders *leaders, uint64_t key, struct slice name);

/* Those that have a tenth or more, the greatest first. Returns how many. */
size_t leaders_list(const struct leaders *leaders, struct cause causes[MOST_CAUSES]);
