/* A line of requests at the upstream, and the limit on its length. line.c has the method. */
#pragma once

#include "pushback.h"
#include "scale.h"

#include "linkd/admission/admission.h"

enum line_state { LINE_OPEN, LINE_TRIAL, LINE_FULL, LINE_PROBE };

/* Requests that joined a line of this length took this long. */
struct point {
    double length, latency;
};

/* In the open state, the time that the line takes to double. */
struct stage {
    double began, latencies;
    unsigned foot, answers;
    double rate_before, latency_before; /* of the stage before; 0 if that did not double */
    unsigned answers_before;
};

/* In the other states, the requests by which a limit is judged. */
struct round {
    unsigned number;
    double began;
    bool is_closed;
    unsigned size, lengths; /* all that it has taken, and the sum of their `beside` */
    unsigned outstanding, deserted;
    double sents;              /* the sum over those that are outstanding */
    double latencies, squares; /* the sums over the others */
};

struct line {
    enum line_state state;
    double limit;

    /* Every place is in one of these, in the order sent. `ahead` has those sent after the latest
     * to be answered. */
    struct list ahead, overtaken;
    unsigned length, abandoned;
    double sents; /* the sum over those that are not abandoned */

    double baseline, latency; /* with nothing to wait for, and of recent answers */
    unsigned known;           /* the answers that the baseline rests on, up to USUAL */
    double beside, ordered;   /* recent answers' `beside`, and the share that came in their turn */
    double usual_length;
    double heard_at, joined_at;
    struct meter answers;

    struct stage stage;
    double stranded; /* clients that left from the head of the line, less those that did not */
    double patience; /* how long those had waited, if that is what began the trial; else 0 */

    struct round round;
    struct point mark; /* where it was before the cuts that are being judged */
    double spread;     /* of latency: its variance over its mean squared */
    double probed_at;
    bool was_prompt;
    struct pushback pushback;
};

void line_init(struct line *line);
void line_destroy(struct line *line);

/* The latency that a limit aims at, for work that takes `baseline` with nothing to wait for. */
double line_aim(double baseline);

/* Whether its answers show how long the work itself takes. */
bool line_is_usual(const struct line *line);

/* Whether a request that nothing has overtaken is well past the aim. */
bool line_is_overdue(const struct line *line, double now);

bool line_has_room(const struct line *line, double now);
void line_join(struct line *line, struct place *place, double now);

/* A place leaves by one of these four. */
void line_answer(struct place *place, double now);
void line_push_back(struct place *place, double now);
void line_abandon(struct place *place, double now);
void line_leave(struct place *place);

/* Its client has left. `is_hasty` if it may only have changed its mind. */
void line_desert(struct place *place, bool is_hasty, double now);

/* After an answer that took `took`: a place that was overtaken so far that it can't be in the same
 * line, or NULL. */
struct place *line_straggler(const struct line *line, double took, double now);

/* `wall` is `now` by the wall clock. It probes only while `is_shedding`. */
void line_steer(struct line *line, bool is_shedding, double now, double wall);
void line_open(struct line *line, double now);
