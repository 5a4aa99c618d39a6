/* A simulated world: clients, some replicas of a pool's admission code, and one upstream.
 * Everything follows from the seed. Times here are in seconds. */
#pragma once

#include "linkd/config/settings.h"

/* A sanitizer is too slow for many days, and a few run all of the code. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNLESS_SANITIZED(many, few) (few)
#else
#define UNLESS_SANITIZED(many, few) (many)
#endif

enum { MAX_CROWDS = 3, MAX_PHASES = 8 };

/* Clients that behave alike. Their requests arrive at random, and do not wait for each other. */
struct crowd {
    double patience;      /* 0 if they never leave */
    bool patience_varies; /* exponentially, about that mean */
    double timeout;       /* a deadline of their own; 0 for none */
    double cost;          /* times the upstream's service time; 0 means 1 */
    bool hangs;           /* the upstream never answers, and uses no slot for it */
    bool shares_url;      /* else each request has its own */
    bool is_many_tenants; /* each request is its own tenant */
    unsigned tenant, route;
    enum priority priority;
};

struct phase {
    const char *name;
    double seconds;
    double rates[MAX_CROWDS];
    unsigned burst;       /* requests of the first crowd that arrive together, halfway through */
    unsigned connections; /* clients of the first crowd that ask again as soon as they can */

    /* The upstream serves in order of arrival, and finishes work whose caller has gone. */
    unsigned slots;
    double service;
    double delay;    /* added to every service time, as by a slower network */
    double spread;   /* sigma of the log-normal service time */
    double thrash;   /* service time grows by this share for each slot-full of waiting requests */
    bool refuses;    /* with a 503, when its slots are taken */
    double refusals; /* a share that gets a 503 regardless */
};

struct day {
    uint64_t seed;
    double deadline;
    unsigned replicas;      /* 0 means 1 */
    double clock_error;     /* the replicas' wall clocks differ by up to this */
    unsigned max_in_flight; /* 0 means 256 */
    bool is_fixed;          /* adaptive: false */
    struct crowd crowds[MAX_CROWDS];
    struct phase phases[MAX_PHASES]; /* up to the first without a name */
};

/* What became of a crowd's requests that arrived in a phase. */
struct fate {
    unsigned sent, good, refused, refused_upstream;
};

struct outcome {
    struct fate crowds[MAX_CROWDS];
    double goodput; /* answers in time, over the lesser of what was sent and the capacity */

    /* These two leave out the first 30% of the phase. */
    double p99;     /* of answers in time, in service times */
    double refusal; /* the median time to be refused */

    unsigned limit; /* the first replica's, as the phase ended */
    bool is_shedding;
};

void play_day(const struct day *day, struct outcome outcomes[MAX_PHASES]);

/* Uniform in (0, 1). */
double random_share(uint64_t *state);
