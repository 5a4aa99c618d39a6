/* `linkd -T`: the settings as a file that reads back the same. */
#include "linkd/config/config.h"

#include "origin.h"
#include "wording.h"

struct printer {
    const struct config *config;
    FILE *out;
    struct arena arena;
    bool starts_item; /* the next line takes a dash */
};

static void print_section(struct printer *printer, const struct type *type, const char *section,
                          int indent);

static void print_label(struct printer *printer, const char *label, int indent)
{
    fprintf(printer->out, "%*s%s:", indent, printer->starts_item ? "- " : "",
            yaml_scalar(&printer->arena, slice_of(label)));
    printer->starts_item = false;
}

static void print_value(struct printer *printer, const struct key *key, const char *label,
                        const void *value, int indent)
{
    if (key->type->kind == KIND_SECTION) {
        print_label(printer, label, indent);
        fputc('\n', printer->out);
        print_section(printer, key->type, value, indent + 2);
        return;
    }

    const struct spelling spelling = spell(printer->config, key, value, &printer->arena);
    if (!spelling.actual)
        return;
    print_label(printer, label, indent);
    fprintf(printer->out, " %s", yaml_scalar(&printer->arena, spelling.shown));
    if (spelling.is_auto && strcmp(spelling.actual, "auto") != 0)
        fprintf(printer->out, "  # %s", spelling.actual);
    fputs(spelling.is_hidden ? "  # a secret is hidden here\n" : "\n", printer->out);
}

static void print_items(struct printer *printer, const struct key *key, struct items items,
                        int indent)
{
    print_label(printer, key->name, indent);
    if (key->shape == SHAPE_LIST && key->type->kind != KIND_SECTION) {
        fprintf(printer->out, " %s\n",
                spell_list(printer->config, key, items, &printer->arena).shown.at);
        return;
    }

    fputc('\n', printer->out);
    for (size_t i = 0; i < items.count; i++) {
        const void *item = item_at(key, items, i);
        printer->starts_item = key->shape == SHAPE_LIST;
        if (key->shape == SHAPE_LIST)
            print_section(printer, key->type, item, indent + 4);
        else
            print_value(printer, key, item_name(item), item_value(key, item), indent + 2);
    }
}

/* Whether there is nothing to say of a key: it has no default, and was given nothing. */
static bool is_blank(const struct key *key, const char *member)
{
    if (key->by_default)
        return false;
    if (key->shape == SHAPE_OPTIONAL)
        return optional_value(member) == NULL;
    if (key->shape != SHAPE_ONE)
        return items_of(member).count == 0;
    for (size_t i = 0; i < key->type->key_count; i++)
        if (!is_blank(&key->type->keys[i], member + key->type->keys[i].offset))
            return false;
    return key->type->kind == KIND_SECTION;
}

static void print_section(struct printer *printer, const struct type *type, const char *section,
                          int indent)
{
    for (const struct key *key = type->keys; key < type->keys + type->key_count; key++) {
        const char *member = section + key->offset;
        if (!key_applies(key, section) || is_blank(key, member))
            continue;
        if (key->shape == SHAPE_ONE) {
            print_value(printer, key, key->name, member, indent);
        } else if (key->shape != SHAPE_OPTIONAL) {
            print_items(printer, key, items_of(member), indent);
        } else if (optional_value(member)) {
            print_value(printer, key, key->name, optional_value(member), indent);
        } else {
            print_label(printer, key->name, indent);
            fputs(" off\n", printer->out);
        }
        arena_free(&printer->arena);
    }
}

void config_print(const struct config *config, FILE *out)
{
    struct printer printer = {.config = config, .out = out};
    print_section(&printer, &config_type, (const char *)config, 0);
}
