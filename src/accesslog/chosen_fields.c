#include "chosen_fields.h"

#include "linkd/filters/context.h"
#include "linkd/http/parameters.h"

static struct slice with_hyphens(struct slice name, struct arena *arena)
{
    char *text = arena_text(arena, name.len);
    for (size_t i = 0; i < name.len; i++)
        text[i] = (char)(name.at[i] == '_' ? '-' : name.at[i]);
    return (struct slice){text, name.len};
}

/* A name is a token, and so needs no escape in JSON. */
struct chosen_fields *chosen_fields_make(const struct strings *names, struct arena *arena)
{
    struct chosen_fields *chosen = ARENA_NEW(arena, struct chosen_fields);
    for (; chosen->count < names->count; chosen->count++) {
        struct chosen_field *field = &chosen->items[chosen->count];
        const struct slice name = arena_copy(arena, slice_of(names->items[chosen->count]));
        ASSERT(log_field_parse(name, &field->source, &field->item));
        field->key = ARENA_JOIN(arena, SLICE(",\""), name, SLICE("\":"));
        if (field->source == LOG_REQUEST_HEADER || field->source == LOG_RESPONSE_HEADER)
            field->item = with_hyphens(field->item, arena);
    }
    return chosen;
}

static struct slice parameter_value(struct slice list, const char *separator, struct slice name)
{
    for (struct parameter parameter; parameter_next(&list, separator, &parameter);)
        if (slice_equal(parameter.name, name))
            return parameter.value;
    return SLICE("");
}

static struct slice cookie_value(const struct headers *headers, struct slice name)
{
    struct slice value = SLICE("");
    HEADERS_FOR_EACH (header, headers)
        if (header->id == HEADER_COOKIE && value.len == 0)
            value = parameter_value(header->value, ";", name);
    return value;
}

struct slice chosen_value(const struct chosen_field *field, const struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    switch (field->source) {
    case LOG_QUERY:
        return request_query(request);
    case LOG_SCHEME:
        return context_scheme(context_of(exchange));
    case LOG_LISTENER:
        return exchange->peer.listener;
    case LOG_REQUEST_HEADER:
        return headers_value_named(&request->headers, field->item);
    case LOG_RESPONSE_HEADER:
        return exchange->response
                   ? headers_value_named(&exchange->response->head.headers, field->item)
                   : SLICE("");
    case LOG_COOKIE:
        return cookie_value(&request->headers, field->item);
    default:
        return parameter_value(request_query(request), "&", field->item);
    }
}
