/* A route's `request_headers` and `response_headers`. */
#include "filter.h"

#include "linkd/http/field_names.h"

static void set(struct headers *headers, const struct name_value *field, struct arena *arena)
{
    headers_add_named(headers, arena, arena_copy(arena, slice_of(field->name)),
                      arena_copy(arena, slice_of(field->value)));
}

static void edit(struct headers *headers, const struct header_edits *edits, struct arena *arena,
                 void (*remove_all)(struct headers *, struct slice))
{
    for (size_t i = 0; i < edits->remove.count; i++)
        remove_all(headers, slice_of(edits->remove.items[i]));
    for (size_t i = 0; i < edits->set.count; i++)
        remove_all(headers, slice_of(edits->set.items[i].name));
    for (size_t i = 0; i < edits->set.count; i++)
        set(headers, &edits->set.items[i], arena);
}

static bool edits_requests(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return route->request_headers.set.count || route->request_headers.remove.count;
}

/* A request's fields give way in any spelling, and a response's only in any letter case. */
static enum filter_result edit_request(struct exchange *exchange, struct filter_state state)
{
    (void)state;
    struct request_context *context = context_of(exchange);
    edit(&context->upstream_headers, &context->route->settings->request_headers, &exchange->arena,
         headers_remove_resembling);
    return FILTER_PASS;
}

const struct filter request_edits_filter = {.applies = edits_requests, .on_request = edit_request};

static bool edits_responses(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return route->response_headers.set.count || route->response_headers.remove.count;
}

/* Whether it describes the route's content, or would let a cache keep it. */
static bool is_about_content(struct slice name)
{
    const enum header_id id = header_identify(name);
    return id == HEADER_CONTENT_TYPE || id == HEADER_CONTENT_ENCODING ||
           id == HEADER_CACHE_CONTROL || id == HEADER_ETAG ||
           slice_equal_nocase(name, SLICE("Expires"));
}

/* A failure has the route's headers too, since a browser hides a response without those of CORS.
 * It keeps all of its own. */
static void add_to_failure(struct headers *headers, const struct name_values *fields,
                           struct arena *arena)
{
    for (size_t i = 0; i < fields->count; i++) {
        const struct slice name = slice_of(fields->items[i].name);
        if (!is_about_content(name) && !headers_find_named(headers, name))
            set(headers, &fields->items[i], arena);
    }
}

static void edit_response(const struct exchange *exchange, struct filter_state state,
                          struct outgoing *head)
{
    (void)state;
    const struct header_edits *edits = &context_of(exchange)->route->settings->response_headers;
    if (head->origin == FROM_FAILURE)
        add_to_failure(&head->response->headers, &edits->set, head->arena);
    else
        edit(&head->response->headers, edits, head->arena, headers_remove_named);
}

const struct filter response_edits_filter = {.applies = edits_responses, .on_head = edit_response};
