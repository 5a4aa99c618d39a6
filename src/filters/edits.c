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
    const struct header_edits *(*edits_of)(const struct route_settings *route);
    const struct request_context *context;
    size_t routes_done; /* of those that rule it */
    bool lacks_host;    /* it set Host, and the request had nothing fit to put there */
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

static const struct header_edits *request_edits(const struct route_settings *route)
{
    return &route->request_headers;
}

static const struct header_edits *response_edits(const struct route_settings *route)
{
    return &route->response_headers;
}

static bool is_among(const struct header_edits *edits, const struct header_edits *chain)
{
    return chain && (edits == chain || is_among(edits, chain->outer));
}

/* A group around several of the ruling routes has its edits made with the first of them. */
static bool were_made(const struct editor *editor, const struct header_edits *edits)
{
    for (size_t i = 0; i < editor->routes_done; i++)
        if (is_among(edits, editor->edits_of(editor->context->displaced.items[i]->settings)))
            return true;
    return false;
}

static void edit(struct editor *editor, const struct header_edits *edits,
                 const struct bindings *bindings)
{
    if (!edits || were_made(editor, edits))
        return;
    edit(editor, edits->outer, bindings);
    for (size_t i = 0; i < edits->remove.count; i++)
        editor->remove_all(editor->headers, slice_of(edits->remove.items[i]));
    for (size_t i = 0; i < edits->set.count; i++)
        editor->remove_all(editor->headers, slice_of(edits->set.items[i].name));
    add_all(editor, &edits->set, bindings);
    add_all(editor, &edits->add, bindings);
}

static void edit_all(struct editor *editor, const struct exchange *exchange)
{
    const struct arrival arrival = context_arrival(exchange);
    editor->context = context_of(exchange);
    for (const struct route *route;
         (route = context_ruling_route(editor->context, editor->routes_done));
         editor->routes_done++) {
        const struct bindings bindings = {slice_of(route->settings->path), &exchange->request,
                                          &arrival};
        edit(editor, editor->edits_of(route->settings), &bindings);
    }
}

static bool overrules(const struct header_edits *edits, struct slice name)
{
    for (size_t i = 0; i < edits->remove.count; i++)
        if (name_resembles(name, slice_of(edits->remove.items[i])))
            return true;
    for (size_t i = 0; i < edits->set.count; i++)
        if (name_resembles(name, slice_of(edits->set.items[i].name)))
            return true;
    return edits->outer && overrules(edits->outer, name);
}

bool edits_overrule(const struct exchange *exchange, struct slice name)
{
    const struct route *route;
    for (size_t i = 0; (route = context_ruling_route(context_of(exchange), i)); i++)
        if (overrules(&route->settings->request_headers, name))
            return true;
    return false;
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
                            .remove_all = headers_remove_resembling, .edits_of = request_edits};
    edit_all(&editor, exchange);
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

/* A field for one kind of cache, such as CDN-Cache-Control (RFC 9213), overrules a `no-store`. */
static bool gives_a_lifetime(struct slice name)
{
    return slice_ends_with_nocase(name, SLICE("Cache-Control")) ||
           slice_equal_nocase(name, SLICE("Surrogate-Control")) ||
           slice_equal_nocase(name, SLICE("X-Accel-Expires")) ||
           slice_equal_nocase(name, SLICE("Expires"));
}

static bool is_about_content(const struct header *header)
{
    const enum header_id id = header->id;
    return id == HEADER_CONTENT_TYPE || id == HEADER_CONTENT_ENCODING || id == HEADER_ETAG ||
           gives_a_lifetime(header->name);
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
                            head->arena, .remove_all = headers_remove_named,
                            .edits_of = response_edits};
    edit_all(&editor, exchange);
    add_to_failure(&head->response->headers, &for_failure, head->arena);
}

const struct filter response_edits_filter = {
    .applies = edits_responses, .on_head = edit_response, .adds_up = true};
