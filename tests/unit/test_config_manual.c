/* The reference in the manual page and in docs/configuration.md is written from the table of keys.
 * After a change to the table, run `UPDATE_DOCS=1 make run-test_config_manual`. */
#include "generated.h"
#include "unit.h"

#include "../../src/config/values.h"

struct row {
    const char *name, *value, *by_default, *description;
};

struct format {
    void (*open)(FILE *out, const char *title);
    void (*row)(FILE *out, const struct row *row);
    const char *close;
};

static struct arena arena;

static struct row describe(const struct key *key, const char *path)
{
    struct row row = {key->name, value_expected(key, &arena), "", key->description};
    if (key->type->key_count)
        row.value =
            arena_printf(&arena, "%s (see `%s`)", row.value, key_path(key, path, &arena)).at;
    if (key->shape == SHAPE_LIST)
        row.value = arena_printf(&arena, "a list, each %s", row.value).at;
    else if (key->shape == SHAPE_NAMED)
        row.value = arena_printf(&arena, "names, each with %s", row.value).at;
    if (key->by_default)
        row.by_default =
            arena_printf(&arena, "`%s`", *key->by_default ? key->by_default : "\"\"").at;
    if (key->flags & REQUIRED)
        row.by_default = "required";
    if (key->only)
        row.description = arena_printf(&arena, "%s Only %s.", row.description, key->only->text).at;
    return row;
}

static void write_section(FILE *out, const struct format *format, const struct type *type,
                          const char *path)
{
    format->open(out, *path ? path : "Top level");
    for (size_t i = 0; i < type->key_count; i++) {
        const struct row row = describe(&type->keys[i], path);
        format->row(out, &row);
    }
    fputs(format->close, out);
    for (const struct key *key = type->keys; key < type->keys + type->key_count; key++)
        if (key->type->key_count)
            write_section(out, format, key->type, key_path(key, path, &arena));
}

static void markdown_open(FILE *out, const char *title)
{
    fprintf(out, "### %s\n\n| key | default | value | meaning |\n| --- | --- | --- | --- |\n",
            title);
}

static void markdown_row(FILE *out, const struct row *row)
{
    fprintf(out, "| `%s` | %s | ", row->name, row->by_default);
    for (const char *c = row->value; *c; c++)
        fprintf(out, *c == '*' ? "\\%c" : "%c", *c);
    fprintf(out, " | %s |\n", row->description);
}

static void mdoc_open(FILE *out, const char *title)
{
    fprintf(out, ".Ss %s\\&\n.Bl -tag -width 4n\n", title);
}

/* Each sentence starts a line, lines are short, and `code` is bold. */
static void mdoc_text(FILE *out, const char *text)
{
    bool in_code = false;
    int column = 0;
    for (struct slice rest = slice_of(text), word; slice_next(&rest, ' ', &word);) {
        if (column > 0)
            fputc(column + word.len > 50 ? '\n' : ' ', out);
        column = column + word.len > 50 ? 1 : column + 1;
        if (word.at[0] == '.')
            fputs("\\&", out);
        for (size_t i = 0; i < word.len; i++) {
            in_code ^= word.at[i] == '`';
            column += word.at[i] == '`' ? fprintf(out, in_code ? "\\fB" : "\\fP")
                                        : fprintf(out, "%c", word.at[i]);
        }
        if (word.at[word.len - 1] == '.' || rest.len == 0) {
            fputc('\n', out);
            column = 0;
        }
    }
}

static void mdoc_row(FILE *out, const struct row *row)
{
    fprintf(out, ".It Ic %s\n", row->name);
    mdoc_text(out, row->description);
    mdoc_text(out, arena_printf(&arena, "It takes %s.", row->value).at);
    const char *lead = *row->by_default == '`' ? "The default is" : "It is";
    if (*row->by_default)
        mdoc_text(out, arena_printf(&arena, "%s %s.", lead, row->by_default).at);
}

static void write_markdown(FILE *out)
{
    write_section(out, &(struct format){markdown_open, markdown_row, "\n"}, &config_type, "");
    arena_free(&arena);
}

static void write_mdoc(FILE *out)
{
    write_section(out, &(struct format){mdoc_open, mdoc_row, ".El\n"}, &config_type, "");
    arena_free(&arena);
}

START_TEST(the_docs_match_the_table)
{
    check_generated(&(struct generated_part){"docs/configuration.md",
                                             "<!-- Generated from src/config/keys.c. -->\n\n",
                                             "<!-- End of the generated part. -->\n"},
                    write_markdown);
}
END_TEST

START_TEST(the_manual_page_matches_the_table)
{
    check_generated(&(struct generated_part){"man/linkd.conf.5",
                                             ".\\\" Generated from src/config/keys.c.\n",
                                             ".\\\" End of the generated part.\n"},
                    write_mdoc);
}
END_TEST

/* The reader writes through the table, so a member of another type would be overrun. */
static void check_sizes(const struct type *type)
{
    for (const struct key *key = type->keys; key < type->keys + type->key_count; key++) {
        const size_t size = key->shape == SHAPE_ONE        ? key->type->size
                            : key->shape == SHAPE_OPTIONAL ? sizeof(void *)
                                                           : sizeof(struct items);
        ck_assert_msg(key->size == size || key_holds_members(key), "%s has the wrong type",
                      key->name);
        if (key->type->kind == KIND_SECTION)
            check_sizes(key->type);
    }
}

START_TEST(each_key_has_the_size_of_its_member)
{
    check_sizes(&config_type);
}
END_TEST

UNIT_MAIN(the_docs_match_the_table, the_manual_page_matches_the_table,
          each_key_has_the_size_of_its_member)
