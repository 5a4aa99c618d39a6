/* An upstream as one loop sees it: its endpoints, whose turn it is, and the idle connections.
 * Only that loop touches it, but for the members that say otherwise. */
#pragma once

#include "internal.h"

#include "linkd/loop/loop.h"

struct local_endpoint {
    struct candidate candidate;
    struct local_upstream *upstream;
    unsigned references;
    bool is_gone;       /* from its upstream */
    struct list idle;   /* the last used is first, but those that may get a stray body are last */
    struct list shared; /* the HTTP/2 connections that are in use, and have room for more */
    uint32_t stream_limit; /* the last that it stated; 0 if it has never spoken HTTP/2 */
    struct ssl_session_st *tls_session; /* to resume */
    nanos answered_at;
};

struct local_upstream {
    struct upstream *upstream;
    struct loop *loop;
    unsigned references, version;
    struct upstream_policy policy;
    struct candidates candidates;
    bool awaits_addresses, has_both_families, is_retired;

    struct list idle; /* the longest idle is first */
    size_t idle_count;
    struct timer trim_timer;
    _Atomic uint64_t requests, reused; /* other threads read these; the second is connections */

    struct link in_upstream; /* under the upstream's lock */
    struct link in_bucket;
    struct mail update;
};

/* The loop's copy, brought up to date. Release it when done. */
struct local_upstream *local_upstream_get(struct loop *loop, struct upstream *upstream);
void local_upstream_refresh(struct local_upstream *local);
void local_upstream_release(struct local_upstream *local);

/* Under the upstream's lock: has every loop bring its copy up to date, or drop it. */
void locals_outdate(struct upstream *upstream);

/* For want of descriptors: closes the longest idle connection of each upstream. */
void locals_close_idle(struct loop *loop);

void local_endpoint_release(struct local_endpoint *local);

static inline struct local_endpoint *local_endpoint_of(const struct candidate *candidate)
{
    return CONTAINER_OF(candidate, struct local_endpoint, candidate);
}

static inline struct endpoint *endpoint_behind(const struct local_endpoint *local)
{
    return endpoint_of(local->candidate.entry.member);
}
