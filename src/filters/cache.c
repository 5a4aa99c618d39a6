/* A request's way through the cache: to a stored response, onto the wait list for one, or on
 * to the upstream with a fill beside it.
 *
 * The request that is sent has a subscription of its own to the fetch. A response that can't be
 * stored comes by that, as on any route. One that can comes through the wait list, as for the
 * others.
 */
#include "cache_hit.h"
#include "cache_key.h"
#include "proxy.h"

#include "linkd/cache/fill.h"
#include "linkd/http/signature.h"

#include <stdlib.h>

/* A second wait finds those who want the same variant. More waits would serve requests one by one.
 */
#define MOST_WAITS 2

/* A request that says who sent it may be behind another user's long poll. So it waits only this
 * long for a URL that has never been stored. */
#define PERSONAL_PATIENCE (2 * SECOND)

struct cache_context {
    struct attachment attachment;
    struct exchange *exchange;
    struct fetch_params params;
    struct cache_query query;
    struct directives asked;
    struct fill_waiter waiter;
    struct timer patience;
    unsigned waits;
    bool is_signed;   /* so it goes upstream as it came, or not at all */
    bool is_answered; /* though the body filters may still have it */

    /* These are fixed once it has a fetch, whose thread reads them. */
    struct slice miss;           /* Cache-Status, if the upstream is asked */
    struct cache_entry *stale;   /* whole, and to be validated; or NULL */
    struct cache_entry *pending; /* of its own fill, or NULL */
    bool may_stand_in;           /* `stale` may, for a failure */

    uint16_t
        failed_with; /* the fetch's thread sets it, if `stale` is to stand in for that status */
};

static struct cache *cache_of(const struct cache_context *caching)
{
    return context_of(caching->exchange)->generation->cache;
}

static const struct route_settings *route_of(const struct cache_context *caching)
{
    return context_of(caching->exchange)->route->settings;
}

static enum usability usability_of(const struct cache_context *caching,
                                   const struct cache_entry *entry)
{
    const enum usability usability = freshness_usability(
        &entry->freshness, &caching->asked, route_of(caching)->cache->stale_on_failure, loop_now());
    return usability == USABLE_NOW || cache_body_is_whole(entry->body) ? usability
                                                                       : USABLE_IF_VALIDATED;
}

static bool serve(struct cache_context *caching, struct hit hit)
{
    caching->is_answered = cache_serve(caching->exchange, &hit);
    return caching->is_answered;
}

/* Fills */

/* A fill may outlast both its exchange and its generation. */
struct fill_hold {
    struct fill_owner owner;
    struct loop_context *loop_context;
    struct resource *held[3];
};

static bool is_closing(struct fill_owner *owner)
{
    return loop_context_is_draining(CONTAINER_OF(owner, struct fill_hold, owner)->loop_context);
}

static void on_fill_done(struct fill_owner *owner)
{
    struct fill_hold *fill_hold = CONTAINER_OF(owner, struct fill_hold, owner);
    for (size_t i = 0; i < COUNT_OF(fill_hold->held); i++)
        resource_release(fill_hold->held[i]);
    loop_context_release(fill_hold->loop_context);
    free(fill_hold);
}

static struct fill *start_fill(struct cache_context *caching, struct fetch *fetch,
                               struct fill_params params)
{
    const struct request_context *context = context_of(caching->exchange);
    struct fill_hold *fill_hold = xmalloc(sizeof *fill_hold);
    *fill_hold = (struct fill_hold){
        .owner = {caching->exchange->loop_context->loop, is_closing, on_fill_done},
        .loop_context = loop_context_retain(caching->exchange->loop_context),
        .held = {resource_retain(context->generation->cache_resource),
                 resource_retain(context->destination.upstream->resource),
                 resource_retain(context->destination.pool->resource)},
    };
    params.owner = &fill_hold->owner;
    params.query = &caching->query;
    params.default_ttl = route_of(caching)->cache->default_ttl;
    return fill_start(&params, fetch);
}

/* In the background, with the fields of the request that found it stale, or missing if it is NULL.
 */
static void refresh(struct cache_context *caching, struct cache_entry *stale)
{
    struct exchange *exchange = caching->exchange;
    if (caching->is_signed)
        return;
    bool is_new;
    struct cache_entry *pending = fill_claim(cache_of(caching), &caching->query, stale, &is_new);
    if (is_new) {
        struct fetch_params params = caching->params;
        params.request.method = SLICE("GET");
        request_revalidate(&params.request.headers, stale ? &stale->head : NULL, &exchange->arena);
        headers_remove(&params.request.headers, HEADER_RANGE);
        headers_remove(&params.request.headers, HEADER_IF_RANGE);
        struct fetch *fetch = proxy_make_background(exchange, &params);
        struct fill *fill =
            start_fill(caching, fetch, (struct fill_params){.pending = pending, .stale = stale});
        const struct live_pool *pool = context_of(exchange)->destination.pool;
        fill_submitted(fill, pool_submit(pool->pool, &fetch->job) == ADMIT_ACCEPTED);
    }
    cache_entry_release(pending);
}

/* Asking the upstream */

/* On the fetch's thread. */
static enum delivery filter_head(const struct exchange *exchange, struct response *response,
                                 struct arena *arena)
{
    struct cache_context *caching = context_of(exchange)->cache_context;
    const bool stands_in = caching->may_stand_in &&
                           freshness_covers_status(&caching->stale->freshness, response->status);
    caching->failed_with = stands_in ? response->status : 0;
    if (stands_in || (caching->pending && fill_has_taken(caching->pending)))
        return DELIVER_NOWHERE;
    headers_add(&response->headers, arena, HEADER_CACHE_STATUS, caching->miss);
    return proxy_filter_head(exchange, response, arena);
}

static bool take_own_response(struct cache_context *caching)
{
    struct fill_waiter *waiter = &caching->waiter;
    if (!waiter->pending || !fill_outcome(waiter) || !waiter->response)
        return false;
    const bool is_validated = caching->stale && caching->stale->body == waiter->response->body;
    serve(caching,
          (struct hit){
              .entry = waiter->response,
              .result = is_validated ? CACHE_REVALIDATED : CACHE_MISS,
              .status = ARENA_JOIN(&caching->exchange->arena, caching->miss,
                                   is_validated ? SLICE("; fwd-status=304") : SLICE("; stored")),
              .unshared = waiter->unshared,
          });
    fill_leave(waiter);
    return true;
}

static void fetch_is_back(struct stage *stage)
{
    struct exchange *exchange = stage->exchange;
    struct cache_context *caching = context_of(exchange)->cache_context;
    if (caching->is_answered)
        return;
    if (caching->failed_with)
        serve(caching,
              (struct hit){.entry = caching->stale,
                           .result = CACHE_STALE,
                           .status = arena_printf(&exchange->arena, "%.*s; fwd-status=%u",
                                                  SLICE_ARG(caching->miss), caching->failed_with)});
    else if (stage->failure || !caching->pending || !fill_has_taken(caching->pending))
        proxy_fetch_is_back(stage);
    else if (!take_own_response(caching)) /* the fill gave up just as the fetch was ending */
        exchange_fail(exchange, REASON_DEADLINE_UPSTREAM);
}

/* `params.pending` is NULL if there is to be no fill. */
static void ask_upstream(struct cache_context *caching, struct fill_params params)
{
    struct exchange *exchange = caching->exchange;
    caching->pending = params.pending;
    struct subscription *subscription = proxy_subscribe(exchange, &caching->params, filter_head);
    struct fill *fill = params.pending ? start_fill(caching, subscription->fetch, params) : NULL;
    if (fill && !params.is_head)
        fill_wait(&caching->waiter, params.pending, false);
    proxy_submit(exchange, fetch_is_back);
    if (fill)
        fill_submitted(fill, subscription->stage.pool != NULL);
}

/* When no others wait for it, a request keeps its own conditions, unless there is a response to
 * validate. What is asked for in part goes as it is, since the whole may be huge. */
static void go_alone(struct cache_context *caching)
{
    struct exchange *exchange = caching->exchange;
    const bool is_head = !slice_equal(exchange->request.method, SLICE("GET"));
    struct cache_entry *stale = caching->is_signed ? NULL : caching->stale;
    struct fill_params params = {.stale = stale, .is_alone = true, .is_head = is_head};
    if (!caching->asked.no_store && (stale || !is_head))
        params.pending = fill_claim_alone(cache_of(caching), &caching->query);
    if (params.pending && stale && !is_head)
        request_revalidate(&caching->params.request.headers, &stale->head, &exchange->arena);
    ask_upstream(caching, params);
}

/* False if a new response came first. */
static bool join_wait_list(struct cache_context *caching, const struct cache_entry *seen)
{
    bool is_new;
    struct cache_entry *pending = fill_claim(cache_of(caching), &caching->query, seen, &is_new);
    if (is_new) {
        request_revalidate(&caching->params.request.headers,
                           caching->stale ? &caching->stale->head : NULL,
                           &caching->exchange->arena);
        ask_upstream(caching, (struct fill_params){.pending = pending,
                                                   .stale = caching->stale,
                                                   .is_retry = caching->waits > 0});
    } else if (pending) {
        caching->waits++;
        fill_wait(&caching->waiter, pending, true);
        cache_entry_release(pending);
        exchange_wait(caching->exchange);
        if (!seen && caching->query.privacy != PRIVACY_ANONYMOUS)
            timer_set(&caching->patience, loop_now() + PERSONAL_PATIENCE);
    }
    return pending != NULL;
}

static bool may_join_wait_list(const struct cache_context *caching,
                               const struct cache_lookup_result *found)
{
    return caching->waits < MOST_WAITS && !found->is_pass && !caching->asked.no_store &&
           !caching->asked.no_cache && !caching->is_signed && !route_of(caching)->long_poll &&
           slice_equal(caching->exchange->request.method, SLICE("GET")) &&
           !headers_find(&caching->query.headers, HEADER_RANGE) &&
           (!found->response || freshness_allows_sharing(&found->response->freshness));
}

/* Looking */

static bool serve_without_asking(struct cache_context *caching,
                                 const struct cache_lookup_result *found, enum usability usability)
{
    const struct pool *pool = context_of(caching->exchange)->destination.pool->pool;
    if (usability > USABLE_UNDER_LOAD ||
        (usability == USABLE_UNDER_LOAD && !pool_is_limiting(pool)) ||
        (usability == USABLE_WHILE_REFRESHING && caching->is_signed))
        return false;
    const struct freshness *freshness = &found->response->freshness;
    if (usability != USABLE_NOW && !found->is_pending && !caching->asked.no_store &&
        !caching->asked.only_if_cached)
        refresh(caching, found->response);
    const bool is_fresh = loop_now() - freshness->born_at < freshness->lifetime;
    return serve(caching, (struct hit){.entry = found->response,
                                       .result = is_fresh ? CACHE_HIT : CACHE_STALE,
                                       .status = SLICE("linkd; hit")});
}

static void note_miss(struct cache_context *caching, const struct cache_lookup_result *found,
                      enum usability usability)
{
    struct cache_entry *entry = found->response;
    if (!entry)
        caching->miss =
            found->has_others ? SLICE("linkd; fwd=vary-miss") : SLICE("linkd; fwd=uri-miss");
    else if (!entry->freshness.always_validates &&
             loop_now() - entry->freshness.born_at < entry->freshness.lifetime)
        caching->miss = SLICE("linkd; fwd=request");
    else
        caching->miss = SLICE("linkd; fwd=stale");
    cache_entry_release(caching->stale);
    caching->stale = entry && cache_body_is_whole(entry->body) ? cache_entry_retain(entry) : NULL;
    caching->may_stand_in = caching->stale && usability <= USABLE_ON_FAILURE;
    context_of(caching->exchange)->cache_result = CACHE_MISS;
}

/* False if it is to look again. */
static bool act_on(struct cache_context *caching, const struct cache_lookup_result *found)
{
    const enum usability usability =
        found->response ? usability_of(caching, found->response) : USABLE_IF_VALIDATED;
    if (serve_without_asking(caching, found, usability))
        return true;
    note_miss(caching, found, usability);
    if (caching->asked.only_if_cached)
        exchange_fail(caching->exchange, REASON_NOT_CACHED);
    else if (may_join_wait_list(caching, found))
        return join_wait_list(caching, found->response);
    else
        go_alone(caching);
    return true;
}

static void look(struct cache_context *caching)
{
    for (bool is_done = false; !is_done;) {
        const struct cache_lookup_result found =
            cache_lookup(cache_of(caching), &caching->query, loop_now());
        is_done = act_on(caching, &found);
        cache_entry_release(found.response);
    }
}

static bool stand_in(struct cache_context *caching)
{
    struct cache_entry *entry =
        cache_lookup(cache_of(caching), &caching->query, loop_now()).response;
    const bool is_served =
        entry && cache_body_is_whole(entry->body) &&
        usability_of(caching, entry) <= USABLE_ON_FAILURE &&
        serve(caching, (struct hit){.entry = entry,
                                    .result = CACHE_STALE,
                                    .status = SLICE("linkd; fwd=stale; detail=failure"),
                                    .is_urgent = true});
    cache_entry_release(entry);
    return is_served;
}

/* A wait that was in vain is not the upstream's time, unless the client has named a deadline. */
static void take_others_response(struct cache_context *caching, enum fill_outcome outcome)
{
    struct exchange *exchange = caching->exchange;
    struct cache_entry *response = outcome == FILL_SHARED ? caching->waiter.response : NULL;
    timer_cancel(&caching->patience);
    const bool is_served =
        response && cache_entry_suits(response, &caching->query) &&
        serve(caching, (struct hit){.entry = response,
                                    .result = CACHE_COLLAPSED,
                                    .status = ARENA_JOIN(&exchange->arena, caching->miss,
                                                         SLICE("; collapsed"))});
    fill_leave(&caching->waiter);
    if (is_served || (outcome == FILL_FAILED && stand_in(caching)))
        return;
    if (outcome != FILL_FAILED && context_of(exchange)->budget == route_of(caching)->deadline)
        exchange_set_deadline(exchange, route_of(caching)->deadline);
    if (outcome == FILL_PRIVATE)
        caching->waits = MOST_WAITS;
    look(caching);
}

/* Or else clients that ask only for ranges would never get a hit. */
static void fetch_the_whole(struct cache_context *caching)
{
    const struct cache_lookup_result found =
        cache_lookup(cache_of(caching), &caching->query, loop_now());
    if (!found.is_pass && found.response == caching->stale &&
        !pool_is_limiting(context_of(caching->exchange)->destination.pool->pool))
        refresh(caching, caching->stale);
    cache_entry_release(found.response);
}

static void on_outcome(struct mail *mail, unsigned bits)
{
    (void)bits;
    struct cache_context *caching = CONTAINER_OF(mail, struct cache_context, waiter.mail);
    if (exchange_is_decided(caching->exchange) || caching->is_answered)
        fill_leave(&caching->waiter);
    else if (fill_outcome(&caching->waiter) == FILL_PARTIAL)
        fetch_the_whole(caching);
    else if (caching->pending)
        take_own_response(caching);
    else
        take_others_response(caching, fill_outcome(&caching->waiter));
    exchange_advance(caching->exchange);
}

static void stop_waiting(struct timer *timer)
{
    struct cache_context *caching = CONTAINER_OF(timer, struct cache_context, patience);
    if (!exchange_is_decided(caching->exchange))
        take_others_response(caching, FILL_PRIVATE);
    exchange_advance(caching->exchange);
}

/* The filter */

static void dispose(struct attachment *attachment)
{
    struct cache_context *caching = CONTAINER_OF(attachment, struct cache_context, attachment);
    timer_cancel(&caching->patience);
    fill_leave(&caching->waiter);
    cache_entry_release(caching->stale);
    cache_entry_release(caching->pending);
}

/* A body is outside the key, and only the upstream can judge the other two (RFC 9111, 4.3.2). */
static bool is_for_upstream_alone(const struct request *request, const struct headers *sent)
{
    return request_has_body(request) || request->upgrade.len || request->is_grpc ||
           headers_find(sent, HEADER_IF_MATCH) || headers_find(sent, HEADER_IF_UNMODIFIED_SINCE);
}

static enum filter_result on_request(struct exchange *exchange, struct filter_state state)
{
    struct cache_context *caching = state.request;
    struct request_context *context = context_of(exchange);
    const struct request *request = &exchange->request;
    const bool reads =
        slice_equal(request->method, SLICE("GET")) || slice_equal(request->method, SLICE("HEAD"));
    context->cache_context = caching;
    caching->exchange = exchange;
    caching->params = proxy_params(exchange);
    if (!reads || is_for_upstream_alone(request, &context->upstream_headers)) {
        context->cache_result = CACHE_BYPASS;
        caching->miss = reads ? SLICE("linkd; fwd=bypass") : SLICE("linkd; fwd=method");
        ask_upstream(caching, (struct fill_params){0});
        return FILTER_STOP;
    }
    caching->query = cache_query_for(exchange, &caching->params.request);
    caching->asked = request_directives(&caching->query.headers);
    caching->is_signed = request_is_signed(&caching->params.request.headers);
    caching->waiter.loop = exchange->loop_context->loop;
    caching->waiter.mail = (struct mail){.name = "answering from a fill", .deliver = on_outcome};
    timer_init(&caching->patience, exchange->loop_context->loop, "leaving a wait list",
               stop_waiting);
    exchange_attach(exchange, &caching->attachment, dispose);
    look(caching);
    return FILTER_STOP;
}

static bool on_failure(struct exchange *exchange, struct filter_state state, enum reason reason)
{
    return context_of(exchange)->cache_result != CACHE_BYPASS &&
           reason_info(reason)->status >= 502 && reason != REASON_NOT_CACHED &&
           reason != REASON_DRAINING && stand_in(state.request);
}

struct cache_resource {
    struct resource resource;
    struct cache *cache;
};

static void destroy_cache(struct resource *resource)
{
    cache_destroy(CONTAINER_OF(resource, struct cache_resource, resource)->cache);
}

static void hold_cache(struct generation *generation, void *state)
{
    (void)state;
    static const struct resource_kind kind = {"cache", sizeof(struct cache_resource), NULL,
                                              destroy_cache};
    if (generation->cache)
        return;
    generation->cache_resource = generation_hold(generation, &kind, "");
    struct cache_resource *held =
        CONTAINER_OF(generation->cache_resource, struct cache_resource, resource);
    if (!held->cache)
        held->cache = cache_create();
    generation->cache = held->cache;
    cache_configure(held->cache, generation->config->cache.memory,
                    generation->config->cache.max_object);
}

static bool caches(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return route->cache != NULL;
}

const struct filter cache_filter = {
    .applies = caches,
    .start = hold_cache,
    .on_request = on_request,
    .on_failure = on_failure,
    .request_size = sizeof(struct cache_context),
};
