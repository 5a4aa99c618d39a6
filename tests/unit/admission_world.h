/* A simulated day: crowds of clients, replicas of a gateway, and an upstream. Times are in seconds.
 *
 * A seed fixes when each request arrives and what it costs, so the same day can be played through
 * admission and through a plain proxy, and the two compared request by request. */
#pragma once

#include "linkd/admission/admission.h"

enum { MAX_CROWDS = 4, MAX_PHASES = 8, MAX_SERVERS = 4, MAX_REPLICAS = 20, ROOMY = 1000000 };

/* What a request waits for at the upstream. */
enum need { NEEDS_WORKER, NEEDS_DATABASE, NEEDS_NOTHING };

/* What a server does with more requests than it has workers. */
enum discipline { IN_ORDER, IN_ANY_ORDER, SHARING_TIME, PUSHING_BACK };

/* What a server does when a request's client has left. */
enum on_close { STILL_ANSWERS, DROPS_BUT_WORKS, STOPS_WORK };

/* Each arrival of a crowd is a visit: one request, unless it says otherwise. */
struct crowd {
    const char *path;       /* by default, one of its own */
    double service, spread; /* the mean, and sigma of a log-normal */
    enum need need;
    double patience, patience_spread; /* 0: it never leaves */
    unsigned tenants;                 /* by default 300 */
    enum { NORMAL, CRITICAL, LOW } priority;

    unsigned requests, at_once; /* of a visit: a batch job, or with `is_page` all or nothing */
    bool is_page;               /* its patience is for the whole visit */
    double key_gap;             /* each request but the last is cancelled by the next */
    unsigned retries;           /* at once, after any failure */
    bool streams;               /* its first token comes as soon as it has a worker */
    bool fails;                 /* with a 503 at the end, so a refusal does it no harm */
    bool is_outsider;           /* it does not come through the gateway */
};

struct phase {
    double seconds;
    double rates[MAX_CROWDS];    /* visits a second */
    unsigned bursts[MAX_CROWDS]; /* visits at its start */
    unsigned workers;            /* of each server; 0 keeps the day's */
    double slowness;             /* multiplies every service time; 0 is 1 */
    double costs[MAX_CROWDS];    /* the same for one crowd */
    double pause;                /* at its start */
    double stalls;               /* the longest for which the gateway gets no CPU, now and then */
    double errors;               /* the share answered 503 at once, whatever the load */
    bool ramps;                  /* rates and slowness move steadily from the last phase's */
};

struct day {
    uint64_t seed;
    double deadline; /* by default 60 */
    unsigned replicas, servers, max_in_flight;
    unsigned workers, connections; /* of each server, and to the database */
    double last_server_slowness;
    enum discipline discipline;
    enum on_close on_close;
    double thrash; /* the share of speed that is lost for each worker-full that waits */
    struct crowd crowds[MAX_CROWDS];
    struct phase phases[MAX_PHASES];
};

/* By the phase in which they were asked. A page, or a typed search, counts as one. */
struct score {
    unsigned asked, good, refused, pushed_back, gave_up;
    unsigned lost; /* the plain proxy served it, and admission did not */
    double work;   /* the service time of the good ones */
    double asked_work;
    struct histogram latency; /* of the good ones, after the phase's first 3 s */
};

struct results {
    struct score scores[MAX_PHASES][MAX_CROWDS], total;
    bool ends_calm;
};

/* Plays it through both. With TRACE set in the environment, it prints admission's state. */
void play_day(const struct day *day, struct results *admitted, struct results *plain);

/* The useful work done for a phase, as a share of what was asked or could be done. */
double goodput(const struct day *day, const struct results *results, size_t phase);

static inline double share_good(const struct results *results, size_t phase, size_t crowd)
{
    const struct score *score = &results->scores[phase][crowd];
    return (double)score->good / MAX(score->asked, 1);
}

/* From 0 to 1, by the sequence that `state` fixes. */
double draw(uint64_t *state);

/* Sanitizers make a day ten times slower, and need only a few to find what they look for. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNLESS_SANITIZED(usually, otherwise) (otherwise)
#else
#define UNLESS_SANITIZED(usually, otherwise) (usually)
#endif
