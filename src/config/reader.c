/* Each read_ function fills the memory at `origin->place` from a node. */
#include "reader.h"

#include "secrets.h"
#include "values.h"
#include "wording.h"

#include "linkd/base/chain.h"

#include <stdarg.h>
#include <stdio.h>

/* However small the files are, they may multiply to this many values. */
enum { LEAST_VALUES_ALLOWED = 200000 };

/* Shorter text is cheaper to read again than to remember. */
enum { LEAST_SHARED_TEXT = 64 };

static const struct node no_keys = {.kind = NODE_MAPPING};

static bool read_member(struct reader *reader, const struct key *key, const struct node *node,
                        struct origin *origin);

bool refuse_at(struct reader *reader, const struct origin *origin, const char *format, ...)
{
    struct error what;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what.text, sizeof what.text, format, arguments);
    va_end(arguments);

    if (origin->line == 0)
        return error_set(reader->error, "%s: %s", origin->source->name, what.text);
    const char *path = origin_path(origin, &reader->scratch);
    return error_set(reader->error, "%s:%u: %s%s%s", origin->source->name, origin->line, path,
                     *path ? ": " : "", what.text);
}

const char *written_at(struct reader *reader, const struct origin *origin)
{
    /* In a URL that is wrong, there is no telling where a password starts. */
    if ((origin->is_secret && !origin->from_environment) || slice_has(origin->written, '@'))
        return "the value";
    const char *text =
        quoted(&reader->scratch, url_without_secrets(origin->written, false, &reader->scratch));
    return origin->from_environment ? arena_printf(&reader->scratch, "the value of %s", text).at
                                    : text;
}

/* The origin of something inside `parent`, which starts at `node`. */
static struct origin inside(const struct origin *parent, const struct node *node, const char *label,
                            void *at, size_t size)
{
    return (struct origin){.place = {at, size},
                           .parent = parent,
                           .label = label,
                           .source = node->source,
                           .line = node->line};
}

/* A default has no source, and leaves no origin behind. */
static struct origin *keep(struct reader *reader, struct origin *origin)
{
    return origin->source ? origin_add(reader->config, *origin) : origin;
}

/* The same origin, for memory that it points to or holds. */
static struct origin moved(const struct origin *origin, void *at, size_t size)
{
    struct origin copy = *origin;
    copy.place = (struct place){at, size};
    return copy;
}

/* The same origin, for an error in one of its keys. */
static struct origin on_line_of(const struct node *key, const struct origin *origin)
{
    struct origin copy = *origin;
    copy.source = key->source;
    copy.line = key->line;
    return copy;
}

static const char *describe(const struct node *node)
{
    static const char *const kinds[] = {[NODE_NULL] = "has no value",
                                        [NODE_SCALAR] = "is a single value",
                                        [NODE_LIST] = "is a list",
                                        [NODE_MAPPING] = "is a mapping"};
    return kinds[node->kind];
}

static bool expand(struct reader *reader, const struct node *node, const struct origin *origin,
                   struct slice *text)
{
    struct error why;
    if (!node->source || !node->source->uses_environment ||
        environment_expand(text, &reader->scratch, &reader->environment_room, &why))
        return true;
    return refuse_at(reader, origin, "%s", why.text);
}

/* A long value may be typed as a block of several lines, which mean one. */
static struct slice join_lines(struct slice text, struct arena *arena)
{
    struct chain joined = {0};
    for (struct slice line; slice_next(&text, '\n', &line);) {
        line = slice_trim(line);
        if (line.len && joined.len)
            chain_append(&joined, SLICE(" "));
        chain_append(&joined, line);
    }
    return chain_take_text(&joined, arena);
}

static const char *folder_for(const struct reader *reader, const struct node *node)
{
    return node->source && node->source->folder ? node->source->folder : reader->folder;
}

/* A value with `${NAME}` is shown as it was written. If it is a relative path in an included file,
 * it needs that file's folder, or the output of -T would name another file. */
static void show_folder(struct reader *reader, struct origin *origin, struct slice folder,
                        struct slice expanded, struct slice actual)
{
    const struct slice written = origin->written;
    const size_t at = slice_starts_with_nocase(written, SLICE("unix:")) ? strlen("unix:") : 0;
    if (!slice_equal(folder, slice_of(reader->folder)) &&
        !slice_starts_with(slice_from(expanded, at), SLICE("/")) &&
        slice_starts_with(slice_from(actual, at), folder))
        origin->written =
            ARENA_JOIN(&reader->config->arena, slice_upto(written, at),
                       environment_escape(folder, &reader->scratch), slice_from(written, at));
}

static bool read_scalar(struct reader *reader, const struct key *key, const struct node *node,
                        struct origin *origin)
{
    const struct slice written = node->is_block && !key->type->keeps_lines
                                     ? join_lines(node->text, &reader->scratch)
                                     : node->text;
    struct scalar in = {written, folder_for(reader, node), &reader->scratch};
    if (node->kind != NODE_SCALAR)
        return refuse_at(reader, origin, "%s; expected %s%s", describe(node),
                         value_expected(key, &reader->scratch),
                         node->kind == NODE_NULL ? "" : " (quote text that has [, { or \": \")");
    if (!expand(reader, node, origin, &in.text))
        return false;

    if (node->source) {
        origin->written = arena_copy(&reader->config->arena, written);
        origin->from_environment = node->source->uses_environment && environment_is_used(written);
    }
    const struct slice expanded = slice_trim(in.text);
    void *value = (void *)origin->place.at;
    const fault found = value_parse(key, &in, &reader->config->arena, value);
    if (found)
        return refuse_at(reader, origin, "%s %s; expected %s", written_at(reader, origin), found,
                         value_expected(key, &reader->scratch));
    if (origin->from_environment)
        show_folder(reader, origin, slice_of(in.folder), expanded,
                    slice_of(value_format(key, value, &reader->scratch)));
    if (key->type->is_watched && reader->files && names_a_file(*(const char **)value))
        config_files_note(reader->files, *(const char **)value);
    origin->is_auto = value_is_auto(key, in.text);
    return true;
}

static const struct key *find_key(const struct type *type, struct slice name)
{
    for (size_t i = 0; i < type->key_count; i++)
        if (slice_equal(name, slice_of(type->keys[i].name)))
            return &type->keys[i];
    return NULL;
}

static struct choices keys_of(const struct type *type, struct slice wanted)
{
    struct choices choices = {.word = wanted};
    for (size_t i = 0; i < type->key_count; i++)
        choices_offer(&choices, type->keys[i].name);
    return choices;
}

/* The sections, from `type` down, that have a key of this name. */
static const char *sections_with(struct arena *arena, const struct type *type, const char *path,
                                 struct slice name)
{
    const char *sections = !find_key(type, name) ? "" : *path ? path : "the top level";
    for (size_t i = 0; i < type->key_count; i++) {
        const struct key *key = &type->keys[i];
        if (key->type->kind != KIND_SECTION)
            continue;
        const char *more = sections_with(arena, key->type, key_path(key, path, arena), name);
        sections =
            arena_printf(arena, "%s%s%s", sections, *sections && *more ? " or " : "", more).at;
    }
    return sections;
}

static bool refuse_key(struct reader *reader, const struct type *type, const struct node *key,
                       const struct origin *section)
{
    struct arena *scratch = &reader->scratch;
    const struct origin here = on_line_of(key, section);
    const struct slice name = without_value(key->text);
    if (name.len < key->text.len)
        return refuse_at(reader, &here, "expected a colon and a space after %s",
                         quoted(scratch, name));

    const struct choices choices = keys_of(type, name);
    const char *sections = sections_with(scratch, &config_type, "", name);
    return refuse_at(reader, &here, "unknown key %s%s%s%s; %s", quoted(scratch, name),
                     *sections ? " here (it belongs in " : "", sections, *sections ? ")" : "",
                     choices_advice(&choices, scratch, "keys"));
}

static bool read_default(struct reader *reader, const struct key *key, void *member)
{
    struct origin nowhere = {.place = {member, key->size}};
    if (key->shape == SHAPE_ONE && key->type->kind == KIND_SECTION)
        return read_member(reader, key, &no_keys, &nowhere);
    if (!key->by_default || strcmp(key->by_default, "[]") == 0)
        return true;
    const struct node text = {.kind = NODE_SCALAR, .text = slice_of(key->by_default)};
    return read_member(reader, key, &text, &nowhere);
}

static bool read_keys(struct reader *reader, const struct type *type, const struct node *mapping,
                      const struct origin *origin)
{
    char *section = (char *)origin->place.at;
    for (const struct key *key = type->keys; key < type->keys + type->key_count; key++) {
        const struct entry *entry = node_find(mapping, key->name);
        if (key_holds_members(key))
            continue;
        if (entry) {
            struct origin here =
                inside(origin, entry->key, key->name, section + key->offset, key->size);
            here.is_secret = key->shape == SHAPE_ONE && key->flags & SECRET;
            if (!read_member(reader, key, entry->value, keep(reader, &here)))
                return false;
        } else if (key->flags & REQUIRED && key_applies(key, section)) {
            return refuse_at(reader, origin, "the key \"%s\" is required", key->name);
        } else {
            ASSERT(read_default(reader, key, section + key->offset));
        }
    }
    return true;
}

static bool check_keys_apply(struct reader *reader, const struct type *type, const char *section)
{
    for (const struct key *key = type->keys; key < type->keys + type->key_count; key++) {
        if (key_applies(key, section))
            continue;
        const struct origin *given = origin_find(reader->config, section + key->offset, key->size);
        if (given && !given->is_inherited)
            return refuse_at(reader, given, "would do nothing here; it applies only %s",
                             key->only->text);
    }
    return true;
}

static bool read_section(struct reader *reader, const struct type *type, const struct node *node,
                         const struct origin *origin)
{
    struct node first_key = *node, mapping = *node;
    const struct entry only_entry = {&first_key, node};
    if (node->kind != NODE_MAPPING && node->kind != NODE_NULL) {
        if (!type->first_key_stands_alone)
            return refuse_at(reader, origin, "%s; expected %s with keys among %s", describe(node),
                             type->may_be_on ? type->expected : "a mapping",
                             keys_of(type, SLICE("")).listed);
        first_key.text = slice_of(type->keys[0].name);
        mapping.entries = &only_entry;
        mapping.count = 1;
    }

    for (size_t i = 0; i < mapping.count; i++)
        if (!find_key(type, mapping.entries[i].key->text))
            return refuse_key(reader, type, mapping.entries[i].key, origin);

    void *section = (void *)origin->place.at;
    return read_keys(reader, type, &mapping, origin) &&
           (!type->finish || type->finish(reader, origin, section)) &&
           check_keys_apply(reader, type, section);
}

bool count_values(struct reader *reader, size_t count, const struct origin *origin)
{
    reader->values_built += count;
    return reader->values_built <= MAX(reader->extent.file_bytes, LEAST_VALUES_ALLOWED) ||
           refuse_at(
               reader, origin,
               "too large: by here, aliases, merges or hosts multiply to too many values; the "
               "limit is %d, or one for each byte of the files if that is more",
               LEAST_VALUES_ALLOWED);
}

/* A list, a mapping or a text, as one key read it. */
struct shared {
    struct shared_key {
        const struct key *key;
        const struct node *node;
    } key;
    struct items value; /* room for any of them */
    struct origin origin;
};

typedef bool read_function(struct reader *reader, const struct key *key, const struct node *node,
                           struct origin *origin);

/* Reads what the first alias stands for, and gives the others the same memory. That is never done
 * for sections, which are filled in later, each in its own way. */
static bool read_once(struct reader *reader, const struct key *key, const struct node *node,
                      struct origin *origin, read_function *read)
{
    const struct shared_key wanted = {key, node};
    void *value = (void *)origin->place.at;
    struct shared *shared =
        table_get(&reader->shared, (struct slice){(const char *)&wanted, sizeof wanted});
    if (shared) {
        memcpy(value, &shared->value, origin->place.size);
        origin->written = shared->origin.written;
        origin->from_environment = shared->origin.from_environment;
        return true;
    }
    if (!read(reader, key, node, origin))
        return false;

    ASSERT(origin->place.size <= sizeof shared->value);
    shared = ARENA_NEW(&reader->scratch, struct shared);
    *shared = (struct shared){wanted, .origin = *origin};
    memcpy(&shared->value, value, origin->place.size);
    table_put(&reader->shared, (struct slice){(const char *)&shared->key, sizeof wanted}, shared);
    return true;
}

static bool read_value(struct reader *reader, const struct key *key, const struct node *node,
                       struct origin *origin)
{
    if (origin->source && !count_values(reader, 1, origin))
        return false;
    if (key->type->kind == KIND_SECTION)
        return read_section(reader, key->type, node, origin);
    if (key->type->kind == KIND_TEXT && node->source && node->text.len >= LEAST_SHARED_TEXT)
        return read_once(reader, key, node, origin, read_scalar);
    return read_scalar(reader, key, node, origin);
}

static bool read_optional(struct reader *reader, const struct key *key, const struct node *node,
                          const struct origin *origin)
{
    struct slice text = node->text;
    if (node->kind == NODE_NULL)
        return refuse_at(reader, origin, "has no value; expected %s",
                         value_expected(key, &reader->scratch));
    if (!expand(reader, node, origin, &text))
        return false;
    if (means_off(text))
        return true;

    void *value = arena_alloc(&reader->config->arena, key->type->size);
    memcpy((void *)origin->place.at, &value, sizeof value);
    struct node defaults = *node;
    if (key->type->may_be_on && means_on(text)) {
        defaults.kind = NODE_NULL;
        node = &defaults;
    }
    struct origin here = moved(origin, value, key->type->size);
    return read_value(reader, key, node, keep(reader, &here));
}

static struct items make_items(struct reader *reader, const struct key *key, size_t count,
                               const struct origin *origin)
{
    const struct items items = {arena_alloc(&reader->config->arena, count * item_size(key)), count};
    memcpy((void *)origin->place.at, &items, sizeof items);
    return items;
}

bool read_item(struct reader *reader, const struct key *key, struct list_walk *walk, void *value)
{
    const struct node *item = list_item(walk->list, walk->index);
    if (walk->index > 0 && item->source != list_item(walk->list, walk->index - 1)->source)
        walk->first_of_file = walk->index;
    struct origin here = item == walk->list
                             ? moved(walk->origin, value, key->type->size)
                             : inside(walk->origin, item, NULL, value, key->type->size);
    here.index = walk->index - walk->first_of_file;
    return read_value(reader, key, item, keep(reader, &here));
}

static bool read_list(struct reader *reader, const struct key *key, const struct node *node,
                      struct origin *origin)
{
    const struct items items = make_items(reader, key, list_length(node), origin);
    if (items.count == 0 && key->flags & (REQUIRED | NOT_EMPTY))
        return refuse_at(reader, origin, "is empty; give at least one%s",
                         key->flags & REQUIRED ? "" : ", or leave the key out");

    for (struct list_walk walk = {.list = node, .origin = origin}; walk.index < items.count;
         walk.index++)
        if (!read_item(reader, key, &walk, item_at(key, items, walk.index)))
            return false;
    return true;
}

static bool read_name(struct reader *reader, const struct key *key, const struct node *node,
                      const struct origin *parent, const char **name)
{
    const struct origin here = on_line_of(node, parent);
    struct scalar in = {node->text, folder_for(reader, node), &reader->scratch};
    const fault found = key->names->normalise(&in);
    const struct slice shown = slice_upto(node->text, without_value(node->text).len + 1);
    if (found)
        return refuse_at(reader, &here, "%s %s; expected %s", quoted(&reader->scratch, shown),
                         found, key->names->expected);
    *name = arena_copy(&reader->config->arena, in.text).at;
    return true;
}

static bool read_named(struct reader *reader, const struct key *key, const struct node *node,
                       struct origin *origin)
{
    if (node->kind != NODE_MAPPING && node->kind != NODE_NULL)
        return refuse_at(reader, origin, "%s; expected a mapping from names to %s", describe(node),
                         key_holds_pairs(key) ? "values" : "their settings");

    const struct items items = make_items(reader, key, node->count, origin);
    for (size_t i = 0; i < items.count; i++) {
        const struct entry *entry = &node->entries[i];
        void *item = item_at(key, items, i);
        if (!read_name(reader, key, entry->key, origin, item))
            return false;
        struct origin here =
            inside(origin, entry->key, item_name(item), item_value(key, item), key->type->size);
        here.is_secret =
            key_holds_pairs(key) && (key->flags & SECRET || is_credential_name(entry->key->text));
        if (!read_value(reader, key, entry->value, keep(reader, &here)))
            return false;
    }
    return true;
}

static bool read_member(struct reader *reader, const struct key *key, const struct node *node,
                        struct origin *origin)
{
    if (key->shape == SHAPE_ONE)
        return read_value(reader, key, node, origin);
    if (key->shape == SHAPE_OPTIONAL)
        return read_optional(reader, key, node, origin);
    if (key->flags & NESTS)
        return read_routes(reader, key, node, origin);
    read_function *read = key->shape == SHAPE_LIST ? read_list : read_named;
    return key->type->kind != KIND_SECTION && node->count > 1
               ? read_once(reader, key, node, origin, read)
               : read(reader, key, node, origin);
}

bool read_config(struct reader *reader, const struct node *root)
{
    struct origin top = inside(NULL, root, NULL, reader->config, sizeof *reader->config);
    return read_section(reader, &config_type, root, keep(reader, &top));
}

const struct key *top_level_key(const char *name)
{
    return find_key(&config_type, slice_of(name));
}

bool read_top_level_key(struct reader *reader, const char *name, const struct entry *entry)
{
    static const struct origin top = {0};
    const struct key *key = top_level_key(name);
    struct origin here =
        inside(&top, entry->key, key->name, (char *)reader->config + key->offset, key->size);
    return read_member(reader, key, entry->value, keep(reader, &here));
}
