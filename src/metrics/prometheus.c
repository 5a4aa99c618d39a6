/* /metrics, in Prometheus's text format. With thousands of routes it runs to tens of thousands of
 * lines, all written on a client loop, so nothing that is done for each line calls printf. */
#include "catalogue.h"

#include "linkd/base/utf8.h"

/* A row, with its labels spelled out once for all of its metrics. */
struct series {
    const void *row;
    struct slice labels; /* `a="1",b="2"`, or empty */
};

struct series_list {
    struct series *items;
    size_t count;
};

static struct slice label(struct arena *scratch, const char *name, const char *value)
{
    const struct slice text = utf8_repair(scratch, slice_of(value));
    char *const start = arena_text(scratch, strlen(name) + 2 * text.len + sizeof "=\"\"");
    char *end = stpcpy(stpcpy(start, name), "=\"");
    for (size_t i = 0; i < text.len; i++) {
        const char c = text.at[i];
        if (c == '"' || c == '\\' || c == '\n')
            *end++ = '\\';
        *end++ = (char)(c == '\n' ? 'n' : c);
    }
    *end++ = '"';
    return (struct slice){start, (size_t)(end - start)};
}

static struct slice both(struct arena *scratch, struct slice labels, struct slice more)
{
    return labels.len ? ARENA_JOIN(scratch, labels, SLICE(","), more) : more;
}

/* The group's rows in all of `owners`, whose labels they inherit. */
static struct series_list series_of(const struct group *group, struct series_list owners,
                                    struct arena *scratch)
{
    size_t count = 0;
    for (size_t i = 0; i < owners.count; i++)
        count += group->rows(owners.items[i].row).count;

    struct series_list list = {ARENA_ARRAY(scratch, struct series, count), 0};
    for (size_t i = 0; i < owners.count; i++) {
        const struct rows rows = group->rows(owners.items[i].row);
        for (size_t j = 0; j < rows.count; j++) {
            struct series one = {row_at(rows, j), owners.items[i].labels};
            FIELDS_FOR_EACH (field, group)
                if (field_is_label(field))
                    one.labels = both(scratch, one.labels,
                                      label(scratch, field->name, field_text(field, one.row)));
            list.items[list.count++] = one;
        }
    }
    return list;
}

static struct slice count_text(struct arena *scratch, uint64_t count)
{
    struct digits digits;
    return arena_copy(scratch, slice_from_u64(&digits, count, 10));
}

/* To the microsecond, and without trailing zeros. */
static struct slice seconds_text(struct arena *scratch, double nanoseconds)
{
    const uint64_t million = 1000000, microseconds = (uint64_t)(nanoseconds / MICROSECOND);
    struct digits whole, padded;
    struct slice fraction =
        slice_from(slice_from_u64(&padded, million + microseconds % million, 10), 1);
    while (fraction.len && fraction.at[fraction.len - 1] == '0')
        fraction.len--;
    return ARENA_JOIN(scratch, slice_from_u64(&whole, microseconds / million, 10),
                      fraction.len ? SLICE(".") : SLICE(""), fraction);
}

static void write_sample(struct chain *out, const struct field *field, const char *suffix,
                         struct slice labels, struct slice value)
{
    const struct slice pieces[] = {
        slice_of(field->name),
        slice_of(suffix),
        labels.len ? SLICE("{") : SLICE(""),
        labels,
        labels.len ? SLICE("} ") : SLICE(" "),
        value,
        SLICE("\n"),
    };
    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        chain_append(out, pieces[i]);
}

/* Three bounds in each power of ten are plenty for a dashboard: 1, 2.5 and 5. */
static bool is_exported(nanos bound)
{
    if (bound < 100 * MICROSECOND)
        return false;
    while (bound % 10 == 0)
        bound /= 10;
    return bound == 1 || bound == 25 || bound == 5;
}

static void write_histogram(struct chain *out, const struct field *field,
                            const struct series *series, struct arena *scratch)
{
    const struct histogram *histogram = &FIELD_VALUE(struct histogram, field, series->row);
    uint64_t so_far = 0;
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        const nanos bound = histogram_bound(i);
        so_far += histogram->buckets[i];
        if (bound != NEVER && !is_exported(bound))
            continue;
        const char *text = bound == NEVER ? "+Inf" : seconds_text(scratch, (double)bound).at;
        write_sample(out, field, "_bucket",
                     both(scratch, series->labels, label(scratch, "le", text)),
                     count_text(scratch, so_far));
    }
    write_sample(out, field, "_sum", series->labels, seconds_text(scratch, histogram->sum));
    write_sample(out, field, "_count", series->labels, count_text(scratch, histogram->count));
}

static void write_outcomes(struct chain *out, const struct field *field,
                           const struct series *series, struct arena *scratch)
{
    const struct outcomes *outcomes = &FIELD_VALUE(struct outcomes, field, series->row);
    for (size_t i = 0; i < outcomes->count; i++) {
        const struct outcome *outcome = &outcomes->items[i];
        const char digit = (char)('0' + outcome->status_class);
        const struct slice labels = ARENA_JOIN(
            scratch, series->labels, SLICE(",class=\""), {&digit, 1}, SLICE("xx\",reason=\""),
            slice_of(reason_info(outcome->reason)->name), SLICE("\""));
        write_sample(out, field, "", labels, count_text(scratch, outcome->count));
    }
}

static void write_series(struct chain *out, const struct field *field, const struct series *series,
                         struct arena *scratch)
{
    struct slice labels = series->labels, value;
    switch (field->kind) {
    case FIELD_HISTOGRAM:
        write_histogram(out, field, series, scratch);
        return;
    case FIELD_OUTCOMES:
        write_outcomes(out, field, series, scratch);
        return;
    case FIELD_TEXT:
    case FIELD_WORDS:
        labels = both(scratch, labels, label(scratch, field->key, field_text(field, series->row)));
        value = SLICE("1");
        break;
    case FIELD_DURATION:
        value = seconds_text(scratch, (double)FIELD_VALUE(nanos, field, series->row));
        break;
    case FIELD_TIME_SPENT:
        value = seconds_text(scratch, FIELD_VALUE(double, field, series->row));
        break;
    default:
        value = count_text(scratch, FIELD_VALUE(uint64_t, field, series->row));
    }
    write_sample(out, field, "", labels, value);
}

static void write_metric(struct chain *out, const struct field *field, struct series_list list)
{
    chain_printf(out, "# HELP %s %s\n# TYPE %s %s\n", field->name, field->help, field->name,
                 field_metric_type(field));
    struct arena scratch = {0};
    for (size_t i = 0; i < list.count; i++)
        write_series(out, field, &list.items[i], &scratch);
    arena_free(&scratch);
}

void snapshot_write_prometheus(const struct snapshot *snapshot, struct chain *out)
{
    struct arena scratch = {0};
    struct series top = {.row = snapshot};
    for (size_t i = 0; i < catalogue_count; i++) {
        struct series_list list = {&top, 1};
        for (const struct group *group = &catalogue[i]; group; group = group->inner) {
            list = series_of(group, list, &scratch);
            FIELDS_FOR_EACH (field, group)
                if (field->name && !field_is_label(field) && list.count > 0)
                    write_metric(out, field, list);
        }
    }
    arena_free(&scratch);
}
