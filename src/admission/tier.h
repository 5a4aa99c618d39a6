/* The requests of one pace: their queue here, and their line at the upstream. A tier is one of an
 * array, the quickest first, and finds the others by its number. tier.c has the method. */
#pragma once

#include "class.h"
#include "leaders.h"
#include "line.h"
#include "queue.h"

/* Enough for quick requests, slow ones and long polls. */
#define TIERS 3

/* What the slower tiers do to this one. */
struct crowding {
    double usual;     /* what they usually hold */
    unsigned passed;  /* those of theirs that its last answer overtook */
    unsigned borne;   /* the same, at its last prompt answer */
    double cap;       /* on what they hold; 0 if there is none */
    unsigned blamed;  /* what they held when that was set */
    double owed;      /* its own usual rate of answers then */
    double warned_at; /* when a class that had turned slow joined them */
    double moved_at, needed_at;
};

struct tier {
    unsigned number;
    struct line line;
    struct queue queue;
    unsigned held, ended; /* its requests that the upstream has, in the line or not; and has had */
    double began;         /* when it had its first request */
    double delayed_at;    /* when one last waited for longer than BRIEF */
    struct meter arrivals;
    struct leaders *tenants, *classes; /* of the arrivals; NULL in calm */
    struct crowding crowding;
};

/* How many requests the slower tiers have ever sent. It wraps. */
unsigned tier_count_slower(const struct tier *tier);

/* The quicker tier whose cap keeps this one's requests waiting, or NULL. */
const struct tier *tier_capped_by(const struct tier *tier);

/* The permit has its answer. */
void tiers_learn(struct tier tiers[TIERS], struct permit *permit, double now);

/* Several times a second, with the time since the last call. */
void tier_review(struct tier *tier, double elapsed, double now);
