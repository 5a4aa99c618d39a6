#include "lease.h"

#include <stdlib.h>

struct lease {
    struct generation *generation;
    struct list members;
    bool has_ended; /* so it is freed with its last member */
};

struct member {
    struct request_context context;
    struct lease *lease;
    struct link link;
};

static void free_if_unused(struct lease *lease)
{
    if (!lease->has_ended || !list_is_empty(&lease->members))
        return;
    generation_release(lease->generation);
    free(lease);
}

void lease_begin(struct loop_context *loop, struct generation *generation)
{
    lease_end(loop);
    loop->lease = xmalloc(sizeof *loop->lease);
    *loop->lease = (struct lease){.generation = generation_retain(generation)};
    list_init(&loop->lease->members);
}

void lease_end(struct loop_context *loop)
{
    if (!loop->lease)
        return;
    loop->lease->has_ended = true;
    free_if_unused(loop->lease);
    loop->lease = NULL;
}

struct request_context *lease_join(struct exchange *exchange)
{
    if (exchange->context)
        return exchange->context;
    const struct loop_context *loop = exchange->home->context;
    struct member *member = ARENA_NEW(&exchange->arena, struct member);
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
    free_if_unused(member->lease);
}
