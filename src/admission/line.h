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
    double began;
    double latencies, lengths; /* the sums over its answers */
    unsigned foot, answers, out_of_turn;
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
    double sents;               /* the sum over those that are not abandoned */
    double heard_at, served_at; /* its last answer, and the last that a client was there for */
    double joined_at, opened_at, pushed_at;

    double baseline;        /* the latency with nothing to wait for */
    double lowest;          /* that the baseline has lately been */
    double spread;          /* of such latencies: their variance over their mean squared */
    unsigned known;         /* the answers that those rest on, up to USUAL */
    double latency, beside; /* of recent answers */
    struct meter answers;
    double usual_demand; /* `demand`, while its length is usual */

    /* The owner keeps these up to date. */
    double usual_length;
    double demand;    /* the requests that arrive in a second */
    bool is_crowded;  /* slower lines are capped for its sake */
    bool has_company; /* other lines have more at the upstream than they should */

    struct stage stage;
    double stranded;     /* clients that left from the head of the line, less those that did not */
    double stranded_for; /* how long the last had waited */
    bool has_stayers;    /* others have waited longer, since answers were last prompt */
    bool was_deserted;   /* their leaving is what began the trial */
    double patience;     /* `stranded_for` then, until the limit gets an answer sooner; else 0 */

    struct round round;
    struct point mark;   /* where it was before the cuts that are being judged */
    double last_latency; /* of the round before */
    bool was_prompt;     /* that was near the baseline */
    unsigned doubts;     /* rounds whose lateness was put down to others */
    double bearable;     /* the latency that leaves clients time to spare; 0 unless shedding */
    double probed_at;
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

/* Whether the clients that leave may as well be lost to a hang or to slow work, as to a queue. */
bool line_is_in_doubt(const struct line *line);

bool line_has_room(const struct line *line, double now);
void line_join(struct line *line, struct place *place, double now);

/* A place leaves by one of these four. */
void line_answer(struct place *place, double now);
void line_push_back(struct place *place, double now);
void line_abandon(struct place *place, double now);
void line_leave(struct place *place);

/* Its client has left, having `waited` before it was sent. `is_hasty` if it may only have changed
 * its mind. True if that has begun a trial. */
bool line_desert(struct place *place, bool is_hasty, double waited, double now);

/* After an answer that took `took`: a place that was overtaken so far that it can't be in the same
 * line, or NULL. */
struct place *line_straggler(const struct line *line, double took, double now);

/* `wall` is `now` by the wall clock. `patience` is the clients', or 0 if it is not shedding. */
void line_steer(struct line *line, double patience, double now, double wall);

/* Several times a second. `elapsed` and `age` are as for meter_update(). */
void line_review(struct line *line, double elapsed, double age, double now);

void line_open(struct line *line, double now);
