/* The requests that wait for one line: the order in which they go, and when they are refused.
 * queue.c has the method. */
#pragma once

#include "scale.h"

#include "linkd/admission/admission.h"
#include "linkd/base/heap.h"

#define PRIORITIES (PRIORITY_LOW + 1)

/* The order in which tenants are served while shedding. Otherwise all are in the first. */
enum band { BAND_VISITING, BAND_NEW, BAND_REFUSED, BAND_HEAVY, BANDS };

struct rank {
    size_t length;
    struct list bands[BANDS]; /* the tenants that have requests waiting, in turn */
    struct heap longest;      /* the same tenants */
    struct list parked;       /* requests that are served last, the oldest first */
};

struct queue {
    size_t length;
    struct rank ranks[PRIORITIES];
    struct list fresh, spared; /* the requests that are not parked; `fresh` strictly by age */
    unsigned turns;

    struct tenant **buckets; /* NULL until a request waits */
    struct list idle;        /* the tenants with none waiting, the longest idle first */
    size_t idle_count;

    double latency;                /* of recent answers; the owner keeps it up to date */
    double rest;                   /* the time that shows a lull at this rate; likewise */
    double losses;                 /* delayed clients that left, less those that stayed */
    double patience;               /* how long they had waited */
    bool is_shedding, has_refused; /* the second since the first began */
    bool is_in_doubt;              /* whether a limit helps at all; the owner keeps it up to date */
    double proof_began, parked_at, reviewed_at;
    unsigned refused_since_parking, served, refused; /* the last two since the review */
};

void queue_init(struct queue *queue);

/* Once it is empty: forgets its tenants and their patience, and frees its memory. */
void queue_forget(struct queue *queue);

void queue_add(struct queue *queue, struct permit *permit, double now);
void queue_remove(struct queue *queue, struct permit *permit);

/* These four are for a queue that is not empty. */
enum priority queue_highest(const struct queue *queue);
enum priority queue_lowest(const struct queue *queue);
struct permit *queue_oldest(const struct queue *queue);
struct permit *queue_take(struct queue *queue, double now);

/* Who should leave when there are too many: `newcomer` or the oldest, unless another tenant has a
 * lower priority or more waiting. */
struct permit *queue_victim(const struct queue *queue, struct permit *newcomer,
                            enum when_full policy);

/* How a wait ended, for a request of this queue's line. */
void queue_note_loss(struct queue *queue, const struct permit *permit, double now);
void queue_note_answer(struct queue *queue, const struct permit *permit, double now);

/* Clients have left at the upstream, before there was a queue. */
void queue_note_stranded(struct queue *queue, double waited);

void queue_stop_shedding(struct queue *queue, double now);

/* Takes out the next request that should be refused, or returns NULL. */
struct permit *queue_shed(struct queue *queue, double now);
