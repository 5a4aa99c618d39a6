/* A route's `request_headers` and `response_headers`, after those of the groups around it, and of
 * any route that gave way to it. */
#include "edits.h"

#include "filter.h"

#include "linkd/http/field_names.h"
#include "linkd/router/placeholders.h"

struct editor {
    struct headers *headers;
    struct arena *arena;
    void (*remove_all)(struct headers *headers, struct slice name);
    bool lacks_host; /* it set Host, and the request had nothing fit to put there */
};

static void add_all(struct editor *editor, const struct name_values *fields,
                    const struct bindings *bindings)
{
    struct arena *arena = editor->arena;
    for (size_t i = 0; i < fields->count; i++) {
        const struct slice name = arena_copy(arena, slice_of(fields->items[i].name));
        const enum header_id id = header_identify(name);
        const struct slice value = (id == HEADER_HOST ? expand_host : expand_field)(
            slice_of(fields->items[i].value), bindings, arena);
        editor->lacks_host |= id == HEADER_HOST && value.len == 0;
        headers_append(editor->headers, arena, (struct header){name, value, id});
    }
}

static bool is_among(const struct header_edits *edits, const struct header_edits *chain)
{
    return chain && (edits == chain || is_among(edits, chain->outer));
}

/* Leaves out what the chain `made` has, which may be NULL. */
static void edit(struct editor *editor, const struct header_edits *edits,
                 const struct header_edits *made, const struct bindings *bindings)
{
    if (!edits || is_among(edits, made))
        return;
    edit(editor, edits->outer, made, bindings);
    for (size_t i = 0; i < edits->remove.count; i++)
        editor->remove_all(editor->headers, slice_of(edits->remove.items[i]));
    for (size_t i = 0; i < edits->set.count; i++)
        editor->remove_all(editor->headers, slice_of(edits->set.items[i].name));
    add_all(editor, &edits->set, bindings);
    add_all(editor, &edits->add, bindings);
}

static const struct header_edits *request_edits(const struct route_settings *route)
{
    return &route->request_headers;
}

static const struct header_edits *response_edits(const struct route_settings *route)
{
    return &route->response_headers;
}

static void edit_all(struct editor *editor, const struct exchange *exchange,
                     const struct header_edits *(*edits_of)(const struct route_settings *))
{
    const struct request_context *context = context_of(exchange);
    const struct route *const routes[] = {context->displaced, context->route};
    const struct arrival arrival = context_arrival(exchange);
    const struct header_edits *made = NULL;
    for (size_t i = context->displaced ? 0 : 1; i < COUNT_OF(routes); i++) {
        const struct route_settings *route = routes[i]->settings;
        const struct bindings bindings = {slice_of(route->path), &exchange->request, &arrival};
        edit(editor, edits_of(route), made, &bindings);
        made = edits_of(route);
    }
}

static bool edits_requests(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return !header_edits_are_empty(&route->request_headers);
}

/* A request's fields give way in any spelling, and a response's only in any letter case. */
bool edit_upstream_headers(struct exchange *exchange)
{
    struct editor editor = {&context_of(exchange)->upstream_headers, &exchange->arena,
                            .remove_all = headers_remove_resembling};
    edit_all(&editor, exchange, request_edits);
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

const struct filter request_edits_filter = {
    .applies = edits_requests, .on_request = edit_request, .adds_up = true};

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
    struct headers for_failure = {0};
    struct editor editor = {head->origin == FROM_FAILURE ? &for_failure : &head->response->headers,
                            head->arena, .remove_all = headers_remove_named};
    edit_all(&editor, exchange, response_edits);
    add_to_failure(&head->response->headers, &for_failure, head->arena);
}

const struct filter response_edits_filter = {
    .applies = edits_responses, .on_head = edit_response, .adds_up = true};
