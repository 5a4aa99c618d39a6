#include "linkd/http/grpc.h"

#define TIMEOUT_COUNT_LIMIT 100000000 /* it has at most eight digits */
#define LONGEST_TIMEOUT (HOUR * 24 * 3650)

static const struct {
    char letter;
    nanos length;
} units[] = {{'n', 1}, {'u', 1000}, {'m', MILLISECOND}, {'S', SECOND}, {'M', MINUTE}, {'H', HOUR}};

const struct grpc_status_info *grpc_status_info(enum grpc_status status)
{
    static const struct grpc_status_info infos[] = {
#define X(ID, http_status) {#ID, http_status},
        GRPC_STATUSES(X)
#undef X
    };
    ASSERT(status < GRPC_NONE);
    return &infos[status];
}

enum grpc_status grpc_status_in(const struct headers *fields)
{
    const struct header *field = headers_find(fields, HEADER_GRPC_STATUS);
    uint64_t number;
    if (!field)
        return GRPC_NONE;
    return slice_to_u64(field->value, &number) && number < GRPC_NONE ? (enum grpc_status)number
                                                                     : GRPC_UNKNOWN;
}

/* Clients try again after UNAVAILABLE, so it stands for whatever may go better next time. */
enum grpc_status grpc_status_of_reason(enum reason reason)
{
    if (reason == REASON_CLIENT_CLOSED || reason == REASON_UPSTREAM_CANCELLED)
        return GRPC_CANCELLED;
    if (reason == REASON_DEADLINE_IN_QUEUE || reason == REASON_DEADLINE_UPSTREAM)
        return GRPC_DEADLINE_EXCEEDED;
    switch (reason_info(reason)->status) {
    case 401:
        return GRPC_UNAUTHENTICATED;
    case 403:
        return GRPC_PERMISSION_DENIED;
    case 404:
    case 405:
    case 501:
        return GRPC_UNIMPLEMENTED;
    case 413:
    case 414:
    case 429:
    case 431:
        return GRPC_RESOURCE_EXHAUSTED;
    case 408:
    case 421:
    case 502:
    case 503:
    case 504:
        return GRPC_UNAVAILABLE;
    default:
        return GRPC_INTERNAL;
    }
}

/* No reason's words have a byte that grpc-message would need to escape. */
void grpc_describe_failure(struct headers *fields, struct arena *arena, enum reason reason)
{
    const struct reason_info *info = reason_info(reason);
    struct digits digits;
    headers_add(fields, arena, HEADER_GRPC_STATUS,
                arena_copy(arena, slice_from_u64(&digits, grpc_status_of_reason(reason), 10)));
    headers_add_named(fields, arena, SLICE("grpc-message"),
                      ARENA_JOIN(arena, slice_of(info->name), SLICE(": "), slice_of(info->detail)));
}

bool is_grpc_call(struct slice method, const struct headers *headers)
{
    const struct slice wanted = SLICE(GRPC_MEDIA_TYPE);
    const struct header *type =
        slice_equal(method, SLICE("POST")) ? headers_find(headers, HEADER_CONTENT_TYPE) : NULL;
    if (!type || !slice_starts_with_nocase(type->value, wanted))
        return false;
    return type->value.len == wanted.len || slice_has(SLICE("+; "), type->value.at[wanted.len]);
}

nanos grpc_timeout_parse(struct slice text)
{
    uint64_t count;
    if (text.len < 2 || !slice_to_u64(slice_upto(text, text.len - 1), &count))
        return NEVER;
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (units[i].letter == text.at[text.len - 1] &&
            count <= (uint64_t)(LONGEST_TIMEOUT / units[i].length))
            return (nanos)count * units[i].length;
    return NEVER;
}

struct slice grpc_timeout_format(nanos timeout, struct arena *arena)
{
    size_t unit = 0;
    while (howmany(timeout, units[unit].length) >= TIMEOUT_COUNT_LIMIT)
        unit++;
    struct digits digits;
    const uint64_t count = (uint64_t)howmany(timeout, units[unit].length);
    return ARENA_JOIN(arena, slice_from_u64(&digits, count, 10), {&units[unit].letter, 1});
}
