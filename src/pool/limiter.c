#include "limiter.h"

#include <math.h>

#define CLEARLY 1.25 /* a change by more than this factor is taken as real */
#define NUDGE 0.25   /* slots added each round, which evens out the shares of replicas */
#define SMALLEST_STEP 0.04
#define DEEPEST_FIRST_CUT (1.0 / 16)
#define DEEPEST_CUT (1.0 / 3)

#define SHORTEST_ROUND (20 * MILLISECOND)
#define FEWEST_SAMPLES 4
#define MOST_SAMPLES 150

#define DIP 0.65 /* of the number in flight that is believed to fill the upstream */
#define SHORTEST_DIP_PERIOD (2 * SECOND)
#define ROUNDS_PER_DIP 12

#define DRIFT_TIME (20.0 * SECOND) /* in which a lasting rise in latency comes to seem normal */

void limiter_init(struct limiter *limiter)
{
    *limiter = (struct limiter){.budget = NEVER, .reason = "configured", .spread = 1.5};
}

unsigned limiter_slots(const struct limiter *limiter)
{
    return limiter->is_engaged ? MIN((unsigned)(limiter->limit + 0.5), limiter->ceiling)
                               : limiter->ceiling;
}

/* A limit that is too low costs more than one too high. So the more that latency varies, the
 * further above the unloaded one it aims. */
static double target_latency(const struct limiter *limiter)
{
    const double headroom = 1.25 + 0.35 * MIN(limiter->spread, 2);
    return MIN(headroom * limiter->unloaded,
               MAX(CLEARLY * limiter->unloaded, (double)limiter->budget / 2));
}

/* The standard error that a round's mean latency may have, as a share of it. */
static double precision(const struct limiter *limiter)
{
    return 0.06 + 0.05 * MIN(limiter->spread, 2);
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

    const double after = limiter_slots(limiter);
    if (after != before)
        limiter->reason = reason;
    if (MAX(after / before, before / after) > CLEARLY) {
        limiter->round.counts_from = now;
        limiter->round.to_skip = (unsigned)after;
    }
}

static void next_round(struct limiter *limiter)
{
    const struct round *round = &limiter->round;
    limiter->round = (struct round){.counts_from = round->counts_from, .to_skip = round->to_skip};
}

static void end_experiments(struct limiter *limiter)
{
    limiter->before_cut = (struct point){0};
    limiter->throughput = limiter->most_in_flight = 0;
    limiter->is_dipping = false;
}

/* Dips: measuring the unloaded latency again */

/* They begin at round multiples of the wall clock, so that replicas dip together and each sees
 * the whole effect. */
static void plan_dip(struct limiter *limiter, nanos now)
{
    const double samples = MIN(pow(limiter->spread / precision(limiter), 2), MOST_SAMPLES);
    const double round = limiter->unloaded * (2 + samples / MAX(limiter->limit / 2, 3));
    nanos period = SHORTEST_DIP_PERIOD;
    while ((double)period < ROUNDS_PER_DIP * round)
        period *= 2;
    limiter->next_dip = now + period - (now + limiter->wall_offset) % period;
}

static void dip(struct limiter *limiter, struct point from, nanos now)
{
    limiter->is_dipping = true;
    limiter->most_in_flight = MAX(limiter->most_in_flight, 2 * from.in_flight);
    limiter->throughput = MAX(limiter->throughput, throughput_at(from));
    const double working = limiter->is_guessing ? 1 : MIN(limiter->unloaded / from.latency, 1);
    move(limiter, DIP * from.in_flight * working, "measuring the unloaded latency", now);
}

static void dip_if_due(struct limiter *limiter, nanos now)
{
    const bool is_due = now >= limiter->next_dip || limiter->is_guessing;
    if (!limiter->is_engaged || limiter->is_dipping || !is_due)
        return;
    plan_dip(limiter, now);
    const bool is_steady =
        !limiter->has_ghosts && limiter->last.latency < 2 * target_latency(limiter);
    const bool is_reached = limiter->last.in_flight * CLEARLY > limiter->limit;
    if (limiter->is_needed && is_steady && is_reached && !limiter->holds_until) {
        dip(limiter, limiter->last, now);
        next_round(limiter);
    }
}

/* Goes back to the throughput from before the limit went down. */
static void restore(struct limiter *limiter, const char *reason, nanos now)
{
    const double limit = limiter->throughput * target_latency(limiter);
    move(limiter, MIN(limit, MAX(limiter->most_in_flight, limiter->limit)), reason, now);
    end_experiments(limiter);
    plan_dip(limiter, now);
}

static void end_dip(struct limiter *limiter, struct point point, nanos now)
{
    if (point.latency > 2 * target_latency(limiter)) {
        limiter->is_dipping = false; /* something else has changed meanwhile */
        limiter->before_cut = point;
    } else if (point.latency * CLEARLY < limiter->unloaded) {
        limiter->unloaded = point.latency;
        dip(limiter, point, now);
    } else {
        const double before = limiter->is_guessing ? point.latency : limiter->unloaded;
        limiter->unloaded = MAX((before + point.latency) / 2, point.latency / CLEARLY);
        restore(limiter, "the unloaded latency is measured", now);
    }
    limiter->is_guessing = false;
}

/* Steering by latency */

static void cut(struct limiter *limiter, struct point point, double deepest, nanos now)
{
    const double share = target_latency(limiter) / point.latency;
    /* A small excess may be chance, and is corrected by half. */
    const double limit = share * CLEARLY * CLEARLY > 1
                             ? MIN(limiter->limit, point.in_flight + 0.5) * sqrt(share)
                             : point.in_flight * MAX(share, deepest);
    limiter->step = 0;
    if (share * CLEARLY < 1)
        limiter->holds_until = 0;
    limiter->most_in_flight = MAX(limiter->most_in_flight, point.in_flight);
    move(limiter, limit + NUDGE, "the upstream is full", now);
}

/* The upstream has become slower. Unless by much, another replica may be what holds the latency
 * up, and to aim far above it would start a race. */
static void accept_latency(struct limiter *limiter, double latency, nanos now)
{
    const double excess = latency / target_latency(limiter);
    limiter->unloaded = excess > 3 ? latency : limiter->unloaded * excess * 1.1;
    restore(limiter, "the upstream is slower, but no fuller", now);
}

/* Cuts the limit, unless cutting has proved not to bring the latency down. */
static void lower_limit(struct limiter *limiter, struct point point, double noise, nanos now)
{
    const struct point before = limiter->before_cut;
    const double cut_by = before.in_flight / point.in_flight;
    const bool was_cut = cut_by > CLEARLY * CLEARLY;
    const bool got_slower = point.latency > before.latency * (CLEARLY + 3 * noise);
    const bool it_helped = was_cut && point.latency * MIN(sqrt(cut_by), 1.4) < before.latency;

    /* A latency that leaves little time to spare is believed only when nothing else is left. */
    const bool is_bearable = point.latency < (double)limiter->budget / 2;
    const bool is_proven = limiter_slots(limiter) == 1 || (was_cut && is_bearable);
    limiter->throughput = MAX(limiter->throughput, throughput_at(point));
    if (got_slower || it_helped || limiter->has_ghosts) {
        limiter->before_cut = point;
    } else if (is_proven) {
        accept_latency(limiter, point.latency, now);
        return;
    }
    cut(limiter, point, DEEPEST_CUT, now);
}

static void raise_limit(struct limiter *limiter, struct point point, nanos now)
{
    end_experiments(limiter);
    if (now < limiter->holds_until || limiter->limit >= 2 * point.in_flight + 2)
        return;

    /* With no sign of a queue, there is no telling how much room there is. An upstream that
     * refuses gives no such sign, and so is approached in small steps. */
    const double room = point.latency < 1.1 * limiter->unloaded
                            ? 0.5
                            : sqrt(target_latency(limiter) / point.latency) - 1;
    const double step = MAX(limiter->step, limiter->holds_until ? SMALLEST_STEP : room);
    limiter->step = MIN(2 * step, 1);
    move(limiter, limiter->limit * (1 + step) + NUDGE, "the upstream has room", now);
}

static void steer(struct limiter *limiter, struct point point, double noise, nanos now)
{
    if (limiter->is_dipping)
        end_dip(limiter, point, now);
    else if (point.latency <= target_latency(limiter))
        raise_limit(limiter, point, now);
    else if (point.in_flight > limiter->limit / 2)
        lower_limit(limiter, point, noise, now);
    limiter->last = point;
    limiter->has_ghosts = limiter->round.timed_out > limiter->round.answered / 2;
}

/* Rounds */

/* The unloaded latency follows a clear fall at once. In calm it follows a rise, if that lasts. */
static void learn_unloaded(struct limiter *limiter, double latency, nanos now)
{
    const struct round *round = &limiter->round;
    if (limiter->unloaded == 0)
        limiter->unloaded = latency;
    if (!limiter->is_engaged) {
        limiter->is_guessing = limiter->samples == 0;
        const double weight = MIN((double)(now - round->began) / DRIFT_TIME, 0.25);
        limiter->samples += round->answered;
        const bool is_new = round->answered > weight * limiter->samples;
        if (is_new && latency < 4 * limiter->unloaded) /* the first readings count equally */
            limiter->unloaded += (latency - limiter->unloaded) * round->answered / limiter->samples;
        else
            limiter->unloaded *= pow(latency / limiter->unloaded, weight);
    }
    if (!limiter->is_dipping)
        limiter->unloaded =
            MIN(limiter->unloaded, latency * exp(4 * limiter->spread / sqrt(round->answered)));
}

/* Time in a queue is much the same for all, and so hides the spread. */
static double revised_spread(const struct limiter *limiter, double latency, double spread)
{
    if (spread < limiter->spread && limiter->unloaded > 0 && latency > CLEARLY * limiter->unloaded)
        return limiter->spread;
    const double count = limiter->round.answered;
    const double before = MIN(limiter->samples, MOST_SAMPLES) + FEWEST_SAMPLES;
    return (limiter->spread * before + spread * count) / (before + count);
}

/* A round goes on until its mean is precise, or plainly on one side of what is at issue. */
static bool is_conclusive(const struct limiter *limiter, struct point point, double spread)
{
    const struct round *round = &limiter->round;
    if (limiter->unloaded == 0)
        return true;

    /* A small sample of a heavy tail looks both faster and steadier than it is. */
    const double root = sqrt(round->answered);
    const double usual = revised_spread(limiter, point.latency, spread);
    const double error = MAX(spread * point.latency, usual * limiter->unloaded) / root;
    if (error <= precision(limiter) * point.latency || round->answered >= MOST_SAMPLES)
        return true;
    if (!limiter->is_engaged)
        return false;

    const double target = target_latency(limiter);
    const double at_issue = limiter->is_dipping ? limiter->unloaded / CLEARLY : target;
    const double doubt = (limiter->is_dipping ? 5 : 2) * usual / root;
    const double geometric_mean = exp(round->sum_of_logs / round->answered);
    return point.latency * exp(doubt) < at_issue || point.latency - 3 * error > at_issue ||
           geometric_mean > CLEARLY * target;
}

/* Each of these three returns true if the round is over. */
static bool judge_answer(struct limiter *limiter, double latency, size_t in_flight, nanos now)
{
    struct round *round = &limiter->round;
    if (round->to_skip > 0) {
        round->to_skip--;
        return false;
    }
    if (round->answered == 0)
        round->began = now;
    const double count = ++round->answered;
    round->sum += latency;
    round->sum_of_squares += latency * latency;
    round->sum_of_logs += limiter->is_engaged ? log(latency) : 0;
    round->in_flight += (double)in_flight;
    if (now - round->began < SHORTEST_ROUND || count < FEWEST_SAMPLES)
        return false;

    /* It lasts until every slot has turned over. */
    const struct point point = {round->in_flight / count, round->sum / count};
    if (count < point.in_flight && limiter->unloaded > 0)
        return false;
    const double variance = round->sum_of_squares / count - point.latency * point.latency;
    const double spread = sqrt(MAX(variance, 0)) / point.latency;
    if (!is_conclusive(limiter, point, spread))
        return false;

    limiter->spread = revised_spread(limiter, point.latency, spread);
    learn_unloaded(limiter, point.latency, now);
    if (limiter->is_engaged)
        steer(limiter, point, spread / sqrt(count), now);
    return true;
}

static bool judge_timeout(struct limiter *limiter, nanos now)
{
    struct round *round = &limiter->round;
    round->timed_out++;
    if (!limiter->is_engaged || round->timed_out < MIN(FEWEST_SAMPLES, limiter_slots(limiter)) ||
        round->timed_out < 3 * round->answered)
        return false;
    end_experiments(limiter);
    limiter->has_ghosts = true;
    move(limiter, limiter->limit / 2, "most requests time out", now);
    return true;
}

static bool judge_refusals(struct limiter *limiter, bool is_refused, size_t in_flight, nanos now)
{
    const enum refusal_verdict verdict =
        refusals_observe(&limiter->refusals, is_refused, in_flight);
    if (verdict == REFUSALS_HAVE_ENDED && limiter->is_engaged) {
        limiter->holds_until = 0;
        move(limiter, limiter->before_refusals, "the upstream answers again", now);
        return true;
    }
    if (verdict == REFUSALS_ARE_USUAL)
        limiter_release(limiter, "the upstream's 503s are not from load", now);
    if (verdict != REFUSALS_SHOW_CAPACITY)
        return false;

    if (!limiter->is_engaged)
        limiter_engage(limiter, now);
    if (limiter->refusals.cuts == 1)
        limiter->before_refusals = limiter->limit;
    end_experiments(limiter);
    move(limiter, MIN(limiter->refusals.capacity, limiter_slots(limiter) - 1),
         "the upstream answers 503", now);
    limiter->step = 0;
    limiter->holds_until = now + MAX(SECOND / 2, 16 * (nanos)limiter->unloaded);
    limiter->round.counts_from = now;
    return true;
}

void limiter_observe(struct limiter *limiter, enum job_result result, nanos started_at,
                     nanos latency, size_t in_flight, nanos now)
{
    dip_if_due(limiter, now);
    if (started_at <= limiter->round.counts_from)
        return;

    bool is_over = false;
    if (result == RESULT_TIMED_OUT)
        is_over = judge_timeout(limiter, now);
    else if (result == RESULT_OVERLOADED)
        is_over = judge_refusals(limiter, true, in_flight, now);
    else if (result == RESULT_SERVED)
        is_over = judge_refusals(limiter, false, in_flight, now) ||
                  judge_answer(limiter, (double)MAX(latency, 1), in_flight, now);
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
    limiter->round = (struct round){.counts_from = now};
    end_experiments(limiter);
}
