/* The description of a snapshot from which both /stats and /metrics are written. */
#pragma once

#include "linkd/metrics/snapshot.h"

/* What a field is, and the type that holds it. */
enum field_kind {
    FIELD_LABEL,         /* const char *, which tells a group's rows apart */
    FIELD_ADDRESS_LABEL, /* struct address_text, likewise */
    FIELD_TEXT,          /* const char *, or NULL; as a metric, a label on the value 1 */
    FIELD_WORDS,         /* an array of char, which is no metric */
    FIELD_COUNTER,       /* uint64_t */
    FIELD_GAUGE,         /* uint64_t */
    FIELD_FLAG,          /* uint64_t, 0 or 1 */
    FIELD_DURATION,      /* nanos */
    FIELD_TIME_SPENT,    /* double, a count of nanoseconds that only grows */
    FIELD_HISTOGRAM,     /* struct histogram */
    FIELD_OUTCOMES,      /* struct outcomes */
};

struct field {
    enum field_kind kind;
    size_t offset;    /* in its row */
    const char *key;  /* in /stats, where times are in milliseconds */
    const char *name; /* in /metrics, where they are in seconds; NULL to leave it out */
    const char *help;
};

struct rows {
    const void *first;
    size_t count, size;
};

/* How /stats shows a group's rows. */
enum shape {
    SHAPE_OBJECT,  /* there is one, or none */
    SHAPE_BY_NAME, /* an object that has each under its first field */
    SHAPE_LIST,
};

struct group {
    const char *key; /* NULL puts its fields at the top of /stats */
    enum shape shape;
    const struct field *fields;
    size_t field_count;

    /* `owner` is the snapshot or, for an inner group, a row of the group that has it. */
    struct rows (*rows)(const void *owner);
    const struct group *inner;
};

extern const struct group catalogue[];
extern const size_t catalogue_count;

#define FIELDS_FOR_EACH(field_, group)                 \
    for (const struct field *field_ = (group)->fields; \
         field_ < (group)->fields + (group)->field_count; field_++)

#define FIELD_VALUE(type, field, row) (*(type const *)((const char *)(row) + (field)->offset))

static inline const void *row_at(struct rows rows, size_t index)
{
    return (const char *)rows.first + index * rows.size;
}

static inline bool field_is_label(const struct field *field)
{
    return field->kind == FIELD_LABEL || field->kind == FIELD_ADDRESS_LABEL;
}

static inline const char *field_metric_type(const struct field *field)
{
    switch (field->kind) {
    case FIELD_COUNTER:
    case FIELD_TIME_SPENT:
    case FIELD_OUTCOMES:
        return "counter";
    case FIELD_HISTOGRAM:
        return "histogram";
    default:
        return "gauge";
    }
}

/* Of a label or a text. */
static inline const char *field_text(const struct field *field, const void *row)
{
    if (field->kind == FIELD_ADDRESS_LABEL)
        return FIELD_VALUE(struct address_text, field, row).text;
    if (field->kind == FIELD_WORDS)
        return (const char *)row + field->offset;
    return FIELD_VALUE(const char *, field, row);
}
