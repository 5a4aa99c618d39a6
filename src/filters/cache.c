/* A request's way through the cache: to a stored response, to a crowd that waits for one, or on to
 * the upstream with a fill beside it.
 *
 * The request that is sent has a subscription of its own to the fetch. A response that can't be
 * stored comes by that, as on any route. One that can comes through the crowd, as for the others.
 */
#include "cache_hit.h"
#include "cache_key.h"
#include "proxy.h"

#include "linkd/cache/fill.h"

#include <stdlib.h>

/* A second wait finds those who want the same variant. Any more would be a line. */
#define MOST_WAITS 2

/* A request that says who sent it may be behind another user's long poll. So it waits only this
 * long for a URL that has never been stored. */
#define PERSONAL_PATIENCE (2 * SECOND)

struct cache_visit {
    struct attachment attachment;
    struct exchange *exchange;
    struct fetch_order order;
    struct cache_query query;
    struct directives asked;
    struct fill_waiter waiter;
    struct timer patience;
    unsigned waits;
    bool is_answered; /* though the body filters may still have it */

    /* These are fixed once it has a fetch, whose thread reads them. */
    struct slice miss;           /* Cache-Status, if the upstream is asked */
    struct cache_entry *stale;   /* whole, and to be validated; or NULL */
    struct cache_entry *pending; /* of its own fill, or NULL */
    bool may_stand_in;           /* `stale` may, for a failure */

    uint16_t
        failed_with; /* the fetch's thread sets it, if `stale` is to stand in for that status */
};

static struct cache *cache_of(const struct cache_visit *visit)
{
    return context_of(visit->exchange)->generation->cache;
}

static const struct route_settings *route_of(const struct cache_visit *visit)
{
    return context_of(visit->exchange)->route->settings;
}

static enum usability usability_of(const struct cache_visit *visit, const struct cache_entry *entry)
{
    const enum usability usability = terms_usability(
        &entry->terms, &visit->asked, route_of(visit)->cache->stale_on_failure, loop_now());
    return usability == USABLE_NOW || cache_body_is_whole(entry->body) ? usability
                                                                       : USABLE_IF_VALIDATED;
}

static bool serve(struct cache_visit *visit, struct hit hit)
{
    visit->is_answered = cache_serve(visit->exchange, &hit);
    return visit->is_answered;
}

/* Fills */

/* A fill may outlast both its exchange and its generation. */
struct lodging {
    struct fill_owner owner;
    struct exchange_home *home;
    struct resource *held[3];
};

static bool is_closing(struct fill_owner *owner)
{
    return exchange_home_is_draining(CONTAINER_OF(owner, struct lodging, owner)->home);
}

static void on_fill_done(struct fill_owner *owner)
{
    struct lodging *lodging = CONTAINER_OF(owner, struct lodging, owner);
    for (size_t i = 0; i < COUNT_OF(lodging->held); i++)
        resource_release(lodging->held[i]);
    exchange_home_release(lodging->home);
    free(lodging);
}

static struct fill *start_fill(struct cache_visit *visit, struct fetch *fetch,
                               struct fill_order order)
{
    const struct request_context *context = context_of(visit->exchange);
    struct lodging *lodging = xmalloc(sizeof *lodging);
    *lodging = (struct lodging){
        .owner = {visit->exchange->home->loop, is_closing, on_fill_done},
        .home = exchange_home_retain(visit->exchange->home),
        .held = {resource_retain(context->generation->cache_resource),
                 resource_retain(context->destination.upstream->resource),
                 resource_retain(context->destination.pool->resource)},
    };
    order.owner = &lodging->owner;
    order.query = &visit->query;
    order.default_ttl = route_of(visit)->cache->default_ttl;
    return fill_start(&order, fetch);
}

/* In the background, with the fields of the request that found it stale, or missing if it is NULL.
 */
static void refresh(struct cache_visit *visit, struct cache_entry *stale)
{
    struct exchange *exchange = visit->exchange;
    bool is_new;
    struct cache_entry *pending = fill_claim(cache_of(visit), &visit->query, stale, &is_new);
    if (is_new) {
        struct fetch_order order = visit->order;
        order.request.method = SLICE("GET");
        request_revalidate(&order.request.headers, stale ? &stale->head : NULL, &exchange->arena);
        headers_remove(&order.request.headers, HEADER_RANGE);
        headers_remove(&order.request.headers, HEADER_IF_RANGE);
        struct fetch *fetch = proxy_make_background(exchange, &order);
        struct fill *fill =
            start_fill(visit, fetch, (struct fill_order){.pending = pending, .stale = stale});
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
    struct cache_visit *visit = context_of(exchange)->cache_visit;
    const bool stands_in =
        visit->may_stand_in && terms_cover_status(&visit->stale->terms, response->status);
    visit->failed_with = stands_in ? response->status : 0;
    if (stands_in || (visit->pending && fill_has_taken(visit->pending)))
        return DELIVER_NOWHERE;
    headers_add(&response->headers, arena, HEADER_CACHE_STATUS, visit->miss);
    return proxy_filter_head(exchange, response, arena);
}

static bool take_own_response(struct cache_visit *visit)
{
    struct fill_waiter *waiter = &visit->waiter;
    if (!waiter->pending || !fill_outcome(waiter) || !waiter->response)
        return false;
    const bool is_validated = visit->stale && visit->stale->body == waiter->response->body;
    serve(visit,
          (struct hit){
              .entry = waiter->response,
              .result = is_validated ? CACHE_REVALIDATED : CACHE_MISS,
              .status = ARENA_JOIN(&visit->exchange->arena, visit->miss,
                                   is_validated ? SLICE("; fwd-status=304") : SLICE("; stored")),
              .cookies = waiter->cookies,
          });
    fill_leave(waiter);
    return true;
}

static void fetch_is_back(struct stage *stage)
{
    struct exchange *exchange = stage->exchange;
    struct cache_visit *visit = context_of(exchange)->cache_visit;
    if (visit->is_answered)
        return;
    if (visit->failed_with)
        serve(visit,
              (struct hit){.entry = visit->stale,
                           .result = CACHE_STALE,
                           .status = arena_printf(&exchange->arena, "%.*s; fwd-status=%u",
                                                  SLICE_ARG(visit->miss), visit->failed_with)});
    else if (stage->failure || !visit->pending || !fill_has_taken(visit->pending))
        proxy_fetch_is_back(stage);
    else if (!take_own_response(visit)) /* the fill gave up just as the fetch was ending */
        exchange_fail(exchange, REASON_DEADLINE_UPSTREAM);
}

/* `order.pending` is NULL if there is to be no fill. */
static void ask_upstream(struct cache_visit *visit, struct fill_order order)
{
    struct exchange *exchange = visit->exchange;
    visit->pending = order.pending;
    struct subscription *subscription = proxy_subscribe(exchange, &visit->order, filter_head);
    struct fill *fill = order.pending ? start_fill(visit, subscription->fetch, order) : NULL;
    if (fill && !order.is_head)
        fill_wait(&visit->waiter, order.pending, false);
    proxy_submit(exchange, fetch_is_back);
    if (fill)
        fill_submitted(fill, subscription->stage.pool != NULL);
}

/* With no crowd behind it, a request keeps its own conditions, unless there is a response to
 * validate. What is asked for in part goes as it is, since the whole may be huge. */
static void go_alone(struct cache_visit *visit)
{
    struct exchange *exchange = visit->exchange;
    const bool is_head = !slice_equal(exchange->request.method, SLICE("GET"));
    struct fill_order order = {.stale = visit->stale, .is_alone = true, .is_head = is_head};
    if (!visit->asked.no_store && (visit->stale || !is_head))
        order.pending = fill_claim_alone(cache_of(visit), &visit->query);
    if (order.pending && visit->stale && !is_head)
        request_revalidate(&visit->order.request.headers, &visit->stale->head, &exchange->arena);
    ask_upstream(visit, order);
}

/* False if a new response came first. */
static bool join_crowd(struct cache_visit *visit, const struct cache_entry *seen)
{
    bool is_new;
    struct cache_entry *pending = fill_claim(cache_of(visit), &visit->query, seen, &is_new);
    if (is_new) {
        request_revalidate(&visit->order.request.headers, visit->stale ? &visit->stale->head : NULL,
                           &visit->exchange->arena);
        ask_upstream(visit, (struct fill_order){.pending = pending, .stale = visit->stale});
    } else if (pending) {
        visit->waits++;
        fill_wait(&visit->waiter, pending, true);
        cache_entry_release(pending);
        exchange_wait(visit->exchange);
        if (!seen && visit->query.privacy != PRIVACY_ANONYMOUS)
            timer_set(&visit->patience, loop_now() + PERSONAL_PATIENCE);
    }
    return pending != NULL;
}

static bool may_join_crowd(const struct cache_visit *visit, const struct cache_findings *found)
{
    return visit->waits < MOST_WAITS && !found->is_pass && !visit->asked.no_store &&
           !visit->asked.no_cache && !route_of(visit)->long_poll &&
           slice_equal(visit->exchange->request.method, SLICE("GET")) &&
           !headers_find(&visit->query.headers, HEADER_RANGE) &&
           (!found->response || terms_allow_sharing(&found->response->terms));
}

/* Looking */

static bool serve_without_asking(struct cache_visit *visit, const struct cache_findings *found,
                                 enum usability usability)
{
    const struct pool *pool = context_of(visit->exchange)->destination.pool->pool;
    if (usability > USABLE_UNDER_LOAD ||
        (usability == USABLE_UNDER_LOAD && !pool_is_limiting(pool)))
        return false;
    const struct terms *terms = &found->response->terms;
    if (usability != USABLE_NOW && !found->is_pending && !visit->asked.no_store &&
        !visit->asked.only_if_cached)
        refresh(visit, found->response);
    const bool is_fresh = loop_now() - terms->born_at < terms->lifetime;
    return serve(visit, (struct hit){.entry = found->response,
                                     .result = is_fresh ? CACHE_HIT : CACHE_STALE,
                                     .status = SLICE("linkd; hit")});
}

static void note_miss(struct cache_visit *visit, const struct cache_findings *found,
                      enum usability usability)
{
    struct cache_entry *entry = found->response;
    if (!entry)
        visit->miss =
            found->has_others ? SLICE("linkd; fwd=vary-miss") : SLICE("linkd; fwd=uri-miss");
    else if (!entry->terms.always_validates &&
             loop_now() - entry->terms.born_at < entry->terms.lifetime)
        visit->miss = SLICE("linkd; fwd=request");
    else
        visit->miss = SLICE("linkd; fwd=stale");
    cache_entry_release(visit->stale);
    visit->stale = entry && cache_body_is_whole(entry->body) ? cache_entry_retain(entry) : NULL;
    visit->may_stand_in = visit->stale && usability <= USABLE_ON_FAILURE;
    context_of(visit->exchange)->cache_result = CACHE_MISS;
}

/* False if it is to look again. */
static bool act_on(struct cache_visit *visit, const struct cache_findings *found)
{
    const enum usability usability =
        found->response ? usability_of(visit, found->response) : USABLE_IF_VALIDATED;
    if (serve_without_asking(visit, found, usability))
        return true;
    note_miss(visit, found, usability);
    if (visit->asked.only_if_cached)
        exchange_fail(visit->exchange, REASON_NOT_CACHED);
    else if (may_join_crowd(visit, found))
        return join_crowd(visit, found->response);
    else
        go_alone(visit);
    return true;
}

static void look(struct cache_visit *visit)
{
    for (bool is_done = false; !is_done;) {
        const struct cache_findings found =
            cache_lookup(cache_of(visit), &visit->query, loop_now());
        is_done = act_on(visit, &found);
        cache_entry_release(found.response);
    }
}

static bool stand_in(struct cache_visit *visit)
{
    struct cache_entry *entry = cache_lookup(cache_of(visit), &visit->query, loop_now()).response;
    const bool is_served =
        entry && cache_body_is_whole(entry->body) &&
        usability_of(visit, entry) <= USABLE_ON_FAILURE &&
        serve(visit, (struct hit){.entry = entry,
                                  .result = CACHE_STALE,
                                  .status = SLICE("linkd; fwd=stale; detail=failure"),
                                  .is_urgent = true});
    cache_entry_release(entry);
    return is_served;
}

/* A wait that was in vain is not the upstream's time, unless the client has named a deadline. */
static void take_others_response(struct cache_visit *visit, enum fill_outcome outcome)
{
    struct exchange *exchange = visit->exchange;
    struct cache_entry *response = outcome == FILL_SHARED ? visit->waiter.response : NULL;
    timer_cancel(&visit->patience);
    const bool is_served =
        response && cache_entry_suits(response, &visit->query) &&
        serve(visit, (struct hit){.entry = response,
                                  .result = CACHE_COLLAPSED,
                                  .status = ARENA_JOIN(&exchange->arena, visit->miss,
                                                       SLICE("; collapsed"))});
    fill_leave(&visit->waiter);
    if (is_served || (outcome == FILL_FAILED && stand_in(visit)))
        return;
    if (outcome != FILL_FAILED && context_of(exchange)->budget == route_of(visit)->deadline)
        exchange_set_deadline(exchange, route_of(visit)->deadline);
    if (outcome == FILL_PRIVATE)
        visit->waits = MOST_WAITS;
    look(visit);
}

/* Or else clients that ask only for ranges would never get a hit. */
static void fetch_the_whole(struct cache_visit *visit)
{
    const struct cache_findings found = cache_lookup(cache_of(visit), &visit->query, loop_now());
    if (!found.is_pass && found.response == visit->stale &&
        !pool_is_limiting(context_of(visit->exchange)->destination.pool->pool))
        refresh(visit, visit->stale);
    cache_entry_release(found.response);
}

static void on_outcome(struct mail *mail, unsigned bits)
{
    (void)bits;
    struct cache_visit *visit = CONTAINER_OF(mail, struct cache_visit, waiter.mail);
    if (exchange_is_decided(visit->exchange) || visit->is_answered)
        fill_leave(&visit->waiter);
    else if (fill_outcome(&visit->waiter) == FILL_PARTIAL)
        fetch_the_whole(visit);
    else if (visit->pending)
        take_own_response(visit);
    else
        take_others_response(visit, fill_outcome(&visit->waiter));
    exchange_conclude(visit->exchange);
}

static void stop_waiting(struct timer *timer)
{
    struct cache_visit *visit = CONTAINER_OF(timer, struct cache_visit, patience);
    if (!exchange_is_decided(visit->exchange))
        take_others_response(visit, FILL_PRIVATE);
    exchange_conclude(visit->exchange);
}

/* The filter */

static void dispose(struct attachment *attachment)
{
    struct cache_visit *visit = CONTAINER_OF(attachment, struct cache_visit, attachment);
    timer_cancel(&visit->patience);
    fill_leave(&visit->waiter);
    cache_entry_release(visit->stale);
    cache_entry_release(visit->pending);
}

/* A body is outside the key, and only the upstream can judge the other two (RFC 9111, 4.3.2). */
static bool is_for_upstream_alone(const struct request *request, const struct headers *sent)
{
    return request_has_body(request) || request->upgrade.len || request->is_grpc ||
           headers_find(sent, HEADER_IF_MATCH) || headers_find(sent, HEADER_IF_UNMODIFIED_SINCE);
}

static enum filter_result on_request(struct exchange *exchange, struct filter_state state)
{
    struct cache_visit *visit = state.request;
    struct request_context *context = context_of(exchange);
    const struct request *request = &exchange->request;
    const bool reads =
        slice_equal(request->method, SLICE("GET")) || slice_equal(request->method, SLICE("HEAD"));
    context->cache_visit = visit;
    visit->exchange = exchange;
    visit->order = proxy_order(exchange);
    if (!reads || is_for_upstream_alone(request, &context->upstream_headers)) {
        context->cache_result = CACHE_BYPASS;
        visit->miss = reads ? SLICE("linkd; fwd=bypass") : SLICE("linkd; fwd=method");
        ask_upstream(visit, (struct fill_order){0});
        return FILTER_STOP;
    }
    visit->query = cache_query_for(exchange, &visit->order.request);
    visit->asked = request_directives(&visit->query.headers);
    visit->waiter.loop = exchange->home->loop;
    visit->waiter.mail = (struct mail){.name = "answering from a fill", .deliver = on_outcome};
    timer_init(&visit->patience, exchange->home->loop, "leaving a crowd", stop_waiting);
    exchange_attach(exchange, &visit->attachment, dispose);
    look(visit);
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
    .request_size = sizeof(struct cache_visit),
};
