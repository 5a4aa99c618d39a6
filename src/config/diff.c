/* What a reload changes. The two sides are walked together, and either may lack a section. */
#include "linkd/config/config.h"

#include "reader.h"
#include "wording.h"

#include <stdlib.h>

enum { BEFORE, AFTER, SIDES };
enum { SHOWN_MAX = 200, SHORT_LIST = 16 };

struct differ {
    const struct config *configs[SIDES];
    void (*report)(const char *key, const char *was, const char *is, void *context);
    void *context;
    size_t count;
    struct arena arena; /* emptied after each value */
    struct table compared;
    struct arena lasting;
};

/* Two lists of single values, which aliases may have put in many places. */
struct comparison {
    struct items sides[SIDES];
    const char *changed_at; /* the first of those places; NULL if the two are the same */
};

/* The same thing on each side, or NULL, and the way to it. */
struct pair {
    const char *at[SIDES];
    const struct pair *parent;
    const char *label;
    bool is_item;
};

static void diff_value(struct differ *differ, const struct key *key, const struct pair *values);

static const char *path_of(const struct pair *pair, struct arena *arena)
{
    if (!pair->parent->parent)
        return pair->label;
    const char *above = path_of(pair->parent, arena);
    return arena_printf(arena, pair->is_item ? "%s[%s]" : "%s.%s", above, pair->label).at;
}

static const char *for_log(struct spelling spelling, struct arena *arena)
{
    if (!spelling.actual)
        return NULL;
    if (spelling.is_auto && strcmp(spelling.actual, "auto") != 0)
        return arena_printf(arena, "auto (%s)", spelling.actual).at;
    const struct slice shown = clipped(spelling.shown, SHOWN_MAX);
    if (shown.len == 0)
        return "\"\"";
    return ARENA_JOIN(arena, shown, slice_of(shown.len < spelling.shown.len ? "..." : "")).at;
}

static void compare(struct differ *differ, const struct pair *pair, const struct spelling *sides)
{
    const char *was = sides[BEFORE].actual, *is = sides[AFTER].actual;
    /* `auto` may mean more than the value that it comes to. */
    if (was && is ? strcmp(was, is) != 0 || sides[BEFORE].is_auto != sides[AFTER].is_auto
                  : was != is) {
        struct arena *arena = &differ->arena;
        differ->report(path_of(pair, arena), for_log(sides[BEFORE], arena),
                       for_log(sides[AFTER], arena), differ->context);
        differ->count++;
    }
    arena_free(&differ->arena);
}

static struct items side_items(const struct pair *pair, int side)
{
    return pair->at[side] ? items_of(pair->at[side]) : (struct items){0};
}

/* What tells an item from the others in its list: its name, one of its keys, or its place. */
static struct spelling identity(const struct config *config, const struct key *key,
                                struct items items, size_t index, struct arena *arena)
{
    const char *item = item_at(key, items, index);
    for (size_t i = 0; i < key->type->key_count; i++)
        if (key->type->keys[i].flags & IDENTIFIES)
            return spell(config, &key->type->keys[i], item + key->type->keys[i].offset, arena);
    const char *name =
        key->shape == SHAPE_NAMED ? item_name(item) : arena_printf(arena, "%zu", index).at;
    return (struct spelling){.actual = name, .shown = slice_of(name)};
}

static void diff_items(struct differ *differ, const struct key *key, const struct pair *lists)
{
    const struct items sides[SIDES] = {side_items(lists, BEFORE), side_items(lists, AFTER)};
    struct pair *pairs = xcalloc(sides[BEFORE].count + sides[AFTER].count, sizeof *pairs);
    size_t count = 0;
    struct arena arena = {0};
    struct table by_identity = {0};

    for (int side = 0; side < SIDES; side++) {
        for (size_t i = 0; i < sides[side].count; i++) {
            const struct spelling id = identity(differ->configs[side], key, sides[side], i, &arena);
            struct pair *pair = table_get(&by_identity, slice_of(id.actual));
            if (!pair) {
                pair = &pairs[count++];
                *pair = (struct pair){
                    .parent = lists, .label = id.shown.at, .is_item = key->shape == SHAPE_LIST};
                table_put(&by_identity, slice_of(id.actual), pair);
            }
            pair->at[side] = item_value(key, item_at(key, sides[side], i));
        }
    }
    for (size_t i = 0; i < count; i++)
        diff_value(differ, key, &pairs[i]);

    table_free(&by_identity);
    arena_free(&arena);
    free(pairs);
}

static void diff_list(struct differ *differ, const struct key *key, const struct pair *lists)
{
    if (key_holds_pairs(key)) {
        diff_items(differ, key, lists);
        return;
    }
    struct spelling sides[SIDES] = {0};
    for (int side = 0; side < SIDES; side++)
        if (side_items(lists, side).count)
            sides[side] =
                spell_list(differ->configs[side], key, side_items(lists, side), &differ->arena);
    compare(differ, lists, sides);
}

/* A long list is compared once, and where it comes again its changes are only referred to. */
static void diff_list_once(struct differ *differ, const struct key *key, const struct pair *lists)
{
    const struct items sides[SIDES] = {side_items(lists, BEFORE), side_items(lists, AFTER)};
    if (sides[BEFORE].count + sides[AFTER].count <= SHORT_LIST) {
        diff_list(differ, key, lists);
        return;
    }

    struct comparison *known =
        table_get(&differ->compared, (struct slice){(const char *)sides, sizeof sides});
    if (!known) {
        const size_t reported = differ->count;
        diff_list(differ, key, lists);
        known = ARENA_NEW(&differ->lasting, struct comparison);
        memcpy(known->sides, sides, sizeof sides);
        known->changed_at = differ->count > reported ? path_of(lists, &differ->lasting) : NULL;
        table_put(&differ->compared, (struct slice){(const char *)known->sides, sizeof sides},
                  known);
    } else if (known->changed_at) {
        const char *is = arena_printf(&differ->arena, "(as %s is)", known->changed_at).at;
        differ->report(path_of(lists, &differ->arena), "(as it was)", is, differ->context);
        differ->count++;
    }
}

static void diff_member(struct differ *differ, const struct key *key, struct pair *members)
{
    if (key->shape == SHAPE_LIST || key->shape == SHAPE_NAMED) {
        (key->type->kind == KIND_SECTION ? diff_items : diff_list_once)(differ, key, members);
        return;
    }
    for (int side = 0; side < SIDES && key->shape == SHAPE_OPTIONAL; side++)
        if (members->at[side])
            members->at[side] = optional_value(members->at[side]);
    diff_value(differ, key, members);
}

/* A route that moves to another group comes under other rules, though none of its keys changes. */
static void diff_membership(struct differ *differ, const struct pair *routes)
{
    struct spelling sides[SIDES] = {0};
    for (int side = 0; side < SIDES; side++) {
        const struct route_settings *route = (const void *)routes->at[side];
        if (route && route->group)
            sides[side] =
                (struct spelling){route->group->name, .shown = slice_of(route->group->name)};
    }
    compare(differ, &(struct pair){.parent = routes, .label = "group"}, sides);
}

static void diff_section(struct differ *differ, const struct type *type,
                         const struct pair *sections)
{
    const bool on_both_sides = sections->at[BEFORE] && sections->at[AFTER];
    for (const struct key *key = type->keys; key < type->keys + type->key_count; key++) {
        if (key_holds_members(key)) {
            diff_membership(differ, sections);
            continue;
        }
        struct pair members = {.parent = sections, .label = key->name};
        for (int side = 0; side < SIDES; side++) {
            const char *section = sections->at[side];
            /* When a section is added or removed, its defaults are not reported. */
            if (section && key_applies(key, section) &&
                (on_both_sides ||
                 origin_find(differ->configs[side], section + key->offset, key->size)))
                members.at[side] = section + key->offset;
        }
        diff_member(differ, key, &members);
    }
}

static void diff_value(struct differ *differ, const struct key *key, const struct pair *values)
{
    if (!values->at[BEFORE] && !values->at[AFTER])
        return;
    const size_t reported = differ->count;
    struct spelling sides[SIDES] = {0};
    if (key->type->kind == KIND_SECTION)
        diff_section(differ, key->type, values);

    for (int side = 0; side < SIDES; side++) {
        if (!values->at[side])
            continue;
        if (key->type->kind != KIND_SECTION)
            sides[side] = spell(differ->configs[side], key, values->at[side], &differ->arena);
        else if (differ->count == reported) /* so that adding one with only defaults is reported */
            sides[side] = (struct spelling){.actual = "{}", .shown = SLICE("{}")};
    }
    compare(differ, values, sides);
}

size_t config_diff(const struct config *before, const struct config *after,
                   void (*report)(const char *key, const char *was, const char *is, void *context),
                   void *context)
{
    struct differ differ = {{before, after}, report, .context = context};
    const struct pair top = {.at = {(const char *)before, (const char *)after}};
    const struct pair groups = {
        {(const char *)&before->groups, (const char *)&after->groups}, &top, .label = "routes"};
    diff_section(&differ, &config_type, &top);
    diff_items(&differ, top_level_key("routes"), &groups);
    table_free(&differ.compared);
    arena_free(&differ.lasting);
    arena_free(&differ.arena);
    return differ.count;
}
