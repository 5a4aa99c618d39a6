#include "upstreams.h"

struct survey {
    struct snapshot *snapshot;
    struct table by_name; /* of those that it has */
    size_t capacity;
};

static void add(struct survey *survey, struct upstream_figures figures)
{
    struct snapshot *snapshot = survey->snapshot;
    const size_t count = snapshot->upstreams.count++;
    if (count == survey->capacity) {
        survey->capacity = 2 * count + 1;
        struct upstream_figures *items =
            ARENA_ARRAY(&snapshot->arena, struct upstream_figures, survey->capacity);
        snapshot->upstreams.items = memcpy(items, snapshot->upstreams.items, count * sizeof *items);
    }
    snapshot->upstreams.items[count] = figures;
    table_put(&survey->by_name, slice_of(figures.name), survey);
}

static void keep_busy_servers(struct upstream_stats *stats)
{
    size_t kept = 0;
    for (size_t i = 0; i < stats->endpoint_count; i++) {
        struct endpoint_stats each = stats->endpoints[i];
        each.state = "removed";
        each.healthy = 0;
        if (each.in_flight > 0)
            stats->endpoints[kept++] = each;
    }
    stats->endpoint_count = kept;
    stats->healthy_endpoints = 0;
}

static void add_if_removed(struct upstream *upstream, const char *name, void *context)
{
    struct survey *survey = context;
    if (table_get(&survey->by_name, slice_of(name)))
        return;
    struct arena *arena = &survey->snapshot->arena;
    struct upstream_figures figures = {.name = arena_strdup(arena, name), .is_removed = 1};
    upstream_stats(upstream, &figures.stats, arena);
    keep_busy_servers(&figures.stats);
    if (figures.stats.endpoint_count > 0)
        add(survey, figures);
}

void describe_upstreams(struct snapshot *snapshot, const struct generation *generation)
{
    struct survey survey = {.snapshot = snapshot, .capacity = generation->upstreams.count};
    snapshot->upstreams.items =
        ARENA_ARRAY(&snapshot->arena, struct upstream_figures, survey.capacity);
    for (size_t i = 0; i < generation->upstreams.count; i++) {
        const struct live_upstream *upstream = &generation->upstreams.items[i];
        struct upstream_figures figures = {.name = upstream->settings->name};
        upstream_stats(upstream->upstream, &figures.stats, &snapshot->arena);
        add(&survey, figures);
    }
    upstreams_visit(add_if_removed, &survey);
    table_free(&survey.by_name);
}
