/* Active health checks, on the control thread. Each is one attempt, by the upstream's own client
 * and on a new connection. */
#include "client.h"
#include "grpc_health.h"

#include "linkd/base/random.h"

#include <stdlib.h>

#define KEPT_BODY KIB

struct health_check {
    struct endpoint *endpoint;
    struct timer timer; /* for the next check, or for this one's timeout */
    bool is_running;
    struct arena arena;
    struct upstream_request request;
    const struct client *client;
    struct attempt attempt;
    struct response response;
    struct chain body; /* its start */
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

static enum flow on_take(struct attempt *attempt, struct chain *out)
{
    grpc_health_ask(out, slice_of(attempt->endpoint->upstream->checks.service));
    return FLOW_ENDED;
}

static void on_response(struct attempt *attempt, const struct response *response)
{
    check_of(attempt)->response = *response;
}

static size_t on_room(struct attempt *attempt)
{
    (void)attempt;
    return 64 * KIB;
}

static bool on_data(struct attempt *attempt, struct chain *bytes)
{
    struct chain *body = &check_of(attempt)->body;
    if (body->len < KEPT_BODY)
        chain_move(body, bytes);
    chain_clear(bytes);
    return true;
}

static bool has_passed(struct health_check *check, struct error *why)
{
    const struct attempt *attempt = &check->attempt;
    const struct response *response = &check->response;
    if (attempt->failure)
        return error_set(why, "its health check failed: %s", attempt->why);
    if (response->status < 200 || response->status >= 400)
        return error_set(why, "its health check got status %u", response->status);
    if (!check->request.is_grpc)
        return true;
    const enum grpc_status status =
        grpc_status_in(attempt->trailers ? attempt->trailers : &response->headers);
    if (status != GRPC_OK)
        return error_set(why, "its health check got %s",
                         status == GRPC_NONE ? "no gRPC status" : grpc_status_info(status)->name);
    return grpc_health_is_serving(chain_take_text(&check->body, &check->arena)) ||
           error_set(why, "its health check says that it is not serving");
}

static void on_ended(struct attempt *attempt)
{
    struct health_check *check = check_of(attempt);
    struct endpoint *endpoint = check->endpoint;
    struct upstream *upstream = endpoint->upstream;
    struct error why = {""};
    const bool passed = has_passed(check, &why);
    check->is_running = false;
    chain_clear(&check->body);
    arena_free(&check->arena);
    timer_set(&check->timer, loop_now() + upstream->checks.interval);
    if (attempt->is_blameless)
        return;

    pthread_mutex_lock(&upstream->lock);
    const enum health_change change = member_judge_check(&endpoint->member, passed, loop_now());
    pthread_mutex_unlock(&upstream->lock);
    endpoint_announce(endpoint, change, why.text);
}

static void make_request(struct health_check *check, const struct health_check_settings *settings)
{
    const bool is_grpc = strcmp(settings->path, GRPC_HEALTH_PATH) == 0;
    check->request = (struct upstream_request){
        .method = is_grpc ? SLICE("POST") : SLICE("GET"),
        .target = slice_of(settings->path),
        .host = slice_of(settings->host),
        .body_length = is_grpc ? BODY_UNSIZED : BODY_ABSENT,
        .is_grpc = is_grpc,
    };
    struct headers *headers = &check->request.headers;
    headers_add_named(headers, &check->arena, SLICE("User-Agent"), SLICE("linkd/" LINKD_VERSION));
    if (is_grpc)
        headers_add(headers, &check->arena, HEADER_CONTENT_TYPE, SLICE(GRPC_MEDIA_TYPE));
    else
        headers_add(headers, &check->arena, HEADER_ACCEPT, SLICE("*/*"));
}

static void start(struct health_check *check)
{
    static const struct attempt_ops ops = {
        .connecting = ignore,
        .sending = on_sending,
        .take = on_take,
        .sent = ignore,
        .interim = on_response,
        .head = on_response,
        .room = on_room,
        .data = on_data,
        .ended = on_ended,
    };
    const struct upstream *upstream = check->endpoint->upstream;
    make_request(check, &upstream->checks);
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
    chain_clear(&check->body);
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
