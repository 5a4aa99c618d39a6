/* A fetch's attempts: which endpoint to ask, what its response says of it, and whether to ask
 * again. A request that is not idempotent goes again only if no server can have read it. */
#include "fetch_state.h"
#include "pinning.h"

#include "linkd/base/log.h"

/* With `connect_timeout: auto`. A full backlog drops the first SYN, and the next comes after a
 * second. */
#define CONNECT_PATIENCE SECOND
#define LAST_CONNECT_PATIENCE (10 * SECOND)

#define SHORTEST_WAIT (2 * MILLISECOND)

/* A server that declines a request more often than this is failing it. */
#define MAX_DECLINES 4

/* Choosing an endpoint */

static bool is_untried(const struct member *member, const void *context)
{
    const struct fetch_state *fetch = context;
    for (const struct tried *tried = fetch->tried; tried; tried = tried->next)
        if (tried->member == member)
            return false;
    return true;
}

static bool is_other_family(const struct member *member, const void *context)
{
    const struct fetch_state *fetch = context;
    const struct endpoint *failed = fetch->attempt.endpoint, *other = endpoint_of(member);
    return slice_equal(other->server, failed->server) && is_untried(member, fetch) &&
           other->address.storage.ss_family != failed->address.storage.ss_family;
}

static struct candidate *pick(struct fetch_state *fetch, const struct member_filter *filter)
{
    struct stickiness *stickiness = &fetch->fetch.stickiness;
    struct pick pick = {.candidates = &fetch->local->candidates,
                        .filter = filter,
                        .stickiness = stickiness->session == SESSION_NONE ? NULL : stickiness};
    struct candidate *chosen = balancer_pick_if_calm(&pick);
    if (!chosen) {
        pthread_mutex_lock(&fetch->upstream->lock);
        chosen = balancer_pick(&pick, loop_now());
        pthread_mutex_unlock(&fetch->upstream->lock);
    }
    return chosen;
}

static struct candidate *pick_among(struct fetch_state *fetch,
                                    bool (*allows)(const struct member *, const void *))
{
    return pick(fetch, &(struct member_filter){allows, fetch});
}

/* What there is besides the endpoints that it has tried, and the one that it is trying. */
enum others { OTHERS_NONE, OTHERS_DOWN, OTHERS_FAILING, OTHERS_SOUND };

static enum others look_for_others(const struct fetch_state *fetch)
{
    const struct candidates *candidates = &fetch->local->candidates;
    enum others best = OTHERS_NONE;
    if (fetch->fetch.retries >= fetch->local->policy.retries)
        return best;
    pthread_mutex_lock(&fetch->upstream->lock);
    for (size_t i = 0; i < candidates->count && best != OTHERS_SOUND; i++) {
        const struct member *member = candidates->items[i]->entry.member;
        if (member == &fetch->attempt.endpoint->member || !is_untried(member, fetch) ||
            candidates->items[i]->entry.is_draining)
            continue;
        const enum others found = !member_is_up(member)       ? OTHERS_DOWN
                                  : member_is_failing(member) ? OTHERS_FAILING
                                                              : OTHERS_SOUND;
        best = MAX(best, found);
    }
    pthread_mutex_unlock(&fetch->upstream->lock);
    return best;
}

/* The budget keeps retries from piling onto servers that all fail. A sound one has room. */
static struct candidate *pick_for_retry(struct fetch_state *fetch)
{
    struct upstream *upstream = fetch->upstream;
    const enum others others = look_for_others(fetch);
    if (others == OTHERS_NONE)
        return NULL;
    pthread_mutex_lock(&upstream->lock);
    const bool may = others == OTHERS_SOUND || upstream_take_retry(upstream, loop_now());
    *(may ? &upstream->retries : &upstream->retries_denied) += 1;
    pthread_mutex_unlock(&upstream->lock);
    fetch->fetch.retries += may;
    return may ? pick_among(fetch, is_untried) : NULL;
}

/* Many a server listens on only one of its name's IPv4 and IPv6 addresses. Trying the other is part
 * of connecting, and no retry; nor is passing over a server that could not be dialled just now. */
static struct candidate *pick_another(struct fetch_state *fetch)
{
    const struct attempt *attempt = &fetch->attempt;
    struct tried *tried = ARENA_NEW(&fetch->arena, struct tried);
    *tried = (struct tried){&attempt->endpoint->member, fetch->tried};
    fetch->tried = tried;

    struct candidate *next = NULL;
    if (!attempt->is_connected && !fetch->has_switched &&
        (attempt->met_shortage || fetch->local->has_both_families))
        next = pick_among(fetch, attempt->met_shortage ? is_untried : is_other_family);
    fetch->has_switched = next != NULL;
    return next || attempt->met_shortage ? next : pick_for_retry(fetch);
}

/* Judging an endpoint */

static void report(struct fetch_state *fetch, enum verdict verdict, const char *why)
{
    struct endpoint *endpoint = fetch->attempt.endpoint;
    struct upstream *upstream = fetch->upstream;
    if (fetch->is_judged || (verdict == VERDICT_SERVED && endpoint->member.is_calm))
        return;
    fetch->is_judged = verdict != VERDICT_SERVED;
    pthread_mutex_lock(&upstream->lock);
    const enum health_change change =
        member_judge(&endpoint->member, &upstream->roster, fetch->epoch, verdict, loop_now());
    pthread_mutex_unlock(&upstream->lock);
    endpoint_announce(endpoint, change, why);
}

/* A gRPC caller can choose a deadline that no server could meet. */
static void judge_status(struct fetch_state *fetch)
{
    const unsigned status = fetch->status;
    if (status == 504 && fetch->request.grpc_deadline && fetch->fetch.job.deadline_shortened)
        fetch->is_judged = true;
    else if (status >= 500 && status != 501 && status != 505)
        report(fetch, VERDICT_FAILED, "it keeps answering with 5xx");
}

/* A good head is not yet a good response, as the body may be cut. But a tunnel cannot be, and a
 * server that is out must not wait for the end of a stream to come back. */
void attempt_on_head(struct fetch_state *fetch)
{
    fetch->attempt.local->answered_at = loop_now();
    judge_status(fetch);
    if (fetch->status == 101 || (fetch->fetch.is_stream && fetch->is_probe))
        report(fetch, VERDICT_SERVED, "");
}

/* One that is answering others has only let its backlog fill. */
static void report_failure(struct fetch_state *fetch)
{
    const struct attempt *attempt = &fetch->attempt;
    fetch->upstream->failed += !attempt->is_connected && !attempt->met_shortage;
    const bool is_only_full = attempt->failure == REASON_CONNECT_TIMEOUT &&
                              attempt->local->answered_at >= fetch->connecting_since;
    if (!attempt->is_blameless && !attempt->is_excused && !attempt->met_shortage && !is_only_full)
        report(fetch, attempt->is_connected ? VERDICT_FAILED : VERDICT_UNREACHABLE, attempt->why);
}

/* Making attempts */

static void leave_endpoint(struct fetch_state *fetch)
{
    struct attempt *attempt = &fetch->attempt;
    timer_cancel(&fetch->attempt_timer);
    if (!attempt->local)
        return;
    attempt->endpoint->member.in_flight--;
    local_endpoint_release(attempt->local);
    attempt->local = NULL;
}

static void let_go(struct fetch_state *fetch)
{
    leave_endpoint(fetch);
    local_upstream_release(fetch->local);
}

static void conclude(struct fetch_state *fetch, enum reason failure)
{
    let_go(fetch);
    fetch_end(fetch, failure);
}

static enum reuse reuse_for(const struct fetch_state *fetch)
{
    if (fetch->met_stale)
        return REUSE_NONE;
    if (fetch->client == &http2_client) /* whose server says which requests its close has crossed */
        return REUSE_ANY;
    if (!method_is_idempotent(fetch->request.method))
        return REUSE_RECENT;
    /* It must survive a stale connection; if it cannot be sent again, then by meeting none. */
    return upload_stays_whole(&fetch->upload) ? REUSE_ANY : REUSE_NONE;
}

static void ask(struct fetch_state *fetch, const struct candidate *chosen,
                struct pooled_connection *pinned)
{
    struct local_endpoint *local = local_endpoint_of(chosen);
    struct endpoint *endpoint = endpoint_behind(local);
    local->references++;
    fetch->fetch.server = arena_copy(&fetch->arena, endpoint->server);
    fetch->epoch = endpoint->member.ejections;
    fetch->is_probe = chosen->is_probe;
    fetch->is_judged = false;
    fetch->status = 0;
    upload_rewind(&fetch->upload);
    fetch->attempt = (struct attempt){
        .ops = &fetch_attempt_ops,
        .loop = fetch->loop,
        .arena = &fetch->arena,
        .request = &fetch->request,
        .response_limits = fetch->response_limits,
        .policy = &fetch->local->policy,
        .endpoint = endpoint,
        .local = local,
        .time_left = fetch_time_to_state(fetch),
        .body_streams = fetch->upload.source != NULL,
        .affinity = fetch->is_login || pinned ? fetch->affinity : NULL,
        .pinned = pinned,
        .half_closes = fetch->is_half_closed,
    };
    fetch->client = client_for(&fetch->attempt);
    fetch->attempt.reuse = reuse_for(fetch);
    if (fetch->client == &http2_client)
        upload_keep_copy(&fetch->upload);
    fetch->client->start(&fetch->attempt);
}

/* Looks again ever less often, since what is not there soon may take many seconds. */
static void wait_a_moment(struct fetch_state *fetch)
{
    const nanos waited = loop_now() - fetch->fetch.job.started_at;
    timer_set(&fetch->attempt_timer, loop_now() + MAX(waited / 16, SHORTEST_WAIT));
}

/* Returns whether the client has a connection of its own, to an endpoint that is still there. */
static bool ask_where_pinned(struct fetch_state *fetch)
{
    struct pooled_connection *pinned = affinity_take(fetch->affinity, fetch->upstream);
    if (!pinned)
        return false;
    struct candidate *chosen = candidates_find(&fetch->local->candidates, &pinned->endpoint->member,
                                               pinned->endpoint->hash);
    if (chosen)
        ask(fetch, candidate_take(chosen, false), pinned);
    else
        pooled_close(pinned);
    return chosen != NULL;
}

static void begin(struct fetch_state *fetch)
{
    if (fetch->affinity && !fetch->request.is_grpc && ask_where_pinned(fetch))
        return;
    const struct candidate *chosen = pick(fetch, NULL);
    if (chosen)
        ask(fetch, chosen, NULL);
    else if (fetch->local->awaits_addresses)
        wait_a_moment(fetch);
    else if (fetch->local->candidates.count > 0)
        conclude(fetch, REASON_UPSTREAM_DRAINING);
    else
        conclude(fetch, REASON_UPSTREAM_UNRESOLVED);
}

/* When one fails */

/* The server had closed the connection, or was still sending something after its last response. */
static bool was_stale(const struct attempt *attempt)
{
    return attempt->is_reused && !attempt->has_heard && !attempt->is_blameless;
}

static bool may_send_again(const struct fetch_state *fetch)
{
    const struct attempt *attempt = &fetch->attempt;
    if ((attempt->is_blameless && !attempt->met_shortage) || fetch_time_left(fetch) <= 0 ||
        fetch->fetch.passed_on_at || !upload_can_rewind(&fetch->upload))
        return false;
    return !attempt->has_sent ||
           ((attempt->failure == REASON_UPSTREAM_CLOSED || was_stale(attempt)) &&
            method_is_idempotent(fetch->request.method));
}

/* A new connection that several attempts share counts as reused, but cannot be stale. */
static struct candidate *pick_after_failure(struct fetch_state *fetch)
{
    const struct attempt *attempt = &fetch->attempt;
    const bool is_stale = attempt->was_declined ? ++fetch->declines <= MAX_DECLINES
                                                : was_stale(attempt) && !fetch->met_stale;
    if (!is_stale)
        report_failure(fetch);
    if (!may_send_again(fetch))
        return NULL;
    fetch->met_stale |= is_stale && (!attempt->was_declined || fetch->declines > 1);
    local_upstream_refresh(fetch->local);
    return is_stale ? pick_among(fetch, is_untried) : pick_another(fetch);
}

static nanos last_patience(const struct fetch_state *fetch)
{
    const nanos stated = fetch->local->policy.connect_timeout;
    return stated ? stated : LAST_CONNECT_PATIENCE;
}

/* A shortage of descriptors, ports or backlog is waited out, as a slow connect would be. */
static bool waits_for_room(struct fetch_state *fetch)
{
    if (!fetch->attempt.met_shortage)
        return false;
    if (!fetch->waiting_for_room_since)
        fetch->waiting_for_room_since = loop_now();
    if (loop_now() - fetch->waiting_for_room_since >= last_patience(fetch))
        return false;
    if (fetch->attempt.is_blameless) {
        log_limited(LEVEL_WARNING, "upstream %s: requests wait for a connection: %s",
                    fetch->upstream->name, fetch->attempt.why);
        locals_close_idle(fetch->loop);
    }
    leave_endpoint(fetch);
    fetch->tried = NULL;
    wait_a_moment(fetch);
    return true;
}

/* The access log gives a failure's reason. These take more words to put right. */
static void log_failure(const struct fetch_state *fetch)
{
    const struct attempt *attempt = &fetch->attempt;
    if (attempt->failure == REASON_UPSTREAM_INVALID || attempt->failure == REASON_UPSTREAM_TLS ||
        attempt->met_shortage ||
        (attempt->failure == REASON_UPSTREAM_REFUSED && attempt->endpoint->proxy))
        log_limited(LEVEL_WARNING, "upstream %s: a request to %s failed: %s", fetch->upstream->name,
                    attempt->endpoint->server.at, attempt->why);
}

void attempt_on_ended(struct attempt *attempt)
{
    struct fetch_state *fetch = fetch_of_attempt(attempt);
    if (!attempt->failure) {
        if (attempt->trailers) {
            fetch_take_trailers(fetch);
            judge_status(fetch);
        }
        report(fetch, VERDICT_SERVED, "");
        conclude(fetch, REASON_NONE);
        return;
    }
    if (attempt->has_half_closed && attempt->failure == REASON_UPSTREAM_CLOSED) {
        conclude(fetch, REASON_CLIENT_CLOSED); /* the server took the hint */
        return;
    }
    const struct candidate *next = pick_after_failure(fetch);
    if (next) {
        leave_endpoint(fetch);
        ask(fetch, next, NULL);
    } else if (!waits_for_room(fetch)) {
        log_failure(fetch);
        conclude(fetch, attempt->failure);
    }
}

void attempt_on_connecting(struct attempt *attempt)
{
    struct fetch_state *fetch = fetch_of_attempt(attempt);
    const nanos stated = attempt->policy->connect_timeout;
    fetch->connecting_since = loop_now();
    timer_set(&fetch->attempt_timer, loop_now() + (stated ? stated : CONNECT_PATIENCE));
}

static bool has_other_family(const struct fetch_state *fetch)
{
    const struct candidates *candidates = &fetch->local->candidates;
    if (fetch->has_switched || !fetch->local->has_both_families)
        return false;
    for (size_t i = 0; i < candidates->count; i++)
        if (is_other_family(candidates->items[i]->entry.member, fetch))
            return true;
    return false;
}

static void on_attempt_timer(struct timer *timer)
{
    struct fetch_state *fetch = CONTAINER_OF(timer, struct fetch_state, attempt_timer);
    struct attempt *attempt = &fetch->attempt;
    if (!attempt->local) {
        local_upstream_refresh(fetch->local);
        begin(fetch);
        return;
    }
    const nanos last_due = fetch->connecting_since + last_patience(fetch);
    if (loop_now() < last_due && look_for_others(fetch) != OTHERS_SOUND &&
        !has_other_family(fetch)) {
        timer_set(timer, last_due);
        return;
    }
    fetch->client->stop(attempt);
    attempt_fail(attempt, REASON_CONNECT_TIMEOUT, "it did not accept a connection in time");
    attempt_on_ended(attempt);
}

/* From the fetch */

void attempts_start(struct fetch_state *fetch, struct loop *loop)
{
    fetch->loop = loop;
    fetch->local = local_upstream_get(loop, fetch->upstream);
    OWNER_ADD(&fetch->local->requests, 1);
    timer_init(&fetch->attempt_timer, loop, "connecting to an upstream", on_attempt_timer);
    begin(fetch);
}

void attempts_resume(struct fetch_state *fetch)
{
    if (fetch->attempt.local)
        fetch->client->resume(&fetch->attempt);
}

void attempts_half_close(struct fetch_state *fetch)
{
    fetch->is_half_closed = fetch->attempt.half_closes = true;
    attempts_resume(fetch);
}

void attempts_stop(struct fetch_state *fetch)
{
    if (fetch->attempt.local) {
        fetch->client->stop(&fetch->attempt);
        if (fetch->fetch.passed_on_at)
            report(fetch, VERDICT_SERVED, "");
        else if (fetch_time_left(fetch) <= 0 && !fetch->fetch.job.deadline_shortened)
            report(fetch, VERDICT_FAILED, "it keeps missing the deadline");
    }
    let_go(fetch);
}
