/* The tree is built from libyaml's events, since its own loader can't be stopped at a limit. */
#include "document.h"

#include "wording.h"

#include "linkd/config/config.h"

#include <stdarg.h>
#include <stdlib.h>

struct anchor {
    const struct node *node;
    struct extent extent;
};

struct loader {
    yaml_parser_t parser;
    yaml_event_t event;
    const struct document_source *source;
    struct slice text;
    struct arena *arena;
    struct error *error;
    struct table anchors;
    struct extent extent;
    unsigned depth;
    unsigned open_header_keys; /* their values may be secrets */
};

PRINTF_LIKE(3, 4) static bool refuse(struct loader *loader, unsigned line, const char *format, ...)
{
    struct error what;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what.text, sizeof what.text, format, arguments);
    va_end(arguments);
    return error_set(loader->error, "%s:%u: %s", loader->source->name, line, what.text);
}

static const struct node *load_node(struct loader *loader);

static unsigned event_line(const struct loader *loader)
{
    return (unsigned)loader->event.start_mark.line + 1;
}

static bool advance(struct loader *loader)
{
    yaml_event_delete(&loader->event);
    if (yaml_parser_parse(&loader->parser, &loader->event))
        return true;
    describe_syntax_error(&loader->parser, loader->source->name, loader->text,
                          loader->open_header_keys > 0, loader->error);
    return false;
}

static bool extend(struct loader *loader, struct extent by)
{
    loader->extent.values += by.values;
    loader->extent.text_bytes += by.text_bytes;
    if (loader->extent.values <= DOCUMENT_MAX_VALUES &&
        loader->extent.text_bytes <= DOCUMENT_MAX_TEXT)
        return true;
    return refuse(loader, event_line(loader),
                  "too large: the limit is %d values and %zu MiB, with aliases written out",
                  DOCUMENT_MAX_VALUES, DOCUMENT_MAX_TEXT / MIB);
}

void node_draft_add(struct node_draft *draft, struct entry entry)
{
    draft->entries = xgrow(draft->entries, draft->count, &draft->capacity, sizeof entry);
    draft->entries[draft->count++] = entry;
    if (entry.key)
        table_put(&draft->keys, entry.key->text, (void *)entry.key);
}

void node_draft_finish(struct node_draft *draft, struct node *node, struct arena *arena)
{
    const size_t size = draft->count * sizeof *draft->entries;
    node->entries = size ? memcpy(arena_alloc(arena, size), draft->entries, size) : NULL;
    node->count = draft->count;
    free(draft->entries);
    table_free(&draft->keys);
}

static bool load_pair(struct loader *loader, struct node_draft *draft, const struct node **merge)
{
    const struct node *key = load_node(loader);
    if (!key)
        return false;
    if (key->kind == NODE_LIST || key->kind == NODE_MAPPING)
        return refuse(loader, key->line,
                      "a key can't be a %s; quote a value that starts with [ or {",
                      key->kind == NODE_LIST ? "list" : "mapping");
    const struct node *first = table_get(&draft->keys, key->text);
    if (first)
        return refuse(loader, key->line, "the key %s is repeated; it was first given on line %u",
                      quoted(loader->arena, key->text), first->line);

    const bool holds_headers = strstr(key->text.at, "headers") != NULL;
    loader->open_header_keys += holds_headers;
    const struct node *value = advance(loader) ? load_node(loader) : NULL;
    loader->open_header_keys -= holds_headers;
    if (!value)
        return false;
    if (slice_equal(key->text, SLICE("<<"))) {
        table_put(&draft->keys, key->text, (void *)key);
        *merge = value;
    } else {
        node_draft_add(draft, (struct entry){key, value});
    }
    return true;
}

static bool load_item(struct loader *loader, struct node_draft *draft)
{
    const struct node *value = load_node(loader);
    if (value)
        node_draft_add(draft, (struct entry){.value = value});
    return value != NULL;
}

/* A mapping's own keys win over merged ones, and an earlier merge over a later. */
static bool merge_mapping(struct loader *loader, struct node_draft *draft, const struct node *from)
{
    if (from->kind != NODE_MAPPING)
        return refuse(loader, from->line, "<< takes a mapping, or a list of them");
    for (size_t i = 0; i < from->count; i++)
        if (!table_get(&draft->keys, from->entries[i].key->text))
            node_draft_add(draft, from->entries[i]);
    return true;
}

static bool load_entries(struct loader *loader, enum node_kind kind, struct node_draft *draft)
{
    const struct node *merge = NULL;
    for (;;) {
        if (!advance(loader))
            return false;
        if (loader->event.type == YAML_SEQUENCE_END_EVENT ||
            loader->event.type == YAML_MAPPING_END_EVENT)
            break;
        if (draft->count == DOCUMENT_MAX_ENTRIES)
            return refuse(loader, event_line(loader),
                          "too large: the limit is %d entries in one list or mapping",
                          DOCUMENT_MAX_ENTRIES);
        if (!(kind == NODE_LIST ? load_item(loader, draft) : load_pair(loader, draft, &merge)))
            return false;
    }

    if (merge && merge->kind != NODE_LIST)
        return merge_mapping(loader, draft, merge);
    for (size_t i = 0; merge && i < merge->count; i++)
        if (!merge_mapping(loader, draft, merge->entries[i].value))
            return false;
    return true;
}

static bool load_collection(struct loader *loader, struct node *node)
{
    if (++loader->depth > DOCUMENT_MAX_DEPTH)
        return refuse(loader, node->line, "nested too deep: the limit is %d levels",
                      DOCUMENT_MAX_DEPTH);

    struct node_draft draft = {0};
    const bool loaded = load_entries(loader, node->kind, &draft);
    node_draft_finish(&draft, node, loader->arena);
    loader->depth--;
    return loaded;
}

static bool load_scalar(struct loader *loader, struct node *node)
{
    const yaml_event_t *event = &loader->event;
    const struct slice text = {(const char *)event->data.scalar.value, event->data.scalar.length};
    if (slice_has(text, '\0'))
        return refuse(loader, node->line, "a value can't hold a NUL");

    node->text = arena_copy(loader->arena, text);
    node->is_block = event->data.scalar.style == YAML_LITERAL_SCALAR_STYLE ||
                     event->data.scalar.style == YAML_FOLDED_SCALAR_STYLE;
    const bool is_null =
        text.len == 0 || slice_equal(text, SLICE("~")) || slice_equal_nocase(text, SLICE("null"));
    if (is_null && event->data.scalar.plain_implicit)
        node->kind = NODE_NULL;
    return extend(loader, (struct extent){.text_bytes = text.len});
}

/* An anchor is known only once its node is whole, so that no node can contain itself. */
static const struct node *load_alias(struct loader *loader)
{
    const struct slice name = slice_of((const char *)loader->event.data.alias.anchor);
    const struct anchor *anchor = table_get(&loader->anchors, name);
    if (anchor)
        return extend(loader, anchor->extent) ? anchor->node : NULL;
    refuse(loader, event_line(loader),
           "this alias names no anchor that ends before it in this file; quote a value "
           "that starts with *");
    return NULL;
}

/* From its first event, which is the current one, to its last. */
static const struct node *load_node(struct loader *loader)
{
    const yaml_event_t *event = &loader->event;
    if (event->type == YAML_ALIAS_EVENT)
        return load_alias(loader);

    struct node *node = ARENA_NEW(loader->arena, struct node);
    *node = (struct node){.line = event_line(loader), .source = loader->source, .text = SLICE("")};
    const yaml_char_t *anchor, *tag;
    if (event->type == YAML_SCALAR_EVENT) {
        node->kind = NODE_SCALAR;
        anchor = event->data.scalar.anchor;
        tag = event->data.scalar.tag;
    } else if (event->type == YAML_SEQUENCE_START_EVENT) {
        node->kind = NODE_LIST;
        anchor = event->data.sequence_start.anchor;
        tag = event->data.sequence_start.tag;
    } else {
        node->kind = NODE_MAPPING;
        anchor = event->data.mapping_start.anchor;
        tag = event->data.mapping_start.tag;
    }
    if (tag && strcmp((const char *)tag, YAML_STR_TAG) != 0) {
        refuse(loader, node->line, "YAML tags are not supported; quote a value that starts with !");
        return NULL;
    }

    const struct slice name =
        anchor ? arena_copy(loader->arena, slice_of((const char *)anchor)) : SLICE("");
    const struct extent before = loader->extent;
    if (!extend(loader, (struct extent){.values = 1}) ||
        !(node->kind == NODE_SCALAR ? load_scalar : load_collection)(loader, node))
        return NULL;

    if (name.len) {
        struct anchor *known = ARENA_NEW(loader->arena, struct anchor);
        *known = (struct anchor){node,
                                 {.values = loader->extent.values - before.values,
                                  .text_bytes = loader->extent.text_bytes - before.text_bytes}};
        table_put(&loader->anchors, name, known);
    }
    return node;
}

static bool load_nothing(struct loader *loader, const struct node **root)
{
    static const struct node no_keys = {.kind = NODE_MAPPING};
    *root = &no_keys;
    return loader->source->may_be_empty || refuse(loader, 1, "there are no settings: it is empty");
}

static bool load_root(struct loader *loader, const struct node **root)
{
    /* The stream's start, and then the document's start or the stream's end. */
    for (int i = 0; i < 2; i++)
        if (!advance(loader))
            return false;
    if (loader->event.type == YAML_STREAM_END_EVENT)
        return load_nothing(loader, root);

    *root = advance(loader) ? load_node(loader) : NULL;
    if (!*root)
        return false;
    if ((*root)->kind == NODE_NULL && !load_nothing(loader, root))
        return false;
    if ((*root)->kind != NODE_MAPPING)
        return refuse(loader, (*root)->line,
                      "this is not a YAML mapping; write each setting as `key: value`");

    /* The document's end, and then the stream's. */
    for (int i = 0; i < 2; i++)
        if (!advance(loader))
            return false;
    return loader->event.type == YAML_STREAM_END_EVENT ||
           refuse(loader, event_line(loader),
                  "a second YAML document starts here; only one is allowed, so remove the `---`");
}

const struct node *document_load(const struct document_source *source, struct slice text,
                                 struct extent *extent, struct arena *arena, struct error *error)
{
    struct loader loader = {
        .source = source, .text = text, .extent = *extent, .arena = arena, .error = error};
    loader.extent.file_bytes += text.len;
    if (loader.extent.file_bytes > CONFIG_MAX_BYTES) {
        refuse(&loader, 1, "too large: the limit is %zu MiB, for all of the files together",
               CONFIG_MAX_BYTES / MIB);
        return NULL;
    }
    /* libyaml compares each of these with all before it, and only then gives its first event. */
    const char *directive = text.len ? memmem(text.at, text.len, "\n%TAG", strlen("\n%TAG")) : NULL;
    if (directive) {
        refuse(&loader, line_of_offset(text, (size_t)(directive - text.at) + 1),
               "YAML tags are not supported");
        return NULL;
    }
    ASSERT(yaml_parser_initialize(&loader.parser));
    yaml_parser_set_input_string(&loader.parser, (const unsigned char *)(text.len ? text.at : ""),
                                 text.len);

    const struct node *root = NULL;
    const bool loaded = load_root(&loader, &root);
    yaml_event_delete(&loader.event);
    yaml_parser_delete(&loader.parser);
    table_free(&loader.anchors);
    *extent = loader.extent;
    return loaded ? root : NULL;
}

const struct entry *node_find(const struct node *mapping, const char *key)
{
    for (size_t i = 0; i < mapping->count; i++)
        if (strcmp(mapping->entries[i].key->text.at, key) == 0)
            return &mapping->entries[i];
    return NULL;
}
