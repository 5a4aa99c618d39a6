/* The fields of a stored response: which are kept, how they are updated, and which requests they
 * select. */
#include "linkd/cache/rules.h"

#include "linkd/base/chain.h"
#include "linkd/base/table.h"
#include "linkd/http/date.h"

static bool is_for_one_client(const struct header *header)
{
    return header->id == HEADER_SET_COOKIE || header->id == HEADER_X_REQUEST_ID ||
           slice_equal_nocase(header->name, SLICE("Authentication-Info")) ||
           slice_equal_nocase(header->name, SLICE("Proxy-Authentication-Info"));
}

struct response head_to_store(const struct response *response, time_t date, struct arena *arena)
{
    struct response head = *response;
    head.headers = (struct headers){0};
    HEADERS_FOR_EACH (header, &response->headers)
        if (header->id != HEADER_AGE && !is_for_one_client(header))
            headers_append(&head.headers, arena, *header);
    if (!headers_find(&head.headers, HEADER_DATE))
        headers_add(&head.headers, arena, HEADER_DATE, http_date_format(date, arena));
    return head;
}

/* The stored bytes depend on these, so no update changes them (RFC 9111, 3.2). */
static bool describes_the_bytes(const struct header *header)
{
    return header->id == HEADER_CONTENT_ENCODING || header->id == HEADER_CONTENT_RANGE ||
           header->id == HEADER_ETAG || slice_equal_nocase(header->name, SLICE("Content-MD5")) ||
           slice_equal_nocase(header->name, SLICE("Content-Digest"));
}

struct response head_updated(const struct response *stored, const struct response *update,
                             struct arena *arena)
{
    struct response head = *stored;
    struct table replaced = {0};
    head.headers = (struct headers){0};
    HEADERS_FOR_EACH (header, &update->headers) {
        if (describes_the_bytes(header) || is_for_one_client(header))
            continue;
        headers_append(&head.headers, arena, *header);
        table_put(&replaced, arena_copy_lower(arena, header->name), &head);
    }
    HEADERS_FOR_EACH (header, &stored->headers)
        if (header->id != HEADER_DATE &&
            !table_get(&replaced, arena_copy_lower(arena, header->name)))
            headers_append(&head.headers, arena, *header);
    table_free(&replaced);
    return head;
}

static bool agrees(const struct response *head, const struct response *stored, enum header_id id)
{
    const struct header *header = headers_find(&head->headers, id);
    return !header || slice_equal(header->value, headers_value(&stored->headers, id));
}

/* Without a validator, nothing shows that the content is the same. */
bool head_describes(const struct response *head, const struct response *stored, uint64_t length)
{
    return stored->status == 200 &&
           (headers_find(&head->headers, HEADER_ETAG) ||
            headers_find(&head->headers, HEADER_LAST_MODIFIED)) &&
           agrees(head, stored, HEADER_ETAG) && agrees(head, stored, HEADER_LAST_MODIFIED) &&
           (head->body_length < 0 || (uint64_t)head->body_length == length);
}

void request_revalidate(struct headers *request, const struct response *stored, struct arena *arena)
{
    *request = headers_copy(request, arena);
    headers_remove(request, HEADER_IF_NONE_MATCH);
    headers_remove(request, HEADER_IF_MODIFIED_SINCE);
    if (!stored)
        return;
    const struct header *tag = headers_find(&stored->headers, HEADER_ETAG);
    const struct header *modified = headers_find(&stored->headers, HEADER_LAST_MODIFIED);
    if (tag)
        headers_add(request, arena, HEADER_IF_NONE_MATCH, tag->value);
    if (modified)
        headers_add(request, arena, HEADER_IF_MODIFIED_SINCE, modified->value);
}

/* Two fields show that a response depends on the request, though its Vary may not say so. */
struct slice vary_names(const struct headers *response, struct arena *arena)
{
    struct chain names = {.store = arena->store};
    HEADERS_FOR_EACH (header, response) {
        struct slice list = SLICE("");
        if (header->id == HEADER_VARY)
            list = header->value;
        else if (header->id == HEADER_CONTENT_ENCODING)
            list = SLICE("accept-encoding");
        else if (slice_equal_nocase(header->name, SLICE("Access-Control-Allow-Origin")) &&
                 !slice_equal(header->value, SLICE("*")))
            list = SLICE("origin");
        for (struct slice name; slice_next(&list, ',', &name);) {
            chain_append(&names, slice_trim(name));
            chain_append(&names, SLICE(","));
        }
    }
    return arena_copy_lower(arena, chain_take_text(&names, arena));
}

/* In these, neither spaces nor letter case mean anything. */
static bool is_list_of_tokens(struct slice name)
{
    return slice_equal(name, SLICE("accept-encoding")) ||
           slice_equal(name, SLICE("accept-language")) ||
           slice_equal(name, SLICE("accept-charset"));
}

static void append_folded(struct chain *out, struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.at[i] != ' ' && text.at[i] != '\t')
            *chain_extend(out, 1) = ascii_lower(text.at[i]);
}

/* A line for each name, which is empty only if the request lacks the field. */
struct slice vary_values(struct slice names, const struct headers *request, struct arena *arena)
{
    struct chain values = {.store = arena->store};
    for (struct slice name; slice_next(&names, ',', &name);) {
        void (*append)(struct chain *, struct slice) =
            is_list_of_tokens(name) ? append_folded : chain_append;
        struct slice separator = SLICE(":");
        HEADERS_FOR_EACH (header, request) {
            if (!slice_equal_nocase(header->name, name))
                continue;
            append(&values, separator);
            append(&values, header->value);
            separator = SLICE(", ");
        }
        chain_append(&values, SLICE("\n"));
    }
    return chain_take_text(&values, arena);
}
