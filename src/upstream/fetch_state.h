/* A fetch's own state, for its two halves: fetch.c faces the pool and the subscribers, and
 * attempts.c the servers. Once it has started, only its loop touches it, but for the atomics. */
#pragma once

#include "client.h"
#include "upload.h"

struct tried {
    const struct member *member; /* only ever compared */
    struct tried *next;
};

struct fetch_state {
    struct fetch fetch;
    struct arena arena;
    struct upstream *upstream;
    struct upstream_request request;
    struct head_limits response_limits;
    struct upload upload;

    /* fetch.c */
    struct subscriber *subscribers;
    atomic_uint references, wanted_by;
    struct body_source *source;
    enum reason failure;
    uint16_t status; /* 0 until there is a head; a gRPC status stands as its equivalent */
    bool long_poll, upload_waits, download_waits, has_reported;
    nanos deadline, upload_budget, idle_timeout, last_activity, stream_at, waiting_since, waited;
    struct timer stream_timer;

    /* attempts.c */
    struct loop *loop;
    struct local_upstream *local;
    struct affinity *affinity;
    const struct client *client;
    struct attempt attempt; /* which is under way while it has a `local` */
    uint64_t epoch;         /* of its endpoint, at the pick */
    struct tried *tried;    /* the endpoints that failed it */
    struct timer attempt_timer;
    nanos connecting_since, waiting_for_room_since;
    uint8_t declines;
    bool is_login, is_probe, is_judged, met_stale, has_switched, is_half_closed;
};

static inline struct fetch_state *fetch_of_attempt(const struct attempt *attempt)
{
    return CONTAINER_OF(attempt, struct fetch_state, attempt);
}

static inline nanos fetch_time_left(const struct fetch_state *fetch)
{
    return fetch->deadline - loop_now();
}

/* The deadline stands still while an upload waits for its client, as it may at a retry. */
static inline nanos fetch_time_to_state(const struct fetch_state *fetch)
{
    const struct job *job = &fetch->fetch.job;
    return MIN(fetch_time_left(fetch), job->deadline - job->submitted_at);
}

/* fetch.c */

/* For every attempt. They pass on to attempts.c what concerns it. */
extern const struct attempt_ops fetch_attempt_ops;

/* The response is whole, and has some. */
void fetch_take_trailers(struct fetch_state *fetch);

/* No attempt is under way, and none will follow. The fetch may be freed at once. */
void fetch_end(struct fetch_state *fetch, enum reason failure);

/* attempts.c. Those that start, resume or end anything may call fetch_end(). */
void attempts_start(struct fetch_state *fetch, struct loop *loop);
void attempts_resume(struct fetch_state *fetch);
void attempts_half_close(struct fetch_state *fetch);
void attempts_stop(struct fetch_state *fetch);

void attempt_on_connecting(struct attempt *attempt);
void attempt_on_head(struct fetch_state *fetch);
void attempt_on_ended(struct attempt *attempt);
