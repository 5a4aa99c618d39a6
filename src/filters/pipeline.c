#include "linkd/filters/pipeline.h"

#include "filter.h"

#include <stdalign.h>

/* A request goes down this table, and its response comes back up. */
static const struct filter *const filters[] = {
    &client_certificate_filter,
    &allow_deny_filter,
    &cors_filter,       /* a preflight has no credentials, and spends no budget */
    &rate_limit_filter, /* before authentication, so that it slows guessing */
    &api_keys_filter,   /* before the body, which a stranger should not get to send */
    &basic_auth_filter,
    &jwt_filter,
    &split_filter,        /* after those that refuse, so that it shares out what is let through */
    &request_body_filter, /* before the deadline starts */
    &forwarding_filter,   /* the upstream is chosen by now, and from here on it has headers */
    &grpc_filter,
    &forward_auth_filter,
    &tenant_rate_limit_filter,
    &identity_filter,
    &compression_filter,
    &entity_tags_filter,
    &request_edits_filter,
    &response_edits_filter,
    &stamp_filter,
    &sticky_filter,
    &invalidation_filter, /* it sees Location as the client will */
    &location_filter,
    &spool_body_filter, /* after every guard, so that a stranger can't fill the disk */
    &cache_filter,      /* after every guard and edit, and before any on the way back */

    /* A route has one of these, and it answers. */
    &proxy_filter,
    &redirect_filter,
    &respond_filter,
};
_Static_assert(COUNT_OF(filters) <= 8 * sizeof(filter_set), "each filter has a bit");

/* A filter as one route has it. Steps are compared as bytes, so they have no padding. */
struct step {
    const struct filter *filter;
    void *state;
    size_t offset; /* of its part of a request's `filter_memory` */
};

struct steps {
    struct step *items;
    size_t count;
};

struct pipeline {
    struct steps request, head; /* the body filters are among the second */
    size_t guarded;             /* the request steps up to and including the last guard */
    size_t memory;              /* for each request */
    struct steps all;
    const struct pipeline *next; /* among its generation's */
};

bool route_has_upstream(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return route->upstream != NULL;
}

static struct pipeline *assemble(struct steps all, size_t memory, struct arena *arena)
{
    struct pipeline *pipeline = ARENA_NEW(arena, struct pipeline);
    *pipeline = (struct pipeline){
        .request.items = ARENA_ARRAY(arena, struct step, all.count),
        .head.items = ARENA_ARRAY(arena, struct step, all.count),
        .memory = memory,
        .all = {ARENA_ARRAY(arena, struct step, all.count), all.count},
    };
    for (size_t i = 0; i < all.count; i++) {
        const struct step down = all.items[i], up = all.items[all.count - 1 - i];
        pipeline->all.items[i] = down;
        if (down.filter->on_request)
            pipeline->request.items[pipeline->request.count++] = down;
        if (down.filter->is_guard)
            pipeline->guarded = pipeline->request.count;
        if (up.filter->on_head)
            pipeline->head.items[pipeline->head.count++] = up;
    }
    return pipeline;
}

const struct pipeline *pipeline_compile(struct generation *generation,
                                        const struct route_settings *route, struct error *error)
{
    struct step steps[COUNT_OF(filters)];
    size_t count = 0, memory = 0;
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        const struct filter *filter = filters[i];
        if (filter->applies && !(route && filter->applies(generation, route)))
            continue;
        void *state = filter->compile ? filter->compile(generation, route, error) : NULL;
        if (filter->compile && !state)
            return NULL;
        steps[count++] = (struct step){filter, state, memory};
        memory += roundup(filter->request_size, alignof(max_align_t));
    }

    const struct slice key = {(const char *)steps, count * sizeof *steps};
    struct pipeline *pipeline = generation_find(generation, "pipeline", key);
    if (!pipeline) {
        pipeline = assemble((struct steps){steps, count}, memory, &generation->arena);
        pipeline->next = generation->pipelines;
        generation->pipelines = pipeline;
        generation_keep(generation, "pipeline", key, pipeline, NULL);
    }
    return pipeline;
}

void pipelines_start(struct generation *generation)
{
    for (const struct pipeline *each = generation->pipelines; each; each = each->next)
        for (size_t i = 0; i < each->all.count; i++)
            if (each->all.items[i].filter->start)
                each->all.items[i].filter->start(generation, each->all.items[i].state);
}

static const struct step *find_step(const struct pipeline *pipeline, const struct filter *filter)
{
    for (size_t i = 0; i < pipeline->all.count; i++)
        if (pipeline->all.items[i].filter == filter)
            return &pipeline->all.items[i];
    return NULL;
}

void *pipeline_state(const struct pipeline *pipeline, const struct filter *filter)
{
    const struct step *step = find_step(pipeline, filter);
    return step ? step->state : NULL;
}

static bool is_inherited(const struct filter *filter, struct displaced displaced)
{
    for (size_t i = 0; filter->adds_up && i < displaced.count; i++)
        if (find_step(displaced.items[i]->pipeline, filter))
            return true;
    return false;
}

/* For each request, since the pairs are as many as the guards times the hosts. */
static const struct pipeline *add_up(const struct pipeline *guard, struct displaced displaced,
                                     struct arena *arena)
{
    struct step steps[COUNT_OF(filters)];
    size_t count = 0, memory = 0;
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        const struct filter *filter = filters[i];
        if (!find_step(guard, filter) && !is_inherited(filter, displaced))
            continue;
        steps[count++] = (struct step){filter, pipeline_state(guard, filter), memory};
        memory += roundup(filter->request_size, alignof(max_align_t));
    }
    return assemble((struct steps){steps, count}, memory, arena);
}

static struct filter_state state_of(const struct request_context *context, const struct step *step)
{
    const bool has_memory = step->filter->request_size > 0;
    return (struct filter_state){step->state,
                                 has_memory ? context->filter_memory + step->offset : NULL};
}

static void filter_request(struct exchange *exchange)
{
    struct request_context *context = context_of(exchange);
    const struct steps *steps = &context->pipeline->request;
    for (;; context->step++) {
        ASSERT(context->step < steps->count);
        const struct step *step = &steps->items[context->step];
        if (step->filter->on_request(exchange, state_of(context, step)) == FILTER_STOP)
            return;
    }
}

void pipeline_run(struct exchange *exchange)
{
    struct request_context *context = context_of(exchange);
    context->pipeline = context->route->pipeline;
    if (context->displaced.count)
        context->pipeline = add_up(context->pipeline, context->displaced, &exchange->arena);
    if (context->pipeline->memory)
        context->filter_memory = arena_alloc(&exchange->arena, context->pipeline->memory);
    filter_request(exchange);
}

bool pipeline_has_admitted(const struct exchange *exchange)
{
    const struct request_context *context = context_of(exchange);
    return context->step >= context->pipeline->guarded;
}

filter_set pipeline_filter_head(const struct exchange *exchange, struct outgoing head)
{
    const struct request_context *context = context_of(exchange);
    const struct steps *steps = &context->pipeline->head;
    filter_set wanting = 0;
    for (size_t i = 0; i < steps->count; i++) {
        head.wants_body = false;
        steps->items[i].filter->on_head(exchange, state_of(context, &steps->items[i]), &head);
        wanting |= (filter_set)head.wants_body << i;
    }
    return wanting;
}

static enum filter_result filter_body(struct exchange *exchange, struct held_response *held)
{
    const struct request_context *context = context_of(exchange);
    while (held->wanting) {
        const struct step *step = &context->pipeline->head.items[__builtin_ctz(held->wanting)];
        held->wanting &= held->wanting - 1;
        if (step->filter->on_body(exchange, state_of(context, step), held) == FILTER_STOP) {
            ASSERT(!held->is_urgent);
            return FILTER_STOP;
        }
    }
    return FILTER_PASS;
}

static void filter_and_send(struct exchange *exchange, struct held_response *held)
{
    if (filter_body(exchange, held) == FILTER_STOP)
        return;
    if (held->stream)
        exchange_stream(exchange, &held->head, held->stream);
    else
        exchange_respond(exchange, &held->head, &held->body);
}

void pipeline_filter_body(struct exchange *exchange, struct held_response *response)
{
    struct request_context *context = context_of(exchange);
    if (response->wanting) { /* so it must outlast a pause */
        context_clear(context);
        context->held = ARENA_NEW(&exchange->arena, struct held_response);
        *context->held = *response;
        response->body = (struct chain){.store = response->body.store};
        response = context->held;
    }
    filter_and_send(exchange, response);
}

void pipeline_filter_stream(struct exchange *exchange, struct client_response *response)
{
    struct held_response held = {
        .head = response->head,
        .stream = exchange_download(exchange),
        .is_urgent = true,
        .wanting = context_of(exchange)->body_filters,
    };
    held.head.headers = headers_copy(&held.head.headers, &exchange->arena); /* the fetch goes on */
    filter_body(exchange, &held);
    response->head = held.head;
    response->stream = held.stream;
}

void pipeline_resume(struct exchange *exchange)
{
    struct request_context *context = context_of(exchange);
    if (context->held) {
        filter_and_send(exchange, context->held);
    } else {
        context->step++;
        filter_request(exchange);
    }
}

bool pipeline_filter_failure(struct exchange *exchange, enum reason reason)
{
    const struct request_context *context = context_of(exchange);
    const struct step *step =
        context->route ? &context->pipeline->request.items[context->step] : NULL;
    return step && step->filter->on_failure &&
           step->filter->on_failure(exchange, state_of(context, step), reason);
}

/* No filter wants the body of a response that is linkd's own. */
void pipeline_respond(struct exchange *exchange, enum response_origin origin,
                      struct response *response, struct chain *body)
{
    pipeline_filter_head(
        exchange,
        (struct outgoing){.response = response, .origin = origin, .arena = &exchange->arena});
    exchange_respond(exchange, response, body);
}
