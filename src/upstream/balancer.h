/* Chooses among an upstream's endpoints, and judges their health by what becomes of the requests.
 *
 * It does no I/O and reads no clock. Its owner locks around every call, but for those that say
 * otherwise: while all is well, no request needs the lock. */
#pragma once

#include "linkd/base/clock.h"
#include "linkd/base/core.h"

#include <stdatomic.h>

enum standing {
    STANDING_HEALTHY,
    STANDING_RETURNING, /* it is back, and its share of the requests is growing */
    STANDING_EJECTED,   /* it gets one trial request after each backoff */
    STANDING_UNHEALTHY, /* it fails its health checks */
};

/* An endpoint as the balancer sees it. A zeroed one, once it has a weight, is healthy. */
struct member {
    /* These need no lock to read. */
    atomic_uint in_flight; /* raised by a pick; the owner lowers it */
    _Atomic uint64_t requests, ejections;
    atomic_bool is_calm; /* it is healthy and has not failed of late, so a success is no news */

    unsigned weight;
    uint64_t failures;
    enum standing standing;
    unsigned failures_in_row, failed_checks;
    double failure_share; /* of its latest requests */
    double usual_share;   /* the same, over many more */
    nanos backoff, trial_at, returned_at;
    double allowance; /* the requests that it may take, while its share is capped */
};

struct balancer {
    struct member **members;
    size_t count;
    double recent_requests, recent_retries;
    uint64_t requests_seen;
    nanos faded_at;
};

/* A member as one loop sees it. Each loop takes turns by itself. */
struct candidate {
    struct member *member;
    unsigned weight;
    int64_t credit; /* in the weighted round */
    bool is_trial;  /* it was out when it was last picked */

    unsigned rank, load; /* during a pick */
};

struct candidates {
    struct candidate **items;
    size_t count;
};

/* Narrows a pick that follows a failure. */
struct member_filter {
    bool (*allows)(const struct member *member, const void *context);
    const void *context;
};

/* The member to send a request to. Ejected ones are chosen when there is no other, so this is NULL
 * only if `filter`, which may be NULL, allows none. */
struct candidate *balancer_pick(const struct candidates *candidates,
                                const struct member_filter *filter, nanos now);

/* The same without the lock, or NULL unless every member is calm. */
struct candidate *balancer_pick_if_calm(const struct candidates *candidates);

/* Retries may add a fifth to the recent requests, and a few more. Counts one, if it may be made. */
bool balancer_take_retry(struct balancer *balancer, nanos now);

enum verdict {
    VERDICT_SERVED,
    VERDICT_FAILED,      /* a 5xx, a broken or garbled answer, or none by the deadline */
    VERDICT_UNREACHABLE, /* no connection could be made */
};

enum health_change { HEALTH_SAME, HEALTH_WENT_DOWN, HEALTH_CAME_BACK };

/* `era` is what the member's `ejections` were at the pick, since a request from before an ejection
 * says nothing about the time after. */
enum health_change balancer_judge(struct balancer *balancer, struct member *member, uint64_t era,
                                  enum verdict verdict, nanos now);

enum health_change member_judge_check(struct member *member, bool passed, nanos now);

/* For when health checks are turned off: nothing else would bring an unhealthy member back. */
enum health_change member_forget_checks(struct member *member, nanos now);

bool member_is_up(const struct member *member);
bool member_is_failing(const struct member *member); /* often enough to be held back */
const char *member_state(const struct member *member, nanos now);
