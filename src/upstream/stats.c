/* An upstream's figures. They are copied under its lock, and spelled once that is free. */
#include "local.h"

#include "linkd/base/table.h"

/* What the rows need of an endpoint, which may be freed as soon as the lock is. */
struct rows {
    struct endpoint_stats *items;
    struct address *addresses;
    size_t count;
    struct arena *arena;
};

static void copy_row(struct rows *rows, size_t at, const struct endpoint *endpoint,
                     const char *state, bool takes_requests)
{
    const struct member *member = &endpoint->member;
    rows->addresses[at] = endpoint->address;
    rows->items[at] = (struct endpoint_stats){
        .server = arena_copy(rows->arena, endpoint->listed_as).at,
        .state = state,
        .healthy = takes_requests,
        .in_flight = member->in_flight,
        .requests = member->requests,
        .failures = member->failures,
        .ejections = member->ejections,
    };
    rows->count++;
}

static struct rows copy_rows(const struct upstream *upstream, struct arena *arena, nanos now)
{
    size_t most = upstream->roster.count;
    LIST_FOR_EACH (link, &upstream->departed)
        most++;
    struct rows rows = {.items = ARENA_ARRAY(arena, struct endpoint_stats, most),
                        .addresses = ARENA_ARRAY(arena, struct address, most),
                        .arena = arena};
    for (size_t i = 0; i < upstream->roster.count; i++) {
        const struct roster_entry *entry = &upstream->roster.entries[i];
        copy_row(&rows, entry->place, endpoint_of(entry->member),
                 entry->is_draining ? "draining" : member_state(entry->member, now),
                 !entry->is_draining && member_is_up(entry->member));
        rows.items[entry->place].backup = entry->priority > upstream->roster.entries[0].priority;
    }
    LIST_FOR_EACH (link, &upstream->departed) {
        const struct endpoint *endpoint = CONTAINER_OF(link, struct endpoint, in_departed);
        if (endpoint->member.in_flight > 0)
            copy_row(&rows, rows.count, endpoint, "removed", false);
    }
    return rows;
}

/* A server that was removed may be back before its old requests have ended, and has one row. */
static void merge_namesakes(struct rows *rows)
{
    struct table seen = {0};
    size_t kept = 0;
    for (size_t i = 0; i < rows->count; i++) {
        const struct endpoint_stats *row = &rows->items[i];
        const struct slice name =
            ARENA_JOIN(rows->arena, slice_of(row->address.text), SLICE(" "), slice_of(row->server));
        struct endpoint_stats *namesake = table_get(&seen, name);
        if (namesake) {
            namesake->in_flight += row->in_flight;
        } else {
            rows->items[kept] = *row;
            table_put(&seen, name, &rows->items[kept++]);
        }
    }
    rows->count = kept;
    table_free(&seen);
}

void upstream_stats(struct upstream *upstream, struct upstream_stats *stats, struct arena *arena)
{
    const nanos now = clock_now();
    pthread_mutex_lock(&upstream->lock);
    *stats = (struct upstream_stats){
        .connections_opened = upstream->opened,
        .connections_reused = upstream->reused,
        .connections_open = upstream->open,
        .connections_failed = upstream->failed,
        .retries = upstream->retries,
        .retries_denied = upstream->retries_denied,
        .discovery_changes = upstream->discovery_changes,
        .discovery_failures = upstream->discovery_failures,
        .discovery_is_failing = upstream->trouble != NULL,
        .discovery_error = arena_strdup(arena, upstream->trouble),
    };
    LIST_FOR_EACH (link, &upstream->locals)
        stats->connections_reused += CONTAINER_OF(link, struct local_upstream, in_upstream)->reused;
    struct rows rows = copy_rows(upstream, arena, now);
    pthread_mutex_unlock(&upstream->lock);

    for (size_t i = 0; i < rows.count; i++) {
        address_format(&rows.addresses[i], &rows.items[i].address);
        stats->healthy_endpoints += rows.items[i].healthy;
    }
    merge_namesakes(&rows);
    stats->endpoints = rows.items;
    stats->endpoint_count = rows.count;
}
