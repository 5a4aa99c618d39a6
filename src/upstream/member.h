/* An endpoint's health, as judged by its requests and its checks.
 *
 * Nothing here does I/O or reads a clock. The upstream's lock is held around every call. */
#pragma once

#include "linkd/base/clock.h"
#include "linkd/base/core.h"

#include <stdatomic.h>

enum member_health {
    MEMBER_HEALTHY,
    MEMBER_RETURNING, /* it is back, and its share of the requests is growing */
    MEMBER_EJECTED,   /* it gets one probe request after each backoff */
    MEMBER_UNHEALTHY, /* it fails its health checks */
};

/* An endpoint as the balancer sees it. A zeroed one is healthy. */
struct member {
    /* These need no lock to read. */
    atomic_uint in_flight; /* raised by a pick; the owner lowers it */
    _Atomic uint64_t requests, ejections;
    atomic_bool is_calm; /* it is healthy and has not failed of late, so a success is no news */

    size_t index; /* in its roster, where it is or last was */
    uint64_t failures;
    enum member_health health;
    unsigned failures_in_row, failed_checks;
    double failure_share; /* of its latest requests */
    double usual_share;   /* the same, over many more */
    nanos backoff, probe_at, returned_at;
    double allowance; /* the requests that it may take, while its share is capped */
};

/* What the file or a source of servers says of a member. */
struct roster_entry {
    struct member *member;
    uint64_t hash; /* of its address, and so the same in every process */
    unsigned weight;
    unsigned priority; /* it is used only when all with a lower one are down */
    unsigned place;    /* in the order in which they were listed */
    bool is_draining;
};

/* An upstream's members, in the order of roster_entry_compare(). */
struct roster {
    struct roster_entry *entries;
    size_t count;
};

/* By priority and then by hash, so that a member's neighbours are a fair sample of its peers. */
int roster_entry_compare(const void *a, const void *b);

enum verdict {
    VERDICT_SERVED,
    VERDICT_FAILED,      /* a 5xx, a broken or garbled response, or none by the deadline */
    VERDICT_UNREACHABLE, /* no connection could be made */
};

enum health_change { HEALTH_SAME, HEALTH_WENT_DOWN, HEALTH_CAME_BACK };

/* `epoch` is what the member's `ejections` were at the pick, since a request from before an
 * ejection says nothing about the time after. */
enum health_change member_judge(struct member *member, const struct roster *roster, uint64_t epoch,
                                enum verdict verdict, nanos now);

enum health_change member_judge_check(struct member *member, bool passed, nanos now);

/* For when health checks are turned off: nothing else would bring an unhealthy member back. */
enum health_change member_forget_checks(struct member *member, nanos now);

/* For a new member that stands for the same server. It is out until it passes a check, if that one
 * was. An ejection is not kept, since what has changed may be its cure. */
void member_inherit_checks(struct member *member, const struct member *former);

bool member_is_up(const struct member *member);
bool member_is_failing(const struct member *member); /* often enough to be held back */
const char *member_state(const struct member *member, nanos now);

/* A member that fails fast or has just come back has nothing in flight, so it would win every
 * pick. It is held to this part of its fair share; 1 means that it is not held at all. */
double member_share_cap(const struct member *member, nanos now);

bool member_is_due_a_probe(const struct member *member, nanos now);
void member_begin_probe(struct member *member, nanos now);
