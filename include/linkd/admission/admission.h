/* Admission: which requests go to an upstream now, which wait, and which are refused.
 *
 * It has no threads, locks or clock, and knows no HTTP, so a simulation drives it just as a pool
 * does. Its owner makes one call at a time, and says what time it is. admission.c has the model. */
#pragma once

#include "linkd/base/clock.h"
#include "linkd/base/list.h"
#include "linkd/base/slice.h"
#include "linkd/config/settings.h"
#include "linkd/metrics/stats.h"

struct admission;

/* A request's place in a line at the upstream. */
struct place {
    struct link link;
    struct line *line; /* NULL while it is in none */
    double sent, overtaken_at;
    unsigned beside; /* the length of the line that it joined, itself included */
    unsigned round;  /* the one that measures it, or 0 */
    bool is_overtaken, is_deserted, is_abandoned;
};

/* Requests with the same method and the same path, but for ids, are of one class. */
struct class_name {
    char text[40];
};

enum permit_state { PERMIT_OUTSIDE, PERMIT_WAITING, PERMIT_GRANTED };

/* One request, from its arrival until it is refused, withdrawn or concluded. */
struct permit {
    enum permit_state state;
    enum priority priority;
    nanos deadline;
    bool has_left;

    /* The rest is admission's own. */
    struct class_name name;
    struct class *class;
    struct place place;
    double arrived;
    unsigned slower; /* the count of slower requests that had been sent before it */
    uint64_t tenant_key;
    struct queue *queue; /* the one that it waits in, or came through */
    struct tenant *tenant;
    struct link in_queue, in_tenant;
};

enum outcome {
    OUTCOME_ANSWERED,
    OUTCOME_PUSHED_BACK, /* the upstream said that it was full, as by a 503 */
    OUTCOME_DROPPED,     /* nobody waits for it, but the upstream may still be working on it */
    OUTCOME_UNKNOWN,     /* an error, or anything else that says nothing of load */
};

enum departure {
    DEPARTURE_CLIENT,   /* its client left, or ran out of the time that it had named */
    DEPARTURE_DEADLINE, /* its route's deadline passed */
    DEPARTURE_UNKNOWN,
};

enum refusal {
    REFUSAL_QUEUE_FULL,
    REFUSAL_OVERLOADED,
    REFUSAL_TOO_LATE, /* it has waited for too long to meet its deadline */
    REFUSAL_EXPIRED,
};

/* None of these may call back into admission. */
struct admission_ops {
    /* Whether the owner's own limits allow another request now. */
    bool (*has_room)(void *owner, size_t waiting);
    void (*grant)(void *owner, struct permit *permit);
    void (*refuse)(void *owner, struct permit *permit, enum refusal why);
};

struct admission_settings {
    bool is_adaptive; /* otherwise there is only a queue, first in, first out within a priority */
    size_t most_waiting;
    enum when_full when_full;
    nanos wall_offset; /* from its times to the wall clock, by which replicas keep in step */
};

/* `settings` is not copied, and may change between calls. */
struct admission *admission_create(const struct admission_ops *ops, void *owner,
                                   const struct admission_settings *settings, nanos now);
void admission_destroy(struct admission *admission);

/* This touches nothing but the permit. */
void permit_init(struct permit *permit, struct slice method, struct slice path,
                 enum priority priority, nanos deadline);

/* True while every request would be granted. The owner may then grant them itself, and report
 * that and what follows up to ADMISSION_TICK late. Otherwise it calls admission_advance() at least
 * that often. */
bool admission_is_calm(const struct admission *admission);
#define ADMISSION_TICK (8 * MILLISECOND)

/* A request asks to go. It is granted or refused, now or later. */
void admission_request(struct admission *admission, struct permit *permit, struct slice tenant,
                       nanos time);

/* Sheds what is due, and grants what there is room for. Call it after one or more of the reports
 * below, and when the owner has more room. */
void admission_advance(struct admission *admission, nanos time);

/* The owner has granted it, in calm. */
void admission_granted(struct admission *admission, struct permit *permit, nanos time);

/* The request is going out at its client's pace; and then, it has all been sent. */
void admission_suspend(struct permit *permit);
void admission_resume(struct admission *admission, struct permit *permit, nanos time);

/* Its answer is no longer wanted. This withdraws one that waits; one that is granted must still be
 * concluded. */
void admission_depart(struct admission *admission, struct permit *permit, enum departure why,
                      nanos time);

/* The answer's body has begun, or there will be none. Admission is done with the permit. */
void admission_conclude(struct admission *admission, struct permit *permit, enum outcome outcome,
                        nanos time);

size_t admission_waiting(const struct admission *admission);

/* Whether a request waits because of a limit that admission itself has set. */
bool admission_is_holding(const struct admission *admission);
bool admission_is_shedding(const struct admission *admission);

/* What it has found, about the requests that are in most trouble. */
void admission_describe(const struct admission *admission, struct admission_stats *stats);
