#include "overrides.h"

#include "linkd/http/field_names.h"
#include "linkd/router/path.h"

#include <ctype.h>

/* Every method is tried with every path, so their number needs a bound. */
enum { MAX_OVERRIDES = 2 };

/* The request's own, and then the distinct ones that its headers give. */
struct choices {
    struct slice items[1 + MAX_OVERRIDES];
    size_t count;
};

static bool offer(struct choices *choices, struct slice added)
{
    for (size_t i = 0; i < choices->count; i++)
        if (slice_equal(choices->items[i], added))
            return true;
    if (choices->count == COUNT_OF(choices->items))
        return false;
    choices->items[choices->count++] = added;
    return true;
}

static struct slice method_in(struct slice value, struct arena *scratch)
{
    value = first_list_item(value);
    char *upper = arena_text(scratch, value.len);
    for (size_t i = 0; i < value.len; i++)
        upper[i] = (char)toupper((unsigned char)value.at[i]);
    return (struct slice){upper, value.len};
}

/* A route that opens a path to some methods leaves the others to the guard around it. Sent plainly
 * they get 405, but in a header they would pass. */
static enum reason check_override(const struct guard *guard, struct guard_query query)
{
    const enum reason reason = guard_check(guard, &query);
    if (reason || route_rank(query.lookup.own, query.lookup.method))
        return reason;
    query.lookup.needs_method = true;
    return guard_check(guard, &query);
}

enum reason overrides_check(const struct guard *guard, const struct guard_query *query)
{
    const struct route_lookup *sent = &query->lookup;
    struct choices methods = {{sent->method}, 1}, paths = {{sent->path}, 1};
    HEADERS_FOR_EACH (header, &sent->request->headers) {
        const struct slice value = header->value;
        if (name_overrides_method(header->name) &&
            !offer(&methods, method_in(value, sent->scratch)))
            return REASON_BAD_REQUEST;
        if (!name_overrides_path(header->name) || !slice_starts_with(value, SLICE("/")))
            continue;
        const struct slice path = slice_before(value, '?');
        if (path_climbs(path) || !offer(&paths, path))
            return REASON_BAD_REQUEST;
    }

    enum reason reason = REASON_NONE;
    for (size_t i = 1; !reason && i < methods.count * paths.count; i++) {
        struct guard_query overridden = *query;
        overridden.lookup.method = methods.items[i % methods.count];
        overridden.lookup.path = paths.items[i / methods.count];
        overridden.is_path_from_header = i >= methods.count;
        overridden.rivals = methods.count * paths.count - 2;
        reason = check_override(guard, overridden);
    }
    return reason;
}
