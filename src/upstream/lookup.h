/* Finding servers in ways that block. The resolver can be neither hurried nor interrupted, and a
 * long list takes long to parse, so these run on threads of their own, for which nobody waits. */
#pragma once

#include "discovery.h"

struct lookup;

/* From the best to the worst. */
enum lookup_outcome {
    LOOKUP_WHOLE,
    LOOKUP_LACKS_SOME, /* a name does not exist, or is unfit */
    LOOKUP_UNSURE,     /* the resolver failed on a name, which may well exist */
    LOOKUP_FAILED,
};

struct lookup_result {
    struct findings findings;
    nanos lifetime; /* NEVER unless the work says */
    enum lookup_outcome outcome;
    struct error error; /* unless it is whole */
};

/* On the lookup's thread. `input` ends with a NUL. */
typedef void lookup_work(struct slice input, struct lookup_result *result);

/* For that work. The first adds a finding for each address of its `name`. */
void lookup_host(struct lookup_result *result, struct finding finding);
void lookup_add(struct lookup_result *result, struct finding finding);
void lookup_leave_out(struct lookup_result *result, const char *why);
void lookup_fail(struct lookup_result *result, const char *why);

/* On `loop`, and never inside lookup_start(). The lookup is freed when it returns. */
typedef void lookup_done(const struct lookup_result *result, void *context);

/* The rest is for the thread of `loop`. `input` is copied. */
struct lookup *lookup_start(struct loop *loop, lookup_work *work, struct slice input,
                            lookup_done *done, void *context);

/* One whose work is to find the addresses of `name`. */
struct lookup *lookup_addresses(struct loop *loop, const char *name, uint16_t port,
                                lookup_done *done, void *context);

/* Gives up a lookup that is not yet done, without waiting. It takes NULL. */
void lookup_cancel(struct lookup *lookup);

/* Passes a result on. Returns false if that was a failure. */
bool lookup_report(const struct lookup_result *result, struct discovery *discovery);
