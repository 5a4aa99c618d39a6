/* Notices when a pool is in trouble, and learns how long its clients will wait.
 *
 * It counts events in short spans, and judges each span as it ends. docs/overload.md has the
 * reasoning. */
#pragma once

#include "linkd/pool/pool.h"

enum trouble {
    TROUBLE_NONE,
    TROUBLE_MISTAKEN, /* the upstream has caught up, just after a backlog was reported */
    TROUBLE_BACKLOG,  /* work is piling up, and will not be done in time */
    TROUBLE_LOSSES,   /* requests expire, or their clients leave */
    TROUBLE_OVERFLOW, /* the queue stays full */
};

struct span {
    nanos began, last_drained, longest_lull;
    unsigned arrived, overflowed;
    unsigned drained;  /* slots freed by anything but giving up */
    unsigned failed;   /* of those, by an error */
    unsigned answered; /* of those, by an answer */
    unsigned received; /* of those, by one that a client was still there for */
    unsigned lost, lost_in_queue, clients_lost;
    double latency, wait, clients_wait; /* sums, over the answered, received and clients_lost */
};

struct lookout {
    struct span span;

    /* What the last span showed. Rates are per second, and times in nanoseconds. */
    double rate, latency, wait, backlog;
    bool is_slow;    /* the upstream answered much more slowly than it can, or not at all */
    bool is_failing; /* most of what it sent back were errors */
    bool is_flooded; /* arrivals leapt, and what was due did not come */

    /* It has caught up at this latency, so a chance rise in its backlog is no new alarm; or 0. */
    double excused_latency;

    double usual_rate; /* of arrivals, over the last second or so */
    nanos deadline;    /* a running mean, in which the short ones weigh most */
    nanos patience, patience_expires;

    unsigned growing_spans; /* in a row, in which the backlog grew */
    double excess;          /* by how much */
    double losses;          /* the share lost, less what is normal, summed over time */
    double lost;            /* the same as a count, which rules out chance where requests are few */
    nanos overflowing_since;

    /* What has happened since it first reported a backlog, for as long as that takes to drain. */
    struct alarm {
        nanos counted_from;
        double rate;
        size_t in_flight;
        bool is_flood;
        size_t stragglers; /* more than this would show that it was none */
        unsigned arrived, drained;
    } alarm;
};

/* What the lookout needs to know of the pool, to judge a span. */
struct outlook {
    size_t in_flight, stragglers, queued;
    size_t overdue; /* of those in flight, the ones that an unloaded upstream would have answered */
    double unloaded_latency; /* 0 if it is not known */
    bool is_limited, is_shedding;
};

void lookout_init(struct lookout *lookout, nanos now);

void lookout_arrived(struct lookout *lookout, const struct job *job);
void lookout_overflowed(struct lookout *lookout);

/* A job gave up its slot, without having been cancelled. */
void lookout_drained(struct lookout *lookout, const struct job *job, enum job_result result,
                     nanos now);

/* A job expired or, if `by_client`, its client ran out of patience. */
void lookout_lost(struct lookout *lookout, const struct job *job, bool by_client,
                  double unloaded_latency, nanos now);

/* Forgets the backlog that it has been watching, which the limit itself had caused. */
void lookout_start_over(struct lookout *lookout, nanos now);

bool lookout_span_is_over(const struct lookout *lookout, nanos now);

/* Ends the span, and begins the next. */
enum trouble lookout_judge(struct lookout *lookout, const struct outlook *pool, nanos now);

/* How long a typical request has: the lesser of its deadline and its client's patience. */
nanos lookout_budget(const struct lookout *lookout);
