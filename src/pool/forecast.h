/* What to expect of a job, from how its route and its URL have fared. The memory is fixed: a
 * record gives way to another that needs its place. */
#pragma once

#include "linkd/pool/pool.h"

#define RECORD_SETS 64
#define RECORD_WAYS 4

struct record {
    uint64_t key;
    nanos used_at;

    /* The least time in which it might answer is the fastest of two blocks of outcomes. */
    nanos need, fastest, fastest_before;
    unsigned outcomes;
    nanos probed_at, probe_had;

    nanos slowest;          /* of its recent answers */
    nanos latest_answered;  /* when the latest job that it answered had started */
    nanos unanswered_since; /* when the first job to straggle since its last answer had started */
    nanos failing_since;
    unsigned stragglers; /* since its last answer */
    unsigned failures;   /* since its last answer */
};

/* A zeroed one is ready. A URL gets a record only once it has kept somebody waiting. */
struct forecast {
    struct record routes[RECORD_SETS][RECORD_WAYS], urls[RECORD_SETS][RECORD_WAYS];
    uint64_t last_url_answered;
    nanos latest_answered;
    nanos urls_matter_until;
};

void forecast_answered(struct forecast *forecast, const struct job *job, nanos latency, nanos now);
void forecast_timed_out(struct forecast *forecast, const struct job *job, nanos now);
void forecast_straggled(struct forecast *forecast, const struct job *job, nanos now);

/* The job was given up unanswered. True if that is the way of its URL or route, and so says nothing
 * of the others. Call it before forecast_timed_out(). */
bool forecast_blame(struct forecast *forecast, const struct job *job, nanos now);

/* True if its URL has been given up more than once since it last answered. */
bool forecast_url_keeps_failing(struct forecast *forecast, const struct job *job, nanos now);

/* True if it has clearly less time left than it will need. */
bool forecast_is_doomed(struct forecast *forecast, const struct job *job, nanos now);

/* True if a doomed job should go all the same, to find out whether things have changed. */
bool forecast_take_probe(struct forecast *forecast, const struct job *job, nanos now);

/* How many jobs of its URL or route are straggling, if that has stopped answering; else 0. */
unsigned forecast_hung_jobs(struct forecast *forecast, const struct job *job, nanos now);
