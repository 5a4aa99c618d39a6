/* A route's `request_headers` and `response_headers`, after those of the groups around it. */
#include "edits.h"

#include "filter.h"

#include "linkd/http/field_names.h"
#include "linkd/router/placeholders.h"

struct editor {
    struct headers *headers;
    struct bindings bindings;
    struct arena *arena;
    void (*remove_all)(struct headers *headers, struct slice name);
    bool lacks_host; /* it set Host, and the request had nothing fit to put there */
};

static void add_all(struct editor *editor, const struct name_values *fields)
{
    struct arena *arena = editor->arena;
    for (size_t i = 0; i < fields->count; i++) {
        const struct slice name = arena_copy(arena, slice_of(fields->items[i].name));
        const enum header_id id = header_identify(name);
        const struct slice value = (id == HEADER_HOST ? expand_host : expand_field)(
            slice_of(fields->items[i].value), &editor->bindings, arena);
        editor->lacks_host |= id == HEADER_HOST && value.len == 0;
        headers_append(editor->headers, arena, (struct header){name, value, id});
    }
}

static void edit(struct editor *editor, const struct header_edits *edits)
{
    if (edits->outer)
        edit(editor, edits->outer);
    for (size_t i = 0; i < edits->remove.count; i++)
        editor->remove_all(editor->headers, slice_of(edits->remove.items[i]));
    for (size_t i = 0; i < edits->set.count; i++)
        editor->remove_all(editor->headers, slice_of(edits->set.items[i].name));
    add_all(editor, &edits->set);
    add_all(editor, &edits->add);
}

static struct bindings bindings_of(const struct exchange *exchange, const struct arrival *arrival)
{
    return (struct bindings){slice_of(context_of(exchange)->route->settings->path),
                             &exchange->request, arrival};
}

static bool edits_requests(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return !header_edits_are_empty(&route->request_headers);
}

/* A request's fields give way in any spelling, and a response's only in any letter case. */
bool edit_upstream_headers(struct exchange *exchange)
{
    struct request_context *context = context_of(exchange);
    const struct arrival arrival = context_arrival(exchange);
    struct editor editor = {&context->upstream_headers, bindings_of(exchange, &arrival),
                            &exchange->arena, .remove_all = headers_remove_resembling};
    edit(&editor, &context->route->settings->request_headers);
    return !editor.lacks_host;
}

static enum filter_result edit_request(struct exchange *exchange, struct filter_state state)
{
    (void)state;
    if (edit_upstream_headers(exchange))
        return FILTER_PASS;
    exchange_fail(exchange, REASON_BAD_REQUEST);
    return FILTER_STOP;
}

const struct filter request_edits_filter = {.applies = edits_requests, .on_request = edit_request};

static bool edits_responses(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return !header_edits_are_empty(&route->response_headers);
}

/* Whether it describes the route's content, or would let a cache keep it. */
static bool is_about_content(const struct header *header)
{
    const enum header_id id = header->id;
    return id == HEADER_CONTENT_TYPE || id == HEADER_CONTENT_ENCODING ||
           id == HEADER_CACHE_CONTROL || id == HEADER_ETAG ||
           slice_equal_nocase(header->name, SLICE("Expires"));
}

/* A failure has the route's headers too, since a browser hides a response without those of CORS.
 * It keeps all of its own. */
static void add_to_failure(struct headers *headers, const struct headers *fields,
                           struct arena *arena)
{
    const size_t own_count = headers->count;
    HEADERS_FOR_EACH (field, fields) {
        const struct headers own = {headers->items, own_count, own_count};
        if (!is_about_content(field) && !headers_find_named(&own, field->name))
            headers_append(headers, arena, *field);
    }
}

static void edit_response(const struct exchange *exchange, struct filter_state state,
                          struct outgoing *head)
{
    (void)state;
    const struct arrival arrival = context_arrival(exchange);
    struct headers for_failure = {0};
    struct editor editor = {head->origin == FROM_FAILURE ? &for_failure : &head->response->headers,
                            bindings_of(exchange, &arrival), head->arena,
                            .remove_all = headers_remove_named};
    edit(&editor, &context_of(exchange)->route->settings->response_headers);
    add_to_failure(&head->response->headers, &for_failure, head->arena);
}

const struct filter response_edits_filter = {.applies = edits_responses, .on_head = edit_response};
