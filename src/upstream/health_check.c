/* Active health checks, on the control thread. Each is one attempt, by the upstream's own client
 * and on a new connection. */
#include "client.h"

#include "linkd/base/random.h"

#include <stdlib.h>

struct health_check {
    struct endpoint *endpoint;
    struct timer timer; /* for the next check, or for this one's timeout */
    bool is_running;
    struct arena arena;
    struct upstream_request request;
    const struct client *client;
    struct attempt attempt;
    uint16_t status;
};

static struct health_check *check_of(const struct attempt *attempt)
{
    return CONTAINER_OF(attempt, struct health_check, attempt);
}

static void ignore(struct attempt *attempt)
{
    (void)attempt;
}

static nanos on_sending(struct attempt *attempt)
{
    return attempt->endpoint->upstream->checks.timeout;
}

static void on_response(struct attempt *attempt, const struct response *response)
{
    check_of(attempt)->status = response->status;
}

static size_t on_room(struct attempt *attempt)
{
    (void)attempt;
    return 64 * KIB;
}

static bool on_data(struct attempt *attempt, struct chain *bytes)
{
    (void)attempt;
    chain_clear(bytes);
    return true;
}

static void on_ended(struct attempt *attempt)
{
    struct health_check *check = check_of(attempt);
    struct endpoint *endpoint = check->endpoint;
    struct upstream *upstream = endpoint->upstream;
    struct error why;
    if (attempt->failure)
        error_set(&why, "its health check failed: %s", attempt->why);
    else
        error_set(&why, "its health check got status %u", check->status);
    check->is_running = false;
    arena_free(&check->arena);
    timer_set(&check->timer, loop_now() + upstream->checks.interval);
    if (attempt->is_blameless)
        return;

    const bool passed = !attempt->failure && check->status >= 200 && check->status < 400;
    pthread_mutex_lock(&upstream->lock);
    const enum health_change change = member_judge_check(&endpoint->member, passed, loop_now());
    pthread_mutex_unlock(&upstream->lock);
    endpoint_announce(endpoint, change, why.text);
}

static void start(struct health_check *check)
{
    static const struct attempt_ops ops = {
        .connecting = ignore,
        .sending = on_sending,
        .sent = ignore,
        .interim = on_response,
        .head = on_response,
        .room = on_room,
        .data = on_data,
        .ended = on_ended,
    };
    const struct upstream *upstream = check->endpoint->upstream;
    check->request = (struct upstream_request){
        .method = SLICE("GET"),
        .target = slice_of(upstream->checks.path),
        .host = slice_of(upstream->checks.host),
        .body_length = BODY_ABSENT,
    };
    headers_add_named(&check->request.headers, &check->arena, SLICE("User-Agent"),
                      SLICE("linkd/" LINKD_VERSION));
    headers_add(&check->request.headers, &check->arena, HEADER_ACCEPT, SLICE("*/*"));
    check->attempt = (struct attempt){
        .ops = &ops,
        .loop = upstream->control,
        .arena = &check->arena,
        .request = &check->request,
        .response_limits = {.bytes = 96 * KIB, .fields = 10000}, /* the most that can be set */
        .policy = &upstream->policy,
        .endpoint = check->endpoint,
        .time_left = upstream->checks.timeout,
    };
    check->is_running = true;
    timer_set(&check->timer, loop_now() + upstream->checks.timeout);
    check->client = client_for(&check->attempt);
    check->client->start(&check->attempt);
}

static void on_timer(struct timer *timer)
{
    struct health_check *check = CONTAINER_OF(timer, struct health_check, timer);
    if (!check->is_running) {
        start(check);
        return;
    }
    check->client->stop(&check->attempt);
    attempt_fail(&check->attempt, REASON_DEADLINE_UPSTREAM, "no answer in time");
    on_ended(&check->attempt);
}

void health_checks_stop(struct endpoint *endpoint)
{
    struct health_check *check = endpoint->check;
    if (!check)
        return;
    if (check->is_running)
        check->client->stop(&check->attempt);
    timer_cancel(&check->timer);
    arena_free(&check->arena);
    free(check);
    endpoint->check = NULL;
}

void health_checks_restart(struct endpoint *endpoint)
{
    struct upstream *upstream = endpoint->upstream;
    const nanos now = clock_now();
    health_checks_stop(endpoint);
    if (!upstream->checks.path) {
        pthread_mutex_lock(&upstream->lock);
        const enum health_change change = member_forget_checks(&endpoint->member, now);
        pthread_mutex_unlock(&upstream->lock);
        endpoint_announce(endpoint, change, "");
        return;
    }
    struct health_check *check = endpoint->check = xcalloc(1, sizeof *check);
    const uint64_t spread = (uint64_t)MIN(upstream->checks.interval, SECOND) + 1;
    check->endpoint = endpoint;
    timer_init(&check->timer, upstream->control, "a health check", on_timer);
    timer_set(&check->timer, now + (nanos)(random_u64() % spread));
}
