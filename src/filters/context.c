#include "linkd/filters/context.h"

#include "ids.h"

#include "linkd/filters/forwarding.h"

#include <time.h>

struct request_context *context_open(struct exchange *exchange)
{
    if (exchange->context)
        return exchange->context;

    struct request_context *context = ARENA_NEW(&exchange->arena, struct request_context);
    exchange->context = context;
    context->loop = exchange->home->context;
    context->generation = generation_retain(context->loop->generation);
    forwarding_identify_client(exchange);

    const struct header *given =
        context->is_trusted ? headers_find(&exchange->request.headers, HEADER_X_REQUEST_ID) : NULL;
    context->request_id = given && request_id_is_tame(given->value)
                              ? given->value
                              : request_id_make(&exchange->arena);
    return context;
}

/* Each thread spells the time once a second. */
static struct slice http_date(struct arena *arena)
{
    static _Thread_local time_t spelled_at;
    static _Thread_local char text[sizeof "Thu, 01 Jan 1970 00:00:00 GMT"];
    const time_t now = (time_t)(clock_wall() / SECOND);
    if (now != spelled_at) {
        struct tm parts;
        strftime(text, sizeof text, "%a, %d %b %Y %H:%M:%S GMT", gmtime_r(&now, &parts));
        spelled_at = now;
    }
    return arena_copy(arena, (struct slice){text, sizeof text - 1});
}

void context_stamp(const struct request_context *context, struct response *response,
                   struct arena *arena)
{
    bool has_date = false, has_id = false;
    HEADERS_FOR_EACH (header, &response->headers) {
        has_date |= header->id == HEADER_DATE;
        has_id |= header->id == HEADER_X_REQUEST_ID;
    }
    if (!has_date)
        headers_add(&response->headers, arena, HEADER_DATE, http_date(arena));
    if (has_id)
        headers_remove(&response->headers, HEADER_X_REQUEST_ID);
    headers_add(&response->headers, arena, HEADER_X_REQUEST_ID, context->request_id);
}

void context_respond(struct exchange *exchange, struct response *response, struct chain *body)
{
    context_stamp(context_of(exchange), response, &exchange->arena);
    exchange_respond(exchange, response, body);
}
