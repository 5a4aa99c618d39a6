#include "entity_tags.h"

#include "filter.h"
#include "negotiation.h"

/* Apache and Caddy end their own tags with `-gzip`, and those must reach them whole. */
#define MARK SLICE("-linkd-")

/* Some servers send a tag without its quotes. */
static struct slice marked(struct slice tag, enum coding coding, struct arena *arena)
{
    const size_t end = tag.len - (tag.len > 1 && tag.at[tag.len - 1] == '"');
    return ARENA_JOIN(arena, slice_upto(tag, end), MARK, coding_name(coding), slice_from(tag, end));
}

void entity_tags_mark(struct headers *response, enum coding coding, struct arena *arena)
{
    for (size_t i = 0; i < response->count; i++)
        if (response->items[i].id == HEADER_ETAG)
            response->items[i].value = marked(response->items[i].value, coding, arena);
}

/* Of the mark that `text` starts with, or 0. */
static size_t mark_length(struct slice text)
{
    for (enum coding coding = 0; coding < CODINGS && slice_starts_with(text, MARK); coding++) {
        const size_t len = MARK.len + coding_name(coding).len;
        if (slice_starts_with(slice_from(text, MARK.len), coding_name(coding)) &&
            (text.len == len || strchr("\", ", text.at[len])))
            return len;
    }
    return 0;
}

static struct slice unmarked(struct slice tags, struct arena *arena)
{
    char *const text = arena_text(arena, tags.len);
    size_t len = 0;
    while (tags.len) {
        const size_t skipped = mark_length(tags);
        if (!skipped)
            text[len++] = tags.at[0];
        tags = slice_from(tags, MAX(skipped, 1));
    }
    return (struct slice){text, len};
}

/* A tag from a route that compresses may come back on one that doesn't, such as that for PUT. */
static bool may_meet_marks(const struct generation *generation, const struct route_settings *route)
{
    return generation->compresses && route->upstream;
}

/* If-Range keeps its mark and so never matches: the upstream's bytes can't continue ours. */
static enum filter_result unmark_conditions(struct exchange *exchange, struct filter_state state)
{
    (void)state;
    const struct headers *headers = &context_of(exchange)->upstream_headers;
    for (size_t i = 0; i < headers->count; i++) {
        struct header *header = &headers->items[i];
        if (header->id == HEADER_IF_MATCH || header->id == HEADER_IF_NONE_MATCH)
            header->value = unmarked(header->value, &exchange->arena);
    }
    return FILTER_PASS;
}

static bool holds(const struct headers *request, struct slice tag)
{
    if (slice_starts_with(tag, SLICE("W/")))
        tag = slice_from(tag, strlen("W/"));
    HEADERS_FOR_EACH (header, request)
        if (header->id == HEADER_IF_NONE_MATCH && slice_contains(header->value, tag))
            return true;
    return false;
}

/* A 304 names the response that the client is to use, under the tag by which it holds that. */
static void mark_not_modified(const struct exchange *exchange, struct filter_state state,
                              struct outgoing *head)
{
    (void)state;
    struct headers *headers = &head->response->headers;
    const struct header *tag =
        head->response->status == 304 ? headers_find(headers, HEADER_ETAG) : NULL;
    const struct headers *request = &exchange->request.headers;
    for (enum coding coding = 0; tag && coding < CODINGS; coding++) {
        if (coding_is_accepted(request, coding) &&
            holds(request, marked(tag->value, coding, head->arena))) {
            entity_tags_mark(headers, coding, head->arena);
            return;
        }
    }
}

const struct filter entity_tags_filter = {
    .applies = may_meet_marks,
    .on_request = unmark_conditions,
    .on_head = mark_not_modified,
};
