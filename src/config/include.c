/* Joins the main file and all that it includes into one document, without their `x-` keys. Each
 * node keeps its own file and line, so nothing that follows needs to know. */
#include "reader.h"

#include "secrets.h"
#include "values.h"
#include "wording.h"

#include "linkd/base/chain.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

enum { INCLUDE_MAX_DEPTH = 16 };

#define WILDCARDS "*?["

/* A top-level key that several files may add to. */
struct section {
    const struct key *key;
    const struct node *name; /* the first to give it; NULL if none has */
    struct node_draft draft;
};

struct joiner {
    struct reader *reader;
    struct node_draft top;
    struct section sections[4];
    struct table included; /* by device and inode */
};

/* A file that is being read, and the way to it. */
struct inclusion {
    const struct config_file *file;
    const struct inclusion *parent;
    unsigned depth;
};

static const struct node *join_file(struct joiner *joiner, const struct inclusion *inclusion);

/* Symbolic links stay as they are, so that a swapped one takes effect at the next reload. */
const char *folder_of(const char *file, struct arena *arena)
{
    struct slice path = slice_of(file);
    while (path.len && path.at[path.len - 1] != '/')
        path.len--;
    while (slice_starts_with(path, SLICE("./")))
        path = slice_from(path, 2);

    char here[PATH_MAX];
    if (slice_starts_with(path, SLICE("/")) || !getcwd(here, sizeof here))
        return arena_copy(arena, path).at;
    return ARENA_JOIN(arena, slice_of(here), slice_of(here[1] ? "/" : ""), path).at;
}

static bool add_named(struct joiner *joiner, struct section *section, const struct entry *entry)
{
    const struct node *name = entry->key, *first = table_get(&section->draft.keys, name->text);
    if (!first) {
        node_draft_add(&section->draft, *entry);
        return true;
    }
    struct position_text line;
    return refuse_at(joiner->reader, AT_NODE(name),
                     "%s: the name %s is repeated; it was first given on %s", section->key->name,
                     quoted(&joiner->reader->scratch, name->text),
                     position_describe(node_position(first), node_position(name), &line));
}

static bool add_to_section(struct joiner *joiner, struct section *section,
                           const struct entry *entry)
{
    const struct node *value = entry->value;
    const bool is_list = section->key->shape == SHAPE_LIST;
    if (!section->name)
        section->name = entry->key;

    if (value->kind == NODE_NULL || value->kind == (is_list ? NODE_LIST : NODE_MAPPING)) {
        for (size_t i = 0; i < value->count; i++)
            if (is_list)
                node_draft_add(&section->draft, value->entries[i]);
            else if (!add_named(joiner, section, &value->entries[i]))
                return false;
        return true;
    }
    if (!is_list)
        return refuse_at(joiner->reader, AT_NODE(entry->key),
                         "%s: expected a mapping from names to their settings", section->key->name);
    node_draft_add(&section->draft, (struct entry){.value = value});
    return true;
}

static bool refuse_included_key(struct joiner *joiner, const struct node *key)
{
    struct arena *scratch = &joiner->reader->scratch;
    const struct slice name = without_value(key->text);
    struct choices choices = {.word = name};
    for (size_t i = 0; i < COUNT_OF(joiner->sections); i++)
        choices_offer(&choices, joiner->sections[i].key->name);
    choices_offer(&choices, "include");
    if (name.len < key->text.len)
        return refuse_at(joiner->reader, AT_NODE(key), "expected a colon and a space after %s",
                         quoted(scratch, name));
    return refuse_at(joiner->reader, AT_NODE(key), "%s can't be set in an included file; %s",
                     quoted(scratch, name), choices_advice(&choices, scratch, "keys there"));
}

static bool add_entry(struct joiner *joiner, const struct entry *entry, bool is_main,
                      bool has_includes)
{
    const struct slice name = entry->key->text;
    if (slice_starts_with(name, SLICE("x-")) || slice_equal(name, SLICE("include")))
        return true;
    for (size_t i = 0; has_includes && i < COUNT_OF(joiner->sections); i++)
        if (slice_equal(name, slice_of(joiner->sections[i].key->name)))
            return add_to_section(joiner, &joiner->sections[i], entry);
    if (!is_main)
        return refuse_included_key(joiner, entry->key);
    node_draft_add(&joiner->top, *entry);
    return true;
}

/* A file that is reached in two ways is read once. */
static bool is_new(struct joiner *joiner, const struct config_file *file)
{
    const struct slice identity =
        arena_printf(&joiner->reader->scratch, "%ju:%ju", (uintmax_t)file->stamp.device,
                     (uintmax_t)file->stamp.inode);
    const bool is_known = table_get(&joiner->included, identity) != NULL;
    table_put(&joiner->included, identity, (void *)file);
    return !is_known;
}

static const char *way_to(const struct inclusion *inclusion, struct arena *arena)
{
    if (!inclusion->parent)
        return inclusion->file->path;
    return arena_printf(arena, "%s -> %s", way_to(inclusion->parent, arena), inclusion->file->path)
        .at;
}

static bool include_file(struct joiner *joiner, const struct inclusion *parent, const char *path,
                         const struct origin *origin)
{
    struct reader *reader = joiner->reader;
    struct error why;
    const struct inclusion inclusion = {config_files_read(reader->files, path, &why), parent,
                                        parent->depth + 1};
    if (!inclusion.file)
        return refuse_at(reader, origin, "%s", why.text);
    for (const struct inclusion *above = parent; above; above = above->parent)
        if (file_stamp_same_file(above->file->stamp, inclusion.file->stamp))
            return refuse_at(reader, origin, "a file can't include itself, and this is a loop: %s",
                             way_to(&inclusion, &reader->scratch));
    if (inclusion.depth > INCLUDE_MAX_DEPTH)
        return refuse_at(reader, origin, "nested too deep: the limit is %d levels of includes",
                         INCLUDE_MAX_DEPTH);
    return !is_new(joiner, inclusion.file) || join_file(joiner, &inclusion);
}

/* The pattern that matches only `text`. */
static const char *literal_pattern(const char *text, struct arena *arena)
{
    struct chain pattern = {0};
    for (; *text; text++)
        chain_printf(&pattern, strchr(WILDCARDS "\\", *text) ? "\\%c" : "%c", *text);
    return chain_take_text(&pattern, arena).at;
}

/* `written` is a path, which must exist, or a pattern, which may match nothing. */
static bool include_each(struct joiner *joiner, const struct inclusion *parent,
                         const char *const *written)
{
    struct reader *reader = joiner->reader;
    const struct origin *origin = ORIGIN(reader, *written);
    struct scalar base = {.folder = origin->source->folder, .scratch = &reader->scratch};
    if (!strpbrk(*written, WILDCARDS))
        return include_file(joiner, parent, path_resolve(&base, slice_of(*written)).at, origin);

    struct error why;
    base.folder = literal_pattern(base.folder, &reader->scratch);
    const struct strings *paths =
        config_files_match(reader->files, path_resolve(&base, slice_of(*written)).at, &why);
    if (!paths)
        return refuse_at(reader, origin, "%s", why.text);
    for (size_t i = 0; i < paths->count; i++)
        if (!include_file(joiner, parent, paths->items[i], origin))
            return false;
    return true;
}

static bool follow_includes(struct joiner *joiner, const struct inclusion *inclusion,
                            const struct entry *entry)
{
    struct config *config = joiner->reader->config;
    if (!read_top_level_key(joiner->reader, "include", entry))
        return false;
    const struct strings written = config->include;
    config->include = (struct strings){0};
    for (size_t i = 0; i < written.count; i++)
        if (!include_each(joiner, inclusion, &written.items[i]))
            return false;
    return true;
}

/* Returns the file's own document, or NULL on any error. */
static const struct node *join_file(struct joiner *joiner, const struct inclusion *inclusion)
{
    struct reader *reader = joiner->reader;
    struct arena *arena = &reader->config->arena;
    const bool is_main = !inclusion->parent;
    struct document_source *source = ARENA_NEW(arena, struct document_source);
    *source = (struct document_source){.name = arena_strdup(arena, inclusion->file->path),
                                       .folder = folder_of(inclusion->file->path, arena),
                                       .uses_environment = true,
                                       .may_be_empty = !is_main};
    const struct node *root = document_load(source, inclusion->file->text, &reader->extent,
                                            &reader->scratch, reader->error);
    if (!root)
        return NULL;

    const struct entry *include = node_find(root, "include");
    for (size_t i = 0; i < root->count; i++)
        if (!add_entry(joiner, &root->entries[i], is_main, include || !is_main))
            return NULL;
    return !include || follow_includes(joiner, inclusion, include) ? root : NULL;
}

static const struct node *finish_node(struct joiner *joiner, struct node_draft *draft,
                                      const struct node *place, enum node_kind kind)
{
    struct arena *scratch = &joiner->reader->scratch;
    struct node *node = ARENA_NEW(scratch, struct node);
    *node = (struct node){kind, place->line, place->source, .text = SLICE("")};
    node_draft_finish(draft, node, scratch);
    return node;
}

const struct node *load_files(struct reader *reader)
{
    const struct inclusion first = {
        .file = config_files_read(reader->files, reader->files->main, reader->error)};
    if (!first.file)
        return NULL;

    struct joiner joiner = {.reader = reader,
                            .sections = {{.key = top_level_key("listen")},
                                         {.key = top_level_key("upstreams")},
                                         {.key = top_level_key("pools")},
                                         {.key = top_level_key("routes")}}};
    const struct node *root = join_file(&joiner, &first);
    for (size_t i = 0; i < COUNT_OF(joiner.sections); i++) {
        struct section *section = &joiner.sections[i];
        if (!section->name)
            continue;
        const enum node_kind kind = section->key->shape == SHAPE_LIST ? NODE_LIST : NODE_MAPPING;
        const struct node *whole = finish_node(&joiner, &section->draft, section->name, kind);
        node_draft_add(&joiner.top, (struct entry){section->name, whole});
    }
    table_free(&joiner.included);
    const struct node *joined =
        finish_node(&joiner, &joiner.top, root ? root : &(struct node){0}, NODE_MAPPING);
    return root ? joined : NULL;
}
