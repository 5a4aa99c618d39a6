/* Takes the place of the HTTP/1 client in the test that includes it. A request's target says what
 * its server does, and after how long. */
#pragma once

#include "../../src/upstream/client.h"

#include "linkd/base/log.h"

#include <inttypes.h>
#include <stdlib.h>

enum { PIECE = 16 * 1024, LONG_BODY_PIECES = 80 };

enum upstream_act { ANSWERS, STREAMS, CUTS_STREAM, FAILS, HANGS, UPSTREAM_ACTS };

struct script {
    struct attempt *attempt;
    enum upstream_act act;
    struct timer timer;
    unsigned pieces_left;
    bool has_begun;
};

static void send_pieces(struct attempt *attempt)
{
    static const char piece[PIECE];
    struct script *script = attempt->state;
    if (!script->has_begun)
        return;
    for (; script->pieces_left > 0; script->pieces_left--) {
        if (attempt->ops->room(attempt) == 0)
            return;
        struct chain bytes = {.store = attempt->arena->store};
        chain_append(&bytes, (struct slice){piece, sizeof piece});
        attempt->ops->data(attempt, &bytes);
    }
    if (script->act == CUTS_STREAM)
        attempt_fail(attempt, REASON_UPSTREAM_CLOSED, "it was told to");
    attempt->ops->ended(attempt);
}

static void on_script_due(struct timer *timer)
{
    struct script *script = CONTAINER_OF(timer, struct script, timer);
    struct attempt *attempt = script->attempt;
    if (script->act == FAILS) {
        attempt_fail(attempt, REASON_UPSTREAM_REFUSED, "it was told to");
        attempt->ops->ended(attempt);
        return;
    }
    script->has_begun = attempt->is_connected = attempt->has_sent = attempt->has_heard = true;
    script->pieces_left = script->act == ANSWERS ? 1 : LONG_BODY_PIECES;
    const struct response head = {.status = 200,
                                  .body_length = (int64_t)script->pieces_left * PIECE};
    attempt->ops->sent(attempt);
    attempt->ops->interim(attempt, &(struct response){.status = 103});
    attempt->ops->head(attempt, &head);
    send_pieces(attempt);
}

static void start_script(struct attempt *attempt)
{
    struct script *script = attempt->state = ARENA_NEW(attempt->arena, struct script);
    const struct slice target = attempt->request->target;
    uint64_t delay;
    ASSERT(slice_to_u64(slice_from(target, 2), &delay));
    script->attempt = attempt;
    script->act = (enum upstream_act)(target.at[1] - 'a');
    timer_init(&script->timer, attempt->loop, "a scripted server", on_script_due);
    if (script->act != HANGS)
        timer_set(&script->timer, clock_now() + (nanos)delay);
}

static void stop_script(struct attempt *attempt)
{
    timer_cancel(&((struct script *)attempt->state)->timer);
}

const struct client http1_client = {start_script, send_pieces, stop_script};

static struct fetch_params scripted_params(struct upstream *upstream, enum upstream_act act,
                                           nanos delay, struct arena *arena)
{
    return (struct fetch_params){
        .upstream = upstream,
        .request.method = SLICE("GET"),
        .request.target = arena_printf(arena, "/%c%" PRId64, 'a' + act, delay),
        .request.body_length = BODY_ABSENT,
        .idle_timeout = NEVER,
    };
}

static struct upstream *scripted_upstream(struct loop *control)
{
    log_set_level(LEVEL_ERROR); /* its one server goes down and comes back all the time */
    struct server_settings server = {
        .url = "http://127.0.0.1:1", .host = "127.0.0.1", .port = 1, .weight = 1};
    const struct upstream_settings settings = {.name = "scripted", .servers = {&server, 1}};
    return upstream_create(control, &(struct upstream_plan){.settings = &settings});
}
