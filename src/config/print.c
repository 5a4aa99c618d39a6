/* `linkd -T`: the settings as a file that reads back the same. */
#include "linkd/config/config.h"

#include "reader.h"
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

static const struct origin *origin_of(const struct printer *printer, const struct key *key,
                                      const void *section)
{
    return origin_find(printer->config, (const char *)section + key->offset, key->size);
}

static void print_key(struct printer *printer, const struct key *key, const void *section,
                      int indent)
{
    const char *member = (const char *)section + key->offset;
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

/* A group has only the keys that it gave, and its routes all but those that they take from it. */
static bool route_shows(const struct printer *printer, const struct key *key,
                        const struct route_settings *route)
{
    const struct origin *origin = origin_of(printer, key, route);
    if (key->flags & NESTS || !key_applies(key, route) ||
        (origin ? origin->is_inherited : route->is_group))
        return false;
    const bool may_override = origin && route->group && key->shape == SHAPE_OPTIONAL;
    return may_override || !is_blank(key, (const char *)route + key->offset);
}

static bool is_inside(const struct route_settings *route, const struct route_settings *group)
{
    while (route && route->group != group)
        route = route->group;
    return route != NULL;
}

/* Prints `route` after the head of each group around it that `previous` was not in. Returns the
 * indent of its dash. */
static int print_route(struct printer *printer, const struct type *type,
                       const struct route_settings *route, const struct route_settings *previous)
{
    const int indent = route->group ? print_route(printer, type, route->group, previous) + 4 : 2;
    if (is_inside(previous, route))
        return indent;
    printer->starts_item = true;
    for (const struct key *key = type->keys; key < type->keys + type->key_count; key++)
        if (route_shows(printer, key, route))
            print_key(printer, key, route, indent + 2);
    if (route->is_group) {
        print_label(printer, "routes", indent + 2);
        fputc('\n', printer->out);
    }
    return indent;
}

static void print_routes(struct printer *printer, const struct key *key)
{
    const struct route_settings *routes = printer->config->routes.items;
    fprintf(printer->out, "%s:\n", key->name);
    for (size_t i = 0; i < printer->config->routes.count; i++)
        print_route(printer, key->type, &routes[i], i ? &routes[i - 1] : NULL);
}

static void print_section(struct printer *printer, const struct type *type, const char *section,
                          int indent)
{
    for (const struct key *key = type->keys; key < type->keys + type->key_count; key++) {
        if (key->flags & NESTS)
            print_routes(printer, key);
        else if (key_applies(key, section) && !is_blank(key, section + key->offset))
            print_key(printer, key, section, indent);
    }
}

void config_print(const struct config *config, FILE *out)
{
    struct printer printer = {.config = config, .out = out};
    print_section(&printer, &config_type, (const char *)config, 0);
}

void config_print_route_key(const struct config *config, const struct route_settings *route,
                            const char *name, int indent, FILE *out)
{
    struct printer printer = {.config = config, .out = out};
    const struct type *type = top_level_key("routes")->type;
    for (const struct key *key = type->keys; key < type->keys + type->key_count; key++)
        if (strcmp(key->name, name) == 0 && !is_blank(key, (const char *)route + key->offset))
            print_key(&printer, key, route, indent);
}

bool config_is_secret(const struct config *config, const char *const *member)
{
    const struct origin *origin = origin_find(config, member, sizeof *member);
    return origin && (origin->is_secret || origin->from_environment);
}
