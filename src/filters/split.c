/* `split`. The arms lie end to end on a line as long as their weights together. Requests take turns
 * at its places, so that every `total` of them in a row share out exactly, on whichever loops they
 * come. A client with a sticky key keeps one place, as a fraction of the line. */
#include "filter.h"
#include "sticky.h"

#include "linkd/base/random.h"

struct split {
    const struct split_arms *arms;
    unsigned stride; /* from one turn's place to the next; it reaches them all */
    atomic_uint_fast64_t turns;
};

static unsigned common_divisor(unsigned a, unsigned b)
{
    return b ? common_divisor(b, a % b) : a;
}

static bool splits(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return route->arms != NULL;
}

/* A stride near the golden section spreads a small arm's turns evenly. The first turn is random, so
 * that frequent reloads favour no arm. */
static void *compile(struct generation *generation, const struct route_settings *route,
                     struct error *error)
{
    (void)error;
    const struct split_arms *arms = route->arms;
    struct split *split = ARENA_NEW(&generation->arena, struct split);
    split->arms = arms;
    split->stride = arms->total * 618 / 1000;
    while (common_divisor(split->stride, arms->total) != 1)
        split->stride++;
    atomic_init(&split->turns, random_u64() % arms->total);
    for (size_t i = 0; i < arms->count; i++)
        generation->pools.items[arms->items[i].pool_index].serves_routes = true;
    return split;
}

static const struct split_arm *arm_at(const struct split_arms *arms, uint64_t place)
{
    const struct split_arm *arm = arms->items;
    for (; place >= arm->weight; arm++)
        place -= arm->weight;
    return arm;
}

static const struct split_arm *arm_in_turn(struct split *split)
{
    const unsigned total = split->arms->total;
    const uint64_t turn = atomic_fetch_add_explicit(&split->turns, 1, memory_order_relaxed);
    return arm_at(split->arms, turn % total * split->stride % total);
}

/* By the first arm that knows the client, or NULL. */
static const struct split_arm *arm_of_client(struct exchange *exchange,
                                             const struct split_arms *arms)
{
    const struct config *config = context_of(exchange)->generation->config;
    uint64_t key;
    for (size_t i = 0; i < arms->count; i++)
        if (sticky_key(exchange, &config->upstreams.items[arms->items[i].upstream_index], &key))
            return arm_at(arms, (key >> 32) * arms->total >> 32);
    return NULL;
}

/* A client that has no cookie yet takes its turn, and is given a key that lies in that arm. */
static const struct split_arm *choose_arm(struct exchange *exchange, struct split *split)
{
    struct request_context *context = context_of(exchange);
    const struct split_arm *own = arm_of_client(exchange, split->arms);
    if (own && !context->new_sticky_key)
        return own;
    const struct split_arm *arm = arm_in_turn(split);
    while (own && own != arm) {
        context->new_sticky_key = 0;
        own = arm_of_client(exchange, split->arms);
    }
    return arm;
}

static enum filter_result choose(struct exchange *exchange, struct filter_state state)
{
    struct request_context *context = context_of(exchange);
    const struct generation *generation = context->generation;
    const struct split_arm *arm = choose_arm(exchange, state.route);
    context_choose(context, (struct destination){&generation->upstreams.items[arm->upstream_index],
                                                 &generation->pools.items[arm->pool_index]});
    return FILTER_PASS;
}

const struct filter split_filter = {.applies = splits, .compile = compile, .on_request = choose};
