#include "origin.h"

#include "secrets.h"
#include "values.h"
#include "wording.h"

#include "linkd/base/chain.h"

static struct slice place_key(const struct place *place)
{
    return (struct slice){(const char *)place, sizeof *place};
}

struct origin *origin_add(struct config *config, struct origin origin)
{
    struct origin *kept = ARENA_NEW(&config->arena, struct origin);
    *kept = origin;
    table_put(&config->origins, place_key(&kept->place), kept);
    return kept;
}

const struct origin *origin_find(const struct config *config, const void *at, size_t size)
{
    return table_get(&config->origins, place_key(&(struct place){at, size}));
}

const char *origin_path(const struct origin *origin, struct arena *arena)
{
    if (!origin->parent)
        return "";
    const char *above = origin_path(origin->parent, arena);
    if (!origin->label)
        return arena_printf(arena, "%s[%zu]", above, origin->index).at;
    return arena_printf(arena, "%s%s%s", above, *above ? "." : "", origin->label).at;
}

struct spelling spell(const struct config *config, const struct key *key, const void *value,
                      struct arena *arena)
{
    struct spelling spelling = {.actual = value_format(key, value, arena)};
    if (!spelling.actual)
        return spelling;

    const struct origin *origin = origin_find(config, value, key->type->size);
    spelling.is_auto =
        origin ? origin->is_auto : key->flags & AUTO && strcmp(key->by_default, "auto") == 0;
    if (origin && origin->from_environment) {
        spelling.shown = origin->written;
    } else if (origin && origin->is_secret) {
        spelling.shown = SLICE(HIDDEN);
        spelling.is_hidden = true;
    } else {
        spelling.shown =
            spelling.is_auto ? SLICE("auto") : environment_escape(slice_of(spelling.actual), arena);
    }

    if (key->type->is_url) {
        spelling.shown = url_without_secrets(spelling.shown, key->type->has_placeholders, arena);
        spelling.is_hidden = strstr(spelling.shown.at, HIDDEN) != NULL;
    }
    return spelling;
}

struct spelling spell_list(const struct config *config, const struct key *key, struct items items,
                           struct arena *arena)
{
    struct chain actual = {0}, shown = {0};
    for (size_t i = 0; i < items.count; i++) {
        const struct spelling item = spell(config, key, item_at(key, items, i), arena);
        chain_printf(&actual, "%s\n", item.actual);
        chain_printf(&shown, "%s%s", i ? ", " : "", yaml_scalar(arena, item.shown));
    }
    return (struct spelling){
        .actual = chain_take_text(&actual, arena).at,
        .shown = ARENA_JOIN(arena, SLICE("["), chain_take_text(&shown, arena), SLICE("]"))};
}
