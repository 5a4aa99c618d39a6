/* Decides which jobs start, wait or are turned away, and keeps the count of them.
 *
 * It has no threads, lock or clock of its own, so a simulation can drive it just as a pool does.
 * After each call, the owner takes the jobs from `ended` and tells their submitters. */
#pragma once

#include "forecast.h"
#include "limiter.h"
#include "queue.h"
#include "trouble.h"

struct gate;

struct gate_ops {
    /* Whether a worker can take another job, if need be one that is added now. */
    bool (*has_worker)(struct gate *gate, bool may_grow, nanos now);
    void (*start)(struct gate *gate, struct job *job);
};

struct gate {
    const struct gate_ops *ops;
    const struct pool_settings *settings;
    bool was_adaptive; /* when they were last applied */
    struct pool_stats counts;

    struct queue queue;
    struct list running, stragglers; /* the jobs in slots, in the order that they started */
    size_t straggler_count;
    struct list ended;

    struct lookout lookout;
    struct limiter limiter;
    struct forecast forecast;
    nanos last_strained; /* when the limiter last seemed to be needed */

    const char *shedding_for; /* NULL unless it is shedding */
    struct {
        nanos began;
        uint64_t submitted, rejected;
    } review; /* the counts since it last asked itself whether to stop shedding */
};

/* The settings are not copied. Call gate_apply_settings() whenever they have changed. */
void gate_init(struct gate *gate, const struct gate_ops *ops, const struct pool_settings *settings,
               nanos now);
void gate_apply_settings(struct gate *gate, nanos now);
void gate_destroy(struct gate *gate);

enum admission gate_submit(struct gate *gate, struct job *job, nanos now);

/* The job's answer is no longer wanted, for a reason as in pool_cancel(). One that is queued is
 * withdrawn, and these return true. One in a slot keeps it until gate_release(). */
bool gate_give_up(struct gate *gate, struct job *job, enum job_result why, nanos now);

/* The same, and its work is being stopped: it will give no answer that counts. */
bool gate_cancel(struct gate *gate, struct job *job, enum job_result why, nanos now);

/* Frees the job's slot, and learns from what it reported or was cancelled for. Call gate_advance()
 * next. */
void gate_release(struct gate *gate, struct job *job, nanos now);

/* Sheds what is due, and starts what there is room for. */
void gate_advance(struct gate *gate, nanos now);

/* While this holds, call gate_advance() at least every GATE_TICK. */
bool gate_needs_ticks(const struct gate *gate);
#define GATE_TICK (20 * MILLISECOND)

/* All but `threads`, `streams`, `expired` and `leaked`, which are the owner's to keep. */
void gate_stats(const struct gate *gate, struct pool_stats *stats);

/* The rest is shared by gate.c and overload.c. */

void gate_end(struct gate *gate, struct job *job, enum job_end how);
void gate_manage_overload(struct gate *gate, nanos now);

/* The jobs in slots that are not stragglers. The adaptive limit applies to these. */
static inline size_t gate_in_flight(const struct gate *gate)
{
    return gate->counts.active - gate->straggler_count;
}
