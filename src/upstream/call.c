/* A call on its worker: which endpoint to ask, what its answer says of it, and whether to ask
 * again. This is the transport behind the call's relay. */
#include "attempt.h"

#include "linkd/base/log.h"

#define ADDRESS_POLL (2 * MILLISECOND)

struct tried {
    const struct endpoint *endpoint; /* only ever compared */
    struct tried *next;
};

struct transfer {
    struct call *call;
    struct loop *loop;
    struct stock *stock;
    struct upload upload;
    struct timer *address_timer; /* made only if the upstream has no address yet */

    struct attempt attempt;
    struct endpoint *endpoint; /* the attempt's; held, and counted as in flight */
    uint64_t era;
    struct tried *tried; /* the endpoints that failed it */
    bool met_stale, switched_family;
};

static struct transfer *transfer_of(const struct attempt *attempt)
{
    return CONTAINER_OF(attempt, struct transfer, attempt);
}

/* Choosing an endpoint */

/* Under the upstream's lock. */
static struct endpoint *pick(struct transfer *transfer, const struct member_filter *filter,
                             nanos now)
{
    struct member *member = balancer_pick(&transfer->call->request.upstream->balancer, filter, now);
    if (!member)
        return NULL;
    transfer->era = member->ejections;
    endpoint_retain(endpoint_of(member));
    return endpoint_of(member);
}

static bool is_untried(const struct member *member, const void *context)
{
    const struct transfer *transfer = context;
    for (const struct tried *tried = transfer->tried; tried; tried = tried->next)
        if (tried->endpoint == endpoint_of(member))
            return false;
    return true;
}

static bool is_other_family(const struct member *member, const void *context)
{
    const struct transfer *transfer = context;
    const struct endpoint *failed = transfer->endpoint, *other = endpoint_of(member);
    return slice_equal(other->server, failed->server) && is_untried(member, transfer) &&
           other->destination.address.storage.ss_family !=
               failed->destination.address.storage.ss_family;
}

/* Under the upstream's lock. */
static struct endpoint *pick_for_retry(struct transfer *transfer, nanos now)
{
    struct call *call = transfer->call;
    struct upstream *upstream = call->request.upstream;
    bool has_other = false;
    for (size_t i = 0; i < upstream->balancer.count; i++)
        has_other |= is_untried(upstream->balancer.members[i], transfer);
    if (!has_other || call->retries >= call->request.plan->settings->retries)
        return NULL;
    if (!balancer_may_retry(&upstream->balancer)) {
        upstream->retries_denied++;
        return NULL;
    }
    balancer_count_retry(&upstream->balancer);
    upstream->retries++;
    call->retries++;
    return pick(transfer, &(struct member_filter){is_untried, transfer}, now);
}

/* Many a server listens on only one of its name's IPv4 and IPv6 addresses. Trying the other is part
 * of connecting, and no retry. */
static struct endpoint *pick_another(struct transfer *transfer, bool could_connect, nanos now)
{
    struct upstream *upstream = transfer->call->request.upstream;
    struct tried *tried = ARENA_NEW(&transfer->call->relay.arena, struct tried);
    *tried = (struct tried){transfer->endpoint, transfer->tried};
    transfer->tried = tried;

    struct endpoint *next = NULL;
    pthread_mutex_lock(&upstream->lock);
    if (!could_connect && !transfer->switched_family)
        next = pick(transfer, &(struct member_filter){is_other_family, transfer}, now);
    transfer->switched_family = next != NULL;
    if (!next)
        next = pick_for_retry(transfer, now);
    pthread_mutex_unlock(&upstream->lock);
    return next;
}

static struct endpoint *pick_after_stale(struct transfer *transfer, nanos now)
{
    struct upstream *upstream = transfer->call->request.upstream;
    transfer->met_stale = true;
    pthread_mutex_lock(&upstream->lock);
    struct endpoint *next = pick(transfer, &(struct member_filter){is_untried, transfer}, now);
    pthread_mutex_unlock(&upstream->lock);
    return next;
}

/* Attempts */

static void report(struct transfer *transfer, enum verdict verdict, const char *why)
{
    struct endpoint *endpoint = transfer->endpoint;
    struct upstream *upstream = endpoint->upstream;
    const nanos now = clock_now();
    pthread_mutex_lock(&upstream->lock);
    const enum health_change change =
        balancer_judge(&upstream->balancer, &endpoint->member, transfer->era, verdict, now);
    pthread_mutex_unlock(&upstream->lock);
    endpoint_announce(endpoint, change, why);
}

static void leave_endpoint(struct transfer *transfer)
{
    attempt_leave(&transfer->attempt);
    transfer->endpoint->member.in_flight--;
    endpoint_release(transfer->endpoint);
    transfer->endpoint = NULL;
}

static void let_go(struct transfer *transfer)
{
    if (transfer->endpoint)
        leave_endpoint(transfer);
    if (transfer->address_timer)
        timer_cancel(transfer->address_timer);
    chain_clear(&transfer->upload.copy);
}

static void conclude(struct transfer *transfer, enum reason failure)
{
    let_go(transfer);
    relay_end(&transfer->call->relay, failure);
}

static enum reuse reuse_for(const struct transfer *transfer)
{
    if (transfer->met_stale)
        return REUSE_NONE;
    if (!method_is_idempotent(transfer->call->request.method))
        return REUSE_RECENT;
    /* It must survive a stale connection; if it cannot be sent again, then by meeting none. */
    return upload_stays_whole(&transfer->upload) ? REUSE_ANY : REUSE_NONE;
}

static void on_answered(struct attempt *attempt);
static void on_ended(struct attempt *attempt);

static void ask(struct transfer *transfer, struct endpoint *endpoint, nanos now)
{
    static const struct attempt_ops ops = {.answered = on_answered, .ended = on_ended};
    struct call *call = transfer->call;
    call->server = arena_copy(&call->relay.arena, endpoint->server);
    transfer->endpoint = endpoint;
    transfer->attempt = (struct attempt){
        .ops = &ops,
        .call = call,
        .upload = &transfer->upload,
        .channel = stock_take(transfer->stock, endpoint, reuse_for(transfer),
                              call->request.plan->settings, now),
    };
    attempt_start(&transfer->attempt);
}

static void report_status(struct transfer *transfer)
{
    const unsigned status = transfer->attempt.parser.response.status;
    const bool is_trouble = status >= 500 && status != 501 && status != 505;
    report(transfer, is_trouble ? VERDICT_FAILED : VERDICT_SERVED, "it keeps answering with 5xx");
}

/* A stream may last for hours, so its head speaks for it. Any other answer must be whole first. */
static void on_answered(struct attempt *attempt)
{
    struct transfer *transfer = transfer_of(attempt);
    if (transfer->call->relay.passed_on_at)
        report_status(transfer);
    upload_forget(&transfer->upload);
}

/* The server had closed the connection, or was still sending something after its last response. */
static bool was_stale(const struct attempt *attempt)
{
    if (!attempt->channel->is_reused)
        return false;
    if (attempt->failure == REASON_UPSTREAM_INVALID)
        return attempt->parser.response.status == 0;
    return attempt->failure == REASON_UPSTREAM_CLOSED && !attempt->has_heard;
}

static bool may_send_again(const struct transfer *transfer)
{
    const struct attempt *attempt = &transfer->attempt;
    if (attempt->is_blameless || relay_time_left(&transfer->call->relay) <= 0)
        return false;
    if (!attempt->channel->connection->has_sent)
        return true;
    return (attempt->failure == REASON_UPSTREAM_CLOSED || was_stale(attempt)) &&
           !transfer->call->relay.passed_on_at &&
           method_is_idempotent(transfer->call->request.method) &&
           upload_can_rewind(&transfer->upload);
}

/* Returns the endpoint to try next, if any. */
static struct endpoint *handle_failure(struct transfer *transfer, nanos now)
{
    const struct attempt *attempt = &transfer->attempt;
    if (was_stale(attempt))
        return may_send_again(transfer) ? pick_after_stale(transfer, now) : NULL;

    struct upstream *upstream = transfer->endpoint->upstream;
    const bool could_connect = attempt->channel->connection->is_established;
    upstream->failed += !could_connect;
    if (!attempt->is_blameless)
        report(transfer, could_connect ? VERDICT_FAILED : VERDICT_UNREACHABLE, attempt->why);
    return may_send_again(transfer) ? pick_another(transfer, could_connect, now) : NULL;
}

/* The access log gives a failure's reason. These two take more words to put right. */
static void log_failure(const struct transfer *transfer)
{
    const struct attempt *attempt = &transfer->attempt;
    if (attempt->failure == REASON_UPSTREAM_INVALID ||
        (attempt->is_blameless && attempt->failure == REASON_UPSTREAM_REFUSED))
        log_limited(LEVEL_WARNING, "upstream %s: a request to %s failed: %s",
                    transfer->endpoint->upstream->name, transfer->endpoint->server.at,
                    attempt->why);
}

static void on_ended(struct attempt *attempt)
{
    struct transfer *transfer = transfer_of(attempt);
    if (!attempt->failure) {
        if (!transfer->call->relay.passed_on_at)
            report_status(transfer);
        conclude(transfer, REASON_NONE);
        return;
    }
    const nanos now = clock_now();
    struct endpoint *next = handle_failure(transfer, now);
    if (!next) {
        log_failure(transfer);
        conclude(transfer, attempt->failure);
        return;
    }
    leave_endpoint(transfer);
    chain_clear(&transfer->call->relay.answer.bytes); /* what was gathered of a cut response */
    ask(transfer, next, now);
}

/* The transport */

struct address_wait {
    struct timer timer;
    struct transfer *transfer;
};

static void begin(struct transfer *transfer);

static void on_address_poll(struct timer *timer)
{
    begin(CONTAINER_OF(timer, struct address_wait, timer)->transfer);
}

/* Looks again ever less often, since a lookup that is not quick may take many seconds. */
static void await_addresses(struct transfer *transfer, nanos now)
{
    struct relay *relay = &transfer->call->relay;
    if (!transfer->address_timer) {
        struct address_wait *wait = ARENA_NEW(&relay->arena, struct address_wait);
        wait->transfer = transfer;
        transfer->address_timer = &wait->timer;
        timer_init(&wait->timer, transfer->loop, "waiting for an address", on_address_poll);
    }
    const nanos waited = now - relay->stage.job.started_at;
    timer_set(transfer->address_timer, now + MAX(waited / 16, ADDRESS_POLL));
}

static void begin(struct transfer *transfer)
{
    struct upstream *upstream = transfer->call->request.upstream;
    const nanos now = clock_now();
    pthread_mutex_lock(&upstream->lock);
    struct endpoint *endpoint = pick(transfer, NULL, now);
    if (endpoint)
        balancer_count_request(&upstream->balancer, now);
    const bool awaits_addresses = upstream->awaits_addresses;
    pthread_mutex_unlock(&upstream->lock);

    if (endpoint)
        ask(transfer, endpoint, now);
    else if (awaits_addresses)
        await_addresses(transfer, now);
    else
        conclude(transfer, REASON_UPSTREAM_UNRESOLVED);
}

static void call_start(struct relay *relay, struct loop *loop)
{
    struct call *call = CONTAINER_OF(relay, struct call, relay);
    struct transfer *transfer = ARENA_NEW(&relay->arena, struct transfer);
    call->transfer = transfer;
    transfer->call = call;
    transfer->loop = loop;
    transfer->stock = loop_local(loop, &stock_local);
    upload_init(&transfer->upload, relay, call->request.method);
    begin(transfer);
}

static void call_resume(struct relay *relay)
{
    struct transfer *transfer = CONTAINER_OF(relay, struct call, relay)->transfer;
    if (transfer->endpoint)
        attempt_resume(&transfer->attempt);
}

static void call_abort(struct relay *relay)
{
    struct transfer *transfer = CONTAINER_OF(relay, struct call, relay)->transfer;
    const bool is_overdue = relay_time_left(relay) <= 0 && !relay->stage.job.deadline_shortened;
    if (transfer->endpoint && !relay->passed_on_at && is_overdue)
        report(transfer, VERDICT_FAILED, "it keeps missing the deadline");
    let_go(transfer);
}

struct call *call_create(struct exchange *exchange, const struct call_request *request,
                         const struct relay_rules *rules)
{
    static const struct transport_ops transport = {call_start, call_resume, call_abort};
    struct call *call = ARENA_NEW(&exchange->arena, struct call);
    call->request = *request;
    relay_init(&call->relay, exchange, &transport, rules);
    return call;
}
