/* The jobs that wait for a slot. A higher priority goes first, and within one the tenants take
 * turns. Memory grows with the number of jobs, never with the number of tenants seen. */
#pragma once

#include "linkd/base/heap.h"
#include "linkd/pool/pool.h"

#define PRIORITIES (PRIORITY_LOW + 1)
#define LANE_BUCKETS 2048

struct queue {
    size_t length;
    struct list waiting, spared; /* every job is in one of them, the oldest first */
    struct {
        struct list turns;   /* lanes, in the order that they will be served */
        struct heap longest; /* the same lanes */
    } ranks[PRIORITIES];
    struct lane *buckets[LANE_BUCKETS], *unused;
};

enum queue_order {
    SERVE_IN_ORDER, /* first in, first out, whoever asks */
    SERVE_OLDEST,   /* each tenant's oldest in turn */
    SERVE_NEWEST,   /* each tenant's newest in turn */
};

void queue_init(struct queue *queue);
void queue_destroy(struct queue *queue);

void queue_add(struct queue *queue, struct job *job, enum queue_order order);
void queue_remove(struct queue *queue, struct job *job);

/* The job to start next, which uses up its tenant's turn. The queue is not empty. */
struct job *queue_next(struct queue *queue, enum queue_order order);

/* These three return NULL if there is no such job. */
struct job *queue_oldest(const struct queue *queue);
struct job *queue_oldest_spared(const struct queue *queue);
struct job *queue_oldest_unspared(const struct queue *queue);

/* Marks the oldest unspared job as spared if others deserve to be shed before it, and says so. */
bool queue_spare(struct queue *queue, struct job *job);

/* Who must leave a queue that is too long: its oldest job or `newcomer`, unless another tenant
 * has more jobs waiting or a lower priority. */
struct job *queue_victim(const struct queue *queue, struct job *newcomer, enum when_full policy);
