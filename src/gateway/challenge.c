#include "challenge.h"

#include "linkd/filters/pipeline.h"
#include "linkd/router/path.h"
#include "linkd/server/managed.h"

static const struct slice folder = SLICE_INIT("/.well-known/acme-challenge/");

bool challenge_respond(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    if (!slice_starts_with(request->path, folder) || !slice_equal(request->method, SLICE("GET")))
        return false;
    struct arena *arena = &exchange->arena;
    const struct slice response =
        managed_key_authorization(arena_copy_lower(arena, host_name(request->host)), arena);
    const struct slice token = slice_before(response, '.');
    if (token.len == 0 || !slice_equal(token, slice_from(request->path, folder.len)))
        return false;

    struct response head = {.status = 200};
    struct chain body = {.store = exchange->loop_context->store};
    headers_add(&head.headers, arena, HEADER_CONTENT_TYPE, SLICE("application/octet-stream"));
    chain_append(&body, response);
    pipeline_respond(exchange, FROM_LINKD, &head, &body);
    return true;
}
