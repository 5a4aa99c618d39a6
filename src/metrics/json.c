/* /stats, as JSON and as one line. */
#include "catalogue.h"

#include "linkd/base/utf8.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>

/* Building JSON is slow enough to hold up the loop, so only the busiest routes are listed. */
#define MOST_ROUTES 500

static struct pool_stats totals_of(const struct snapshot *snapshot)
{
    struct pool_stats totals = {0};
    for (size_t i = 0; i < snapshot->pools.count; i++) {
        const struct pool_figures *pool = &snapshot->pools.items[i];
        if (!pool->serves_routes)
            continue;
        totals.submitted += pool->stats.submitted;
        totals.completed += pool->stats.completed;
        totals.rejected += pool->stats.rejected;
        totals.expired += pool->stats.expired;
        totals.queue += pool->stats.queue;
        totals.active += pool->stats.active;
        totals.threads += pool->stats.threads;
    }
    return totals;
}

void snapshot_write_line(const struct snapshot *snapshot, struct chain *out)
{
    const struct pool_stats totals = totals_of(snapshot);
    chain_printf(out,
                 "submitted=%" PRIu64 " completed=%" PRIu64 " rejected=%" PRIu64 " queue=%" PRIu64
                 " active=%" PRIu64 " threads=%" PRIu64 "\n",
                 totals.submitted, totals.completed, totals.rejected, totals.queue, totals.active,
                 totals.threads);
}

static void set_count(json_t *object, const char *key, uint64_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)count));
}

static json_t *milliseconds(double nanoseconds)
{
    return json_real(round(nanoseconds / MICROSECOND) / 1000);
}

static json_t *histogram_to_json(const struct histogram *histogram)
{
    static const struct {
        const char *key;
        double share;
    } quantiles[] = {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}};

    json_t *object = json_object();
    set_count(object, "count", histogram->count);
    for (size_t i = 0; i < COUNT_OF(quantiles); i++)
        json_object_set_new(
            object, quantiles[i].key,
            milliseconds((double)histogram_quantile(histogram, quantiles[i].share)));
    return object;
}

static json_t *outcomes_to_json(const struct outcomes *outcomes)
{
    json_t *list = json_array();
    for (size_t i = 0; i < outcomes->count; i++) {
        const struct outcome *outcome = &outcomes->items[i];
        const char class[] = {(char)('0' + outcome->status_class), 'x', 'x', '\0'};
        const char *reason = outcome->reason ? reason_info(outcome->reason)->name : NULL;
        json_array_append_new(list, json_pack("{ss ss? sI}", "class", class, "reason", reason,
                                              "count", (json_int_t)outcome->count));
    }
    return list;
}

static const char *valid_text(const struct field *field, const void *row, struct arena *scratch)
{
    const char *text = field_text(field, row);
    return text ? utf8_repair(scratch, slice_of(text)).at : NULL;
}

static json_t *field_to_json(const struct field *field, const void *row, struct arena *scratch)
{
    switch (field->kind) {
    case FIELD_LABEL:
    case FIELD_ADDRESS_LABEL:
    case FIELD_TEXT:
    case FIELD_WORDS:
        return json_pack("s?", valid_text(field, row, scratch));
    case FIELD_COUNTER:
    case FIELD_GAUGE:
        return json_integer((json_int_t)FIELD_VALUE(uint64_t, field, row));
    case FIELD_FLAG:
        return json_boolean(FIELD_VALUE(uint64_t, field, row));
    case FIELD_DURATION:
        return milliseconds((double)FIELD_VALUE(nanos, field, row));
    case FIELD_TIME_SPENT:
        return milliseconds(FIELD_VALUE(double, field, row));
    case FIELD_HISTOGRAM:
        return histogram_to_json(&FIELD_VALUE(struct histogram, field, row));
    case FIELD_OUTCOMES:
        return outcomes_to_json(&FIELD_VALUE(struct outcomes, field, row));
    }
    abort();
}

static void add_group(json_t *to, const struct group *group, const void *owner,
                      struct arena *scratch);

static json_t *row_to_json(const struct group *group, const void *row, struct arena *scratch)
{
    json_t *object = json_object();
    FIELDS_FOR_EACH (field, group)
        if (group->shape != SHAPE_BY_NAME || field != group->fields)
            json_object_set_new(object, field->key, field_to_json(field, row, scratch));
    if (group->inner)
        add_group(object, group->inner, row, scratch);
    return object;
}

static json_t *group_to_json(const struct group *group, struct rows rows, struct arena *scratch)
{
    if (group->shape == SHAPE_OBJECT)
        return rows.count ? row_to_json(group, rows.first, scratch) : json_null();

    json_t *all = group->shape == SHAPE_LIST ? json_array() : json_object();
    for (size_t i = 0; i < rows.count; i++) {
        const void *row = row_at(rows, i);
        json_t *one = row_to_json(group, row, scratch);
        if (group->shape == SHAPE_LIST)
            json_array_append_new(all, one);
        else
            json_object_set_new(all, valid_text(group->fields, row, scratch), one);
    }
    return all;
}

static void add_group(json_t *to, const struct group *group, const void *owner,
                      struct arena *scratch)
{
    json_t *value = group_to_json(group, group->rows(owner), scratch);
    if (group->key)
        json_object_set_new(to, group->key, value);
    else
        json_object_update_new(to, value);
}

static int busiest_first(const void *a, const void *b)
{
    const uint64_t left = ((const struct route_figures *)a)->requests;
    const uint64_t right = ((const struct route_figures *)b)->requests;
    return (left < right) - (left > right);
}

static void keep_busiest_routes(struct snapshot *snapshot, struct arena *scratch)
{
    if (snapshot->routes.count <= MOST_ROUTES)
        return;
    const size_t bytes = snapshot->routes.count * sizeof *snapshot->routes.items;
    struct route_figures *copy = memcpy(arena_alloc(scratch, bytes), snapshot->routes.items, bytes);
    qsort(copy, snapshot->routes.count, sizeof *copy, busiest_first);
    snapshot->routes.items = copy;
    snapshot->routes.count = MOST_ROUTES;
}

static int append_to_chain(const char *bytes, size_t len, void *chain)
{
    chain_append(chain, (struct slice){bytes, len});
    return 0;
}

void snapshot_write_json(const struct snapshot *snapshot, struct chain *out)
{
    json_t *root = json_object();
    const struct pool_stats totals = totals_of(snapshot);
    set_count(root, "submitted", totals.submitted);
    set_count(root, "completed", totals.completed);
    set_count(root, "rejected", totals.rejected);
    set_count(root, "expired", totals.expired);
    set_count(root, "queue", totals.queue);
    set_count(root, "active", totals.active);
    set_count(root, "threads", totals.threads);

    struct arena scratch = {0};
    struct snapshot shown = *snapshot;
    keep_busiest_routes(&shown, &scratch);
    for (size_t i = 0; i < catalogue_count; i++)
        add_group(root, &catalogue[i], &shown, &scratch);
    set_count(root, "routes_omitted", snapshot->routes.count - shown.routes.count);

    json_dump_callback(root, append_to_chain, out, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    chain_append(out, SLICE("\n"));
    json_decref(root);
    arena_free(&scratch);
}
