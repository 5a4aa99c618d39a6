/* The reference in docs/metrics.md is written from the catalogue. After a change to the catalogue,
 * run `UPDATE_DOCS=1 make run-test_metrics_manual`. */
#include "generated.h"
#include "unit.h"

#include "../../src/metrics/catalogue.h"

static void write_path(FILE *out, const struct group *group)
{
    static const char *const endings[] = {
        [SHAPE_OBJECT] = "", [SHAPE_BY_NAME] = ".NAME", [SHAPE_LIST] = "[]"};
    fprintf(out, "%s%s", group->key ? group->key : "Top level", endings[group->shape]);
}

static void write_row(FILE *out, const struct field *field)
{
    ck_assert_msg(field->help, "%s has no help", field->key);
    if (field->name)
        fprintf(out, "| `%s` | `%s` | %s | %s |\n", field->key, field->name,
                field_is_label(field) ? "label" : field_metric_type(field), field->help);
    else
        fprintf(out, "| `%s` | | | %s |\n", field->key, field->help);
}

static void write_group(FILE *out, const struct group *outer, const struct group *group)
{
    fputs("### ", out);
    if (outer) {
        write_path(out, outer);
        fputc('.', out);
    }
    write_path(out, group);
    fputs("\n\n| `/stats` | `/metrics` | type | meaning |\n| --- | --- | --- | --- |\n", out);
    FIELDS_FOR_EACH (field, group)
        if (group->shape == SHAPE_BY_NAME && field == group->fields)
            fprintf(out, "| NAME | `%s` | label | %s |\n", field->name, field->help);
        else
            write_row(out, field);
    fputc('\n', out);
    if (group->inner)
        write_group(out, group, group->inner);
}

static void write_reference(FILE *out)
{
    for (size_t i = 0; i < catalogue_count; i++)
        write_group(out, NULL, &catalogue[i]);
}

START_TEST(the_docs_match_the_catalogue)
{
    check_generated(&(struct generated_part){"docs/metrics.md",
                                             "<!-- Generated from src/metrics/catalogue.c. -->\n\n",
                                             "<!-- End of the generated part. -->\n"},
                    write_reference);
}
END_TEST

UNIT_MAIN(the_docs_match_the_catalogue)
