/* /stats, as JSON and as one line. It is written on a client loop and may list thousands of
 * servers, so it goes out as it is made, with no tree in between. */
#include "catalogue.h"

#include "linkd/base/utf8.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>

/* Only the busiest routes are listed, since each has lists of its own. */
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

/* Writing JSON */

struct writer {
    struct chain *out;
    struct arena *scratch;
    size_t depth;
    bool has_items; /* the object or array that is open */
};

static int append_to_chain(const char *bytes, size_t len, void *chain)
{
    chain_append(chain, (struct slice){bytes, len});
    return 0;
}

/* Takes `value`. */
static void write_value(struct writer *writer, json_t *value)
{
    json_dump_callback(value, append_to_chain, writer->out,
                       JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_decref(value);
}

static void write_text(struct writer *writer, const char *text)
{
    write_value(writer,
                text ? json_string(utf8_repair(writer->scratch, slice_of(text)).at) : json_null());
}

static void write_count(struct writer *writer, uint64_t count)
{
    struct digits digits;
    chain_append(writer->out, slice_from_u64(&digits, count, 10));
}

static void write_milliseconds(struct writer *writer, double nanoseconds)
{
    json_t *value = json_real(round(nanoseconds / MICROSECOND) / 1000);
    write_value(writer, value ? value : json_null()); /* NULL if it is not finite */
}

static void break_line(struct writer *writer)
{
    char *line = chain_extend(writer->out, 1 + 2 * writer->depth);
    line[0] = '\n';
    memset(line + 1, ' ', 2 * writer->depth);
}

static void begin_item(struct writer *writer)
{
    if (writer->has_items)
        chain_append(writer->out, SLICE(","));
    writer->has_items = true;
    break_line(writer);
}

/* `key` is one of linkd's own, and needs no escapes. */
static void write_key(struct writer *writer, const char *key)
{
    begin_item(writer);
    chain_append(writer->out, SLICE("\""));
    chain_append(writer->out, slice_of(key));
    chain_append(writer->out, SLICE("\": "));
}

static void write_named_count(struct writer *writer, const char *key, uint64_t count)
{
    write_key(writer, key);
    write_count(writer, count);
}

static void open_bracket(struct writer *writer, const char *bracket)
{
    chain_append(writer->out, slice_of(bracket));
    writer->depth++;
    writer->has_items = false;
}

static void close_bracket(struct writer *writer, const char *bracket)
{
    writer->depth--;
    if (writer->has_items)
        break_line(writer);
    chain_append(writer->out, slice_of(bracket));
    writer->has_items = true;
}

/* The catalogue */

static void write_histogram(struct writer *writer, const struct histogram *histogram)
{
    static const struct {
        const char *key;
        double share;
    } quantiles[] = {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}};

    open_bracket(writer, "{");
    write_named_count(writer, "count", histogram->count);
    for (size_t i = 0; i < COUNT_OF(quantiles); i++) {
        write_key(writer, quantiles[i].key);
        write_milliseconds(writer, (double)histogram_quantile(histogram, quantiles[i].share));
    }
    close_bracket(writer, "}");
}

static void write_outcomes(struct writer *writer, const struct outcomes *outcomes)
{
    open_bracket(writer, "[");
    for (size_t i = 0; i < outcomes->count; i++) {
        const struct outcome *outcome = &outcomes->items[i];
        begin_item(writer);
        open_bracket(writer, "{");
        write_key(writer, "class");
        write_text(writer, (char[]){(char)('0' + outcome->status_class), 'x', 'x', '\0'});
        write_key(writer, "reason");
        write_text(writer, outcome->reason ? reason_info(outcome->reason)->name : NULL);
        write_named_count(writer, "count", outcome->count);
        close_bracket(writer, "}");
    }
    close_bracket(writer, "]");
}

static void write_field(struct writer *writer, const struct field *field, const void *row)
{
    write_key(writer, field->key);
    switch (field->kind) {
    case FIELD_LABEL:
    case FIELD_ADDRESS_LABEL:
    case FIELD_TEXT:
    case FIELD_WORDS:
        write_text(writer, field_text(field, row));
        break;
    case FIELD_COUNTER:
    case FIELD_GAUGE:
        write_count(writer, FIELD_VALUE(uint64_t, field, row));
        break;
    case FIELD_FLAG:
        chain_append(writer->out, slice_of(FIELD_VALUE(uint64_t, field, row) ? "true" : "false"));
        break;
    case FIELD_DURATION:
        write_milliseconds(writer, (double)FIELD_VALUE(nanos, field, row));
        break;
    case FIELD_TIME_SPENT:
        write_milliseconds(writer, FIELD_VALUE(double, field, row));
        break;
    case FIELD_HISTOGRAM:
        write_histogram(writer, &FIELD_VALUE(struct histogram, field, row));
        break;
    case FIELD_OUTCOMES:
        write_outcomes(writer, &FIELD_VALUE(struct outcomes, field, row));
        break;
    }
}

static void write_group(struct writer *writer, const struct group *group, const void *owner);

static void write_fields(struct writer *writer, const struct group *group, const void *row)
{
    FIELDS_FOR_EACH (field, group)
        if (group->shape != SHAPE_BY_NAME || field != group->fields)
            write_field(writer, field, row);
    if (group->inner)
        write_group(writer, group->inner, row);
}

static void write_row(struct writer *writer, const struct group *group, const void *row)
{
    open_bracket(writer, "{");
    write_fields(writer, group, row);
    close_bracket(writer, "}");
}

static void write_rows(struct writer *writer, const struct group *group, struct rows rows)
{
    open_bracket(writer, group->shape == SHAPE_LIST ? "[" : "{");
    for (size_t i = 0; i < rows.count; i++) {
        begin_item(writer);
        if (group->shape == SHAPE_BY_NAME) {
            write_text(writer, field_text(group->fields, row_at(rows, i)));
            chain_append(writer->out, SLICE(": "));
        }
        write_row(writer, group, row_at(rows, i));
    }
    close_bracket(writer, group->shape == SHAPE_LIST ? "]" : "}");
}

static void write_group(struct writer *writer, const struct group *group, const void *owner)
{
    const struct rows rows = group->rows(owner);
    if (!group->key) {
        write_fields(writer, group, rows.first);
        return;
    }
    write_key(writer, group->key);
    if (group->shape != SHAPE_OBJECT)
        write_rows(writer, group, rows);
    else if (rows.count)
        write_row(writer, group, rows.first);
    else
        write_value(writer, json_null());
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

void snapshot_write_json(const struct snapshot *snapshot, struct chain *out)
{
    struct arena scratch = {0};
    struct writer writer = {.out = out, .scratch = &scratch};
    const struct pool_stats totals = totals_of(snapshot);
    open_bracket(&writer, "{");
    write_named_count(&writer, "submitted", totals.submitted);
    write_named_count(&writer, "completed", totals.completed);
    write_named_count(&writer, "rejected", totals.rejected);
    write_named_count(&writer, "expired", totals.expired);
    write_named_count(&writer, "queue", totals.queue);
    write_named_count(&writer, "active", totals.active);
    write_named_count(&writer, "threads", totals.threads);

    struct snapshot shown = *snapshot;
    keep_busiest_routes(&shown, &scratch);
    for (size_t i = 0; i < catalogue_count; i++)
        write_group(&writer, &catalogue[i], &shown);
    write_named_count(&writer, "routes_omitted", snapshot->routes.count - shown.routes.count);
    close_bracket(&writer, "}");
    chain_append(out, SLICE("\n"));
    arena_free(&scratch);
}
