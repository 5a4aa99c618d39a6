/* A generation can be large, and a stream can last for days. So once a lease has ended, each member
 * whose response has begun leaves it, and holds only its pool and its counters. */
#include "lease.h"

#include <stdlib.h>

/* How often an ended lease looks for members that can do without it. */
#define CHECK_INTERVAL SECOND

struct lease {
    struct generation *generation;
    struct list members;
    struct timer check;
    bool has_ended; /* so it is freed with its last member */
};

struct member {
    struct request_context context;
    struct exchange *exchange;
    struct lease *lease; /* NULL once it holds resources instead */
    struct link link;
    struct resource *held[3]; /* up to the first NULL */
};

static void lease_free(struct lease *lease)
{
    timer_cancel(&lease->check);
    generation_release(lease->generation);
    free(lease);
}

/* No filter runs again, and no stage is out but the one that carries the response. */
static bool is_only_sending(const struct exchange *exchange)
{
    return exchange->response &&
           (!exchange->stage_is_out || exchange->response != &exchange->own_response);
}

static void detach(struct member *member)
{
    struct request_context *context = &member->context;
    member->held[0] = resource_retain(context->route_counters);
    if (context->destination.pool) {
        member->held[1] = resource_retain(context->pool_counters);
        member->held[2] = resource_retain(context->destination.pool->resource);
    }
    context->generation = NULL;
    context->pattern = NULL;
    context->route = NULL;
    context->displaced = (struct displaced){0};
    context->pipeline = NULL;
    context->destination = (struct destination){0};
    member->lease = NULL;
    link_remove(&member->link);
}

static void check(struct timer *timer)
{
    struct lease *lease = CONTAINER_OF(timer, struct lease, check);
    LIST_FOR_EACH (link, &lease->members) {
        struct member *member = CONTAINER_OF(link, struct member, link);
        if (is_only_sending(member->exchange))
            detach(member);
    }
    if (list_is_empty(&lease->members))
        lease_free(lease);
    else
        timer_set(timer, loop_now() + CHECK_INTERVAL);
}

void lease_begin(struct gateway_loop *loop, struct generation *generation)
{
    lease_end(loop);
    loop->lease = xmalloc(sizeof *loop->lease);
    *loop->lease = (struct lease){.generation = generation_retain(generation)};
    list_init(&loop->lease->members);
    timer_init(&loop->lease->check, loop->loop, "leaving an old configuration", check);
}

void lease_end(struct gateway_loop *loop)
{
    if (!loop->lease)
        return;
    loop->lease->has_ended = true;
    check(&loop->lease->check);
    loop->lease = NULL;
}

struct request_context *lease_join(struct exchange *exchange)
{
    if (exchange->context)
        return exchange->context;
    const struct gateway_loop *loop = exchange->loop_context->context;
    struct member *member = ARENA_NEW(&exchange->arena, struct member);
    member->exchange = exchange;
    member->lease = loop->lease;
    list_append(&loop->lease->members, &member->link);
    context_init(&member->context, exchange, loop->lease->generation);
    return &member->context;
}

void lease_leave(struct exchange *exchange)
{
    struct member *member = CONTAINER_OF(context_of(exchange), struct member, context);
    context_clear(&member->context);
    link_remove(&member->link);
    if (!member->lease) {
        for (size_t i = 0; i < COUNT_OF(member->held) && member->held[i]; i++)
            resource_release(member->held[i]);
    } else if (member->lease->has_ended && list_is_empty(&member->lease->members)) {
        lease_free(member->lease);
    }
}
