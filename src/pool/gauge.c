#include "gauge.h"

#include <math.h>

#define SHORTEST_ROUND (20 * MILLISECOND) /* outlasts a hiccup in scheduling */
#define MOST_SAMPLES 150                  /* however heavy the tail, a round must end */

#define FIRST_SPREAD 1.5 /* until it is known, a heavy tail is the safe guess */
#define WIDEST_SPREAD 2  /* a sample's spread beyond this is mostly one outlier */

/* A limit that is too low costs more than one too high. So the more that latency varies, the
 * further above the unloaded one it aims, and the less precisely it needs to know the mean. */
#define HEADROOM_PER_SPREAD 0.35
#define FINEST_PRECISION 0.06
#define PRECISION_PER_SPREAD 0.05

/* In calm, a lasting rise in latency comes to seem normal. It takes both time and many rounds,
 * since the rise may be a backlog that has yet to be seen as trouble. */
#define DRIFT_TIME (20.0 * SECOND)
#define DRIFT_ROUNDS 10
#define OUTLANDISH                                                                 \
    4 /* times the unloaded latency: even an early reading is then not averaged in \
       */

/* Standard errors by which a reading must be off to be believed. A low reading needs more where
 * the unloaded latency is at stake, as a small sample mostly misses the tail. */
#define ERRORS_UNDER 2
#define ERRORS_OVER 3
#define ERRORS_UNDER_UNLOADED 6

void gauge_init(struct gauge *gauge)
{
    *gauge = (struct gauge){.budget = NEVER, .spread = FIRST_SPREAD};
}

double gauge_bearable(const struct gauge *gauge)
{
    return (double)gauge->budget / 2;
}

double gauge_target(const struct gauge *gauge)
{
    const double headroom = CLEARLY + HEADROOM_PER_SPREAD * MIN(gauge->spread, WIDEST_SPREAD);
    return MIN(headroom * gauge->unloaded, MAX(CLEARLY * gauge->unloaded, gauge_bearable(gauge)));
}

/* The standard error that a round's mean latency may have, as a share of it. */
static double precision(const struct gauge *gauge)
{
    return FINEST_PRECISION + PRECISION_PER_SPREAD * MIN(gauge->spread, WIDEST_SPREAD);
}

/* One latency goes by before the first answer, and another in skipping the fast ones. */
double gauge_round_time(const struct gauge *gauge, double in_flight)
{
    const double samples = MIN(pow(gauge->spread / precision(gauge), 2), MOST_SAMPLES);
    return gauge->unloaded * (2 + samples / in_flight);
}

double gauge_at_most(const struct gauge *gauge, double latency)
{
    return latency * exp(ERRORS_UNDER * gauge->spread / sqrt(gauge->round.answered));
}

static void drift(struct gauge *gauge, double latency, nanos now)
{
    const struct round *round = &gauge->round;
    const double weight = MIN((double)(now - round->began) / DRIFT_TIME, 1.0 / DRIFT_ROUNDS);
    gauge->is_guessing = gauge->samples == 0;
    gauge->samples += round->answered;
    const bool is_early = round->answered > weight * gauge->samples;
    if (is_early && latency < OUTLANDISH * gauge->unloaded) /* the first readings count equally */
        gauge->unloaded += (latency - gauge->unloaded) * round->answered / gauge->samples;
    else
        gauge->unloaded *= pow(latency / gauge->unloaded, weight);
}

/* The unloaded latency follows a clear fall at once. What a dip finds is for its maker to judge. */
static void learn_unloaded(struct gauge *gauge, double latency, enum question question, nanos now)
{
    if (gauge->unloaded == 0)
        gauge->unloaded = latency;
    if (question == WHAT_IS_USUAL)
        drift(gauge, latency, now);
    if (question != HAS_IT_FALLEN) {
        const double error = gauge->spread / sqrt(gauge->round.answered);
        gauge->unloaded = MIN(gauge->unloaded, latency * exp(ERRORS_UNDER_UNLOADED * error));
    }
}

/* Time in a queue is much the same for all, and so hides the spread. */
static double revised_spread(const struct gauge *gauge, const struct reading *reading)
{
    if (reading->spread < gauge->spread && gauge->unloaded > 0 &&
        reading->point.latency > CLEARLY * gauge->unloaded)
        return gauge->spread;
    const double count = gauge->round.answered;
    const double before = MIN(gauge->samples, MOST_SAMPLES) + FEWEST_SAMPLES;
    return (gauge->spread * before + reading->spread * count) / (before + count);
}

/* A round goes on until its mean is precise, or plainly on one side of what is at issue. */
static bool is_conclusive(const struct gauge *gauge, const struct reading *reading,
                          enum question question)
{
    const struct round *round = &gauge->round;
    const double latency = reading->point.latency;
    if (gauge->unloaded == 0)
        return true;

    /* A small sample of a heavy tail looks both faster and steadier than it is. */
    const double usual_error = revised_spread(gauge, reading) / sqrt(round->answered);
    const double error = MAX(reading->error * latency, usual_error * gauge->unloaded);
    if (error <= precision(gauge) * latency || round->answered >= MOST_SAMPLES)
        return true;
    if (question == WHAT_IS_USUAL)
        return false;

    const bool is_dip = question == HAS_IT_FALLEN;
    const double target = gauge_target(gauge);
    const double at_issue = is_dip ? gauge->unloaded / CLEARLY : target;
    const double doubt = (is_dip ? ERRORS_UNDER_UNLOADED : ERRORS_UNDER) * usual_error;
    const double geometric_mean = exp(round->sum_of_logs / round->answered);
    return latency * exp(doubt) < at_issue || latency - ERRORS_OVER * error > at_issue ||
           geometric_mean > CLEARLY * target;
}

bool gauge_add(struct gauge *gauge, struct point answer, enum question question,
               struct reading *reading, nanos now)
{
    struct round *round = &gauge->round;
    if (round->answered == 0)
        round->began = now;
    const double count = ++round->answered;
    round->sum += answer.latency;
    round->sum_of_squares += answer.latency * answer.latency;
    round->sum_of_logs += question == WHAT_IS_USUAL ? 0 : log(answer.latency);
    round->in_flight += answer.in_flight;
    if (now - round->began < SHORTEST_ROUND || count < FEWEST_SAMPLES)
        return false;

    /* It lasts until every slot has turned over. */
    const struct point point = {round->in_flight / count, round->sum / count};
    if (count < point.in_flight && gauge->unloaded > 0)
        return false;
    const double variance = round->sum_of_squares / count - point.latency * point.latency;
    const double spread = sqrt(MAX(variance, 0)) / point.latency;
    *reading = (struct reading){.point = point, .spread = spread, .error = spread / sqrt(count)};
    if (!is_conclusive(gauge, reading, question))
        return false;

    gauge->spread = revised_spread(gauge, reading);
    learn_unloaded(gauge, point.latency, question, now);
    return true;
}
