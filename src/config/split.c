/* A route's `split`. */
#include "reader.h"

#include <stdlib.h>

enum { MAX_WEIGHT = 1000, MAX_ARMS = 16 };

static fault normalise_share(struct scalar *in)
{
    struct slice digits = slice_trim(in->text);
    digits.len -= digits.len && digits.at[digits.len - 1] == '%';
    uint64_t weight;
    if (!slice_to_u64(slice_trim(digits), &weight))
        return "is not a whole number (for half a percent, give 995 and 5)";
    if (weight > MAX_WEIGHT)
        return "is too large";
    in->text = arena_printf(in->scratch, "%u", (unsigned)weight);
    return NULL;
}

const struct type share_type = {TEXT_TYPE(normalise_share, "a weight from 0 to 1000")};

static int by_upstream(const void *a, const void *b)
{
    return strcmp(((const struct split_arm *)a)->upstream, ((const struct split_arm *)b)->upstream);
}

bool make_arms(struct reader *reader, struct route_settings *route)
{
    const struct origin *origin = ORIGIN(reader, route->split);
    const size_t count = route->split.count;
    if (count > MAX_ARMS)
        return refuse_at(reader, origin, "names %zu upstreams; expected at most %d", count,
                         MAX_ARMS);

    struct split_arms *arms =
        arena_alloc(&reader->config->arena, sizeof *arms + count * sizeof *arms->items);
    for (unsigned heaviest = 0; arms->count < count; arms->count++) {
        const struct name_value *share = &route->split.items[arms->count];
        const unsigned weight = (unsigned)strtoul(share->value, NULL, 10);
        arms->items[arms->count] = (struct split_arm){share->name, .weight = weight};
        arms->total += weight;
        if (weight > heaviest && !route->is_group)
            route->upstream = share->name;
        heaviest = MAX(heaviest, weight);
    }
    qsort(arms->items, count, sizeof *arms->items, by_upstream);
    route->arms = arms;
    return arms->total > 0 ||
           refuse_at(reader, origin,
                     "gives every upstream 0; expected at least one weight above 0");
}
