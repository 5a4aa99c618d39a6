#include "limiter.h"

#include <math.h>

#define FAR 2 /* times the target: more than steering ever overshoots */

#define NUDGE 0.25         /* slots added each round, which evens out the shares of replicas */
#define NO_QUEUE 1.1       /* times the unloaded latency, under which nothing seems to wait */
#define BOLD_STEP 0.5      /* then there is no telling how much room there is */
#define SMALLEST_STEP 0.04 /* towards an upstream that refuses, which gives no warning */

/* The first cut is from a backlog. A later one goes by a single round, which may mislead. */
#define DEEPEST_FIRST_CUT (1.0 / 16)
#define DEEPEST_CUT (1.0 / 3)
#define ENOUGH_RELIEF 1.4 /* a fall in latency that vindicates any cut */
#define ERRORS_SLOWER 3   /* standard errors by which latency must rise to have risen again */

#define QUEUED_SPREAD 0.6 /* of the usual spread: answers more alike than this have queued */
#define STEADY 0.05       /* the change between rounds of a latency that nobody is steering */
#define MUCH_SLOWER 3     /* times the target: beyond what replicas do to one another */
#define MOST_REGROWTH 4   /* of the limit from before the cuts, on so great a slowdown */

#define TIMEOUTS_PER_ANSWER 3 /* with fewer, the answers still say what the latency is */

/* After a 503, the limit stays for the longer of these. Each try at more costs some requests. */
#define SHORTEST_HOLD (SECOND / 2)
#define LATENCIES_HELD 16

/* A dip costs some throughput for about a round, so dips are many rounds apart. */
#define DIP 0.65 /* of the number in flight that is believed to fill the upstream */
#define SHORTEST_DIP_PERIOD (2 * SECOND)
#define ROUNDS_PER_DIP 12
#define FEWEST_PLANNED_FOR 3 /* in flight; else replicas with small limits would seldom dip */

static const char ONLY_SLOWER[] = "the upstream is slower, but no fuller";

void limiter_init(struct limiter *limiter)
{
    *limiter = (struct limiter){.reason = "configured"};
    gauge_init(&limiter->gauge);
}

unsigned limiter_slots(const struct limiter *limiter)
{
    return limiter->is_engaged ? MIN((unsigned)(limiter->limit + 0.5), limiter->ceiling)
                               : limiter->ceiling;
}

static double target(const struct limiter *limiter)
{
    return gauge_target(&limiter->gauge);
}

/* Little's law. */
static double throughput_at(struct point point)
{
    return point.in_flight / point.latency;
}

static void move(struct limiter *limiter, double limit, const char *reason, nanos now)
{
    const double before = limiter_slots(limiter);
    limiter->limit = MAX(MIN(limit, limiter->ceiling), 1);
    limiter->trial.cut_at = 0;

    const double after = limiter_slots(limiter);
    if (after != before)
        limiter->reason = reason;
    if (MAX(after / before, before / after) > CLEARLY) {
        limiter->counts_from = now;
        limiter->to_skip = (unsigned)after;
    }
}

static void next_round(struct limiter *limiter)
{
    limiter->gauge.round = (struct round){0};
    limiter->timed_out = 0;
}

static void end_experiments(struct limiter *limiter)
{
    limiter->before_cut = (struct point){0};
    limiter->throughput = limiter->most_in_flight = 0;
    limiter->is_dipping = false;
    limiter->trial.cut_at = 0;
}

/* Dips: measuring the unloaded latency again */

/* They begin at round multiples of the wall clock, so that replicas dip together and each sees
 * the whole effect. */
static void plan_dip(struct limiter *limiter, nanos now)
{
    const double in_flight = MAX(limiter->limit / 2, FEWEST_PLANNED_FOR);
    const double round = gauge_round_time(&limiter->gauge, in_flight);
    nanos period = SHORTEST_DIP_PERIOD;
    while ((double)period < ROUNDS_PER_DIP * round)
        period *= 2;
    limiter->next_dip = now + period - (now + limiter->wall_offset) % period;
}

static void dip(struct limiter *limiter, struct point from, nanos now)
{
    const struct gauge *gauge = &limiter->gauge;
    limiter->is_dipping = true;
    limiter->most_in_flight = MAX(limiter->most_in_flight, CLEARLY * from.in_flight);
    limiter->throughput = MAX(limiter->throughput, throughput_at(from));
    const double working = gauge->is_guessing ? 1 : MIN(gauge->unloaded / from.latency, 1);
    move(limiter, DIP * from.in_flight * working, "measuring the unloaded latency", now);
}

static void dip_if_due(struct limiter *limiter, nanos now)
{
    const bool is_due = now >= limiter->next_dip || limiter->gauge.is_guessing;
    if (!limiter->is_engaged || limiter->is_dipping || !is_due)
        return;
    plan_dip(limiter, now);
    const bool is_steady = !limiter->has_ghosts && limiter->last.latency < FAR * target(limiter);
    const bool is_reached = limiter->last.in_flight * CLEARLY > limiter->limit;
    if (limiter->is_needed && is_steady && is_reached && !limiter->holds_until) {
        dip(limiter, limiter->last, now);
        next_round(limiter);
    }
}

/* Goes back to the throughput from before the limit went down. */
static void restore(struct limiter *limiter, const char *reason, nanos now)
{
    const double limit = limiter->throughput * target(limiter);
    move(limiter, MIN(limit, MAX(limiter->most_in_flight, limiter->limit)), reason, now);
    end_experiments(limiter);
    plan_dip(limiter, now);
}

static void end_dip(struct limiter *limiter, struct point point, nanos now)
{
    struct gauge *gauge = &limiter->gauge;
    const double at_most = gauge_at_most(gauge, point.latency);
    if (point.latency > FAR * target(limiter)) {
        limiter->is_dipping = false; /* something else has changed meanwhile */
        limiter->before_cut = point;
    } else if (at_most * CLEARLY < gauge->unloaded) {
        gauge->unloaded = at_most;
        dip(limiter, point, now);
    } else {
        const double before = gauge->is_guessing ? point.latency : gauge->unloaded;
        gauge->unloaded = MAX((before + point.latency) / 2, point.latency / CLEARLY);
        restore(limiter, "the unloaded latency is measured", now);
    }
    gauge->is_guessing = false;
}

/* Steering by latency */

static void cut(struct limiter *limiter, struct point point, double deepest, nanos now)
{
    const double share = target(limiter) / point.latency;
    /* A small excess may be chance, and is corrected by half. */
    const double limit = share * DEEPLY > 1
                             ? MIN(limiter->limit, point.in_flight + 0.5) * sqrt(share)
                             : point.in_flight * MAX(share, deepest);
    limiter->step = 0;
    if (share * CLEARLY < 1)
        limiter->holds_until = 0;
    limiter->most_in_flight = MAX(limiter->most_in_flight, point.in_flight);
    move(limiter, limit + NUDGE, "the upstream is full", now);
    if (point.in_flight > DEEPLY * limiter_slots(limiter) && !limiter->has_ghosts)
        limiter->trial = (struct trial){.cut_at = now};
}

/* The upstream has become slower. Unless by much, another replica may be what holds the latency
 * up, and to aim any higher than it is would start a race. If by much, the same throughput needs
 * far more in flight: it allows as many as would be answered in time even if they had to queue. */
static void accept_latency(struct limiter *limiter, double latency, nanos now)
{
    struct gauge *gauge = &limiter->gauge;
    const double excess = latency / target(limiter);
    if (excess > MUCH_SLOWER) {
        gauge->unloaded = latency;
        limiter->most_in_flight *= MAX(MIN(gauge_bearable(gauge) / latency, MOST_REGROWTH), 1);
    } else {
        gauge->unloaded *= excess;
    }
    restore(limiter, ONLY_SLOWER, now);
}

/* Answers that have waited in one queue take much the same time, and a queue that other replicas
 * are cutting into does not keep its length. */
static bool others_may_be_queueing(const struct limiter *limiter, const struct reading *reading)
{
    const double latency = reading->point.latency;
    return reading->spread < QUEUED_SPREAD * limiter->gauge.spread &&
           fabs(latency - limiter->last.latency) > STEADY * latency;
}

/* Cuts the limit, unless cutting has proved not to bring the latency down. */
static void lower_limit(struct limiter *limiter, const struct reading *reading, nanos now)
{
    const struct point point = reading->point, before = limiter->before_cut;
    const double cut_by = before.in_flight / point.in_flight;
    const bool was_cut = cut_by > DEEPLY;
    const bool got_slower =
        point.latency > before.latency * (CLEARLY + ERRORS_SLOWER * reading->error);
    const bool it_helped =
        was_cut && point.latency * MIN(sqrt(cut_by), ENOUGH_RELIEF) < before.latency;

    /* A latency that leaves little time to spare is believed only when nothing else is left. */
    const bool is_bearable = point.latency < gauge_bearable(&limiter->gauge);
    const bool is_proven = limiter_slots(limiter) == 1 || (was_cut && is_bearable);
    limiter->throughput = MAX(limiter->throughput, throughput_at(point));
    if (got_slower || it_helped || limiter->has_ghosts) {
        limiter->before_cut = point;
    } else if (is_proven && !others_may_be_queueing(limiter, reading)) {
        accept_latency(limiter, point.latency, now);
        return;
    }
    cut(limiter, point, DEEPEST_CUT, now);
}

static void raise_limit(struct limiter *limiter, struct point point, nanos now)
{
    end_experiments(limiter);
    const bool is_used = limiter->limit < 2 * (point.in_flight + 1);
    const bool is_held =
        limiter->holds_until && (now < limiter->holds_until || !limiter->is_needed);
    if (!is_used || is_held)
        return;

    const double room = point.latency < NO_QUEUE * limiter->gauge.unloaded
                            ? BOLD_STEP
                            : sqrt(target(limiter) / point.latency) - 1;
    const double step = MAX(limiter->step, limiter->holds_until ? SMALLEST_STEP : room);
    limiter->step = MIN(2 * step, 1);
    move(limiter, limiter->limit * (1 + step) + NUDGE, "the upstream has room", now);
}

static void steer(struct limiter *limiter, const struct reading *reading, nanos now)
{
    const struct point point = reading->point;
    const bool is_testing_refusals = limiter->refusals.cuts > 0; /* one experiment at a time */
    if (limiter->is_dipping)
        end_dip(limiter, point, now);
    else if (point.latency <= target(limiter))
        raise_limit(limiter, point, now);
    else if (point.in_flight > limiter->limit / 2 && !is_testing_refusals)
        lower_limit(limiter, reading, now);
    limiter->last = point;
    limiter->has_ghosts = limiter->timed_out > limiter->gauge.round.answered / 2;
}

/* Judging how jobs end. Each of these returns true if the round is over. */

static bool judge_answer(struct limiter *limiter, struct point answer, nanos now)
{
    if (limiter->to_skip > 0) {
        limiter->to_skip--;
        return false;
    }
    const enum question engaged = limiter->is_dipping ? HAS_IT_FALLEN : IS_IT_OVER_TARGET;
    const enum question question = limiter->is_engaged ? engaged : WHAT_IS_USUAL;
    struct reading reading;
    if (!gauge_add(&limiter->gauge, answer, question, &reading, now))
        return false;
    if (limiter->is_engaged)
        steer(limiter, &reading, now);
    return true;
}

static bool judge_trial(struct limiter *limiter, const struct job *job, double latency, nanos now)
{
    if (job->is_given_up) /* a latency that loses clients is not one to accept in haste */
        limiter->trial.cut_at = 0;
    if (!limiter->trial.cut_at)
        return false;
    const double slower = trial_add(&limiter->trial, &limiter->gauge, job->started_at, latency);
    if (slower == 0)
        return false;

    if (limiter->last.latency > 0) {
        accept_latency(limiter, slower, now);
    } else { /* it was the first cut, so there never was any trouble */
        limiter->gauge.unloaded = slower;
        limiter_release(limiter, ONLY_SLOWER, now);
    }
    return true;
}

static bool judge_timeout(struct limiter *limiter, nanos now)
{
    limiter->timed_out++;
    if (!limiter->is_engaged || limiter->timed_out < MIN(FEWEST_SAMPLES, limiter_slots(limiter)) ||
        limiter->timed_out < TIMEOUTS_PER_ANSWER * limiter->gauge.round.answered)
        return false;
    end_experiments(limiter);
    limiter->has_ghosts = true;
    move(limiter, limiter->limit / 2, "most requests time out", now);
    return true;
}

static void hold_to_capacity(struct limiter *limiter, double capacity, nanos now)
{
    if (!limiter->is_engaged)
        limiter_engage(limiter, now);
    end_experiments(limiter);
    move(limiter, capacity, "the upstream answers 503", now);
    limiter->step = 0;
    limiter->counts_from = now;
    limiter->holds_until =
        now + MAX(SHORTEST_HOLD, LATENCIES_HELD * (nanos)limiter->gauge.unloaded);
}

static bool judge_refusals(struct limiter *limiter, const struct job *job, bool is_refused,
                           nanos now)
{
    double limit = limiter_slots(limiter);
    switch (refusals_observe(&limiter->refusals, job, is_refused, &limit, now)) {
    case REFUSALS_SAY_NOTHING:
        return false;
    case REFUSALS_SHOW_CAPACITY:
        hold_to_capacity(limiter, limit, now);
        break;
    case REFUSALS_SHOW_MORE:
        limiter->limit = limit;
        break;
    case REFUSALS_HAVE_ENDED:
        limiter->holds_until = 0;
        move(limiter, limit, "the upstream answers again", now);
        break;
    case REFUSALS_ARE_USUAL:
        limiter_release(limiter, "the upstream's 503s are not from load", now);
        break;
    }
    return true;
}

void limiter_observe(struct limiter *limiter, const struct job *job, enum job_result result,
                     nanos latency, size_t in_flight, nanos now)
{
    dip_if_due(limiter, now);
    const bool counts = job->started_at > limiter->counts_from;
    const struct point answer = {(double)in_flight, (double)MAX(latency, 1)};

    bool is_over = false;
    if (result == RESULT_TIMED_OUT)
        is_over = counts && judge_timeout(limiter, now);
    else if (result == RESULT_OVERLOADED)
        is_over = judge_refusals(limiter, job, true, now);
    else if (result == RESULT_SERVED)
        is_over = judge_refusals(limiter, job, false, now) ||
                  judge_trial(limiter, job, answer.latency, now) ||
                  (counts && judge_answer(limiter, answer, now));
    if (is_over)
        next_round(limiter);
}

void limiter_engage(struct limiter *limiter, nanos now)
{
    limiter->is_engaged = true;
    limiter->limit = limiter->ceiling;
    limiter->step = 0;
    limiter->holds_until = 0;
    limiter->has_ghosts = false;
    limiter->last = (struct point){0};
    plan_dip(limiter, now);
}

void limiter_cut(struct limiter *limiter, size_t in_flight, double rate, bool has_ghosts, nanos now)
{
    const double count = (double)MAX(in_flight, 1);
    const struct point point = {count, rate > 0 ? count * SECOND / rate : (double)NEVER};
    end_experiments(limiter);
    limiter->has_ghosts = has_ghosts;
    limiter->throughput = throughput_at(point);
    cut(limiter, point, DEEPEST_FIRST_CUT, now);
    next_round(limiter);
    plan_dip(limiter, now);
}

void limiter_release(struct limiter *limiter, const char *reason, nanos now)
{
    if (limiter_slots(limiter) < limiter->ceiling)
        limiter->reason = reason;
    limiter->is_engaged = false;
    limiter->counts_from = now;
    limiter->to_skip = 0;
    next_round(limiter);
    end_experiments(limiter);
}
