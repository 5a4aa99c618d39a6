/* The limit of a line that is not open. Each limit is judged by a round: the requests that were
 * sent under it, the slow ones included. Their mean length and latency make a point, and by
 * Little's law a rate of answers, which is compared with the mark from before the cut. */
#include "line_inner.h"

/* A cut that keeps less than this share of the answers has gone below what the upstream can do. */
#define KEPT 0.75

static double rate_at(struct point point)
{
    return point.length / point.latency;
}

void limit_set(struct line *line, enum line_state state, double limit, double now)
{
    line->state = state;
    line->limit = MAX(limit, 1);
    line->round = (struct round){.number = line->round.number % UINT32_MAX + 1, .began = now};
}

void limit_begin_trial(struct line *line, double rate, double limit, double now)
{
    line->mark = rate > 0 ? (struct point){line->length, line->length / rate} : (struct point){0};
    line->was_prompt = false;
    line->doubts = 0;
    line->last_latency = line->mark.latency;
    limit_set(line, LINE_TRIAL, MAX(MIN(limit, line->length / 2.0), 2), now);
    line->stage = (struct stage){.began = now, .rate_before = rate};
}

/* Rounds */

void limit_enrol(struct line *line, struct place *place, double now)
{
    struct round *round = &line->round;
    if (round->is_closed || place->beside >= line->limit + 1)
        return;
    place->round = round->number;
    round->size++;
    round->outstanding++;
    round->lengths += place->beside;
    round->sents += place->sent;

    const double wanted = clamp(line->spread / (PRECISION * PRECISION), line->limit / 2, 2 * USUAL);
    round->is_closed = round->size >= EVIDENCE &&
                       (round->size >= wanted || now - round->began > RECENT * aim(line));
}

void limit_measure(struct line *line, struct place *place, double took)
{
    struct round *round = &line->round;
    if (place->round != round->number)
        return;
    place->round = 0;
    round->outstanding--;
    round->sents -= place->sent;
    if (took < 0) {
        round->size--;
        round->lengths -= place->beside;
        round->is_closed &= round->size >= EVIDENCE;
        return;
    }
    round->deserted += place->is_deserted;
    round->latencies += took;
    round->squares += took * took;
}

/* Those that are outstanding count with their age, so this is the least that it can turn out. */
static struct point round_so_far(const struct round *round, double now)
{
    const double total = round->latencies + round->outstanding * now - round->sents;
    return (struct point){(double)round->lengths / round->size, MAX(total / round->size, 1e-6)};
}

/* Judging a round */

static bool cut_cost_answers(const struct line *line, struct point seen)
{
    return seen.length < line->mark.length / HALF_DOUBLING && seen.latency > aim(line) &&
           rate_at(seen) < KEPT * rate_at(line->mark);
}

/* While the work goes on slowing, a trial can keep its rate of answers and still be wrong. */
static bool is_still_slowing(const struct line *line, struct point seen)
{
    return line->state == LINE_TRIAL && !line->bearable && !line->patience && line->mark.length &&
           seen.latency > MAX(aim(line), line->mark.latency);
}

/* Before the cut, answers came about as fast as requests do, so no backlog needs it. */
static bool was_keeping_up(const struct line *line)
{
    return !line->bearable && !line->is_crowded &&
           line->demand < HALF_DOUBLING * rate_at(line->mark);
}

/* Whether a cut may have failed only because the queue is another line's, or another replica's.
 * Slower work spreads its answers as widely as ever. A wait in a queue adds the same to each. */
static bool is_in_others_queue(const struct line *line, struct point seen, double spread)
{
    const bool is_falling = seen.latency * (1 + 2 * PRECISION) < line->last_latency;
    if (line->has_company && line->doubts < APART)
        return true;
    return !was_keeping_up(line) && spread * APART < line->spread &&
           (line->bearable ? is_falling || line->doubts < APART : is_falling && line->doubts == 0);
}

/* A cut that fails is lifted altogether, unless answers come in their turn, as they do from a queue
 * that other replicas are keeping full. */
static bool may_reopen(const struct line *line, struct point seen)
{
    const bool was_useless =
        line->state == LINE_TRIAL && seen.latency > line->mark.latency / HALF_DOUBLING;
    return !line->bearable &&
           (was_keeping_up(line) || line->stage.out_of_turn >= (was_useless ? 1 : EVIDENCE));
}

/* The cut cost answers, so nothing of ours was waiting at the upstream: the work itself takes this
 * long. While clients are being lost, a latency that is only a little late is put up with, but not
 * taken as licence for more, or replicas would bid each other up. */
static void undo_cut(struct line *line, struct point seen, double now)
{
    const struct point mark = line->mark;
    const bool had_queue = APART * seen.latency <= mark.latency; /* the cut only went too far */
    if (!had_queue && may_reopen(line, seen)) {
        line->baseline = seen.latency;
        line->lowest = line->patience ? seen.latency : line->lowest;
        line->usual_length = mark.length;
        line_open(line, now);
        return;
    }
    line->was_prompt = !line->bearable || seen.latency > 2 * aim(line);
    line->baseline = line->was_prompt ? seen.latency : seen.latency / sqrt(AIM);
    line->mark = (struct point){0};
    limit_set(line, LINE_FULL,
              line->bearable ? MIN(rate_at(mark) * aim(line), APART * seen.length)
                             : MAX(rate_at(mark) * aim(line), had_queue ? 0 : mark.length),
              now);
}

/* It goes down to half, or to what the lowest baseline would need. */
static void begin_probe(struct line *line, double now)
{
    line->was_prompt = false;
    line->mark = (struct point){line->limit, MAX(line->latency, aim(line) / AIM)};
    line->last_latency = line->latency;
    const double share = line->lowest ? clamp(line->lowest / line->baseline, 1.0 / APART, 1) : 1;
    limit_set(line, LINE_PROBE, line->limit / 2 * share, now);
}

static void judge_probe(struct line *line, struct point seen, double error, double now)
{
    const bool is_lower = seen.latency * (1 + error) < line->baseline * (1 - PRECISION);
    const bool is_falling = seen.latency * (1 + error) < line->last_latency * (1 - 2 * PRECISION);
    if (is_lower)
        line->baseline = seen.latency * (1 + error);
    else if (!is_falling && seen.latency * (1 - error) > aim(line))
        line->baseline = seen.latency;
    else
        blend(&line->baseline, MIN(seen.latency, line->baseline * (1 + 2 * PRECISION)), 2);
    line->lowest =
        line->lowest ? MIN(line->baseline, line->lowest * HALF_DOUBLING) : line->baseline;
    limit_set(line, LINE_FULL, MAX(rate_at(line->mark), rate_at(seen)) * aim(line), now);
}

/* By Little's law, this length would give the latency that is aimed at. While no client
 * is being lost, a limit that is too high costs nothing, so it aims higher. */
static void follow_aim(struct line *line, struct point seen, double now)
{
    const double factor =
        clamp(aim(line) * (line->bearable ? 1 : HALF_DOUBLING) / seen.latency, 0.5, 2);
    const double length = seen.length * factor;
    line->was_prompt = seen.latency < sqrt(AIM) * line->baseline + JITTER;
    line->mark = seen;
    limit_set(line, LINE_FULL, factor >= 1 ? MAX(length, line->limit) : MIN(length, line->limit),
              now);
}

static void judge(struct line *line, struct point seen, double now)
{
    const struct round *round = &line->round;
    const double squares = round->squares / (round->size - round->outstanding);
    const double spread = MAX(squares / (seen.latency * seen.latency) - 1, 0);
    const double error = sqrt(MAX(spread, line->spread) / round->size);
    const bool is_late = seen.latency > aim(line);
    pushback_relax(&line->pushback, round->size);

    if (2 * round->deserted > round->size) { /* a latency that nobody waits for is no baseline */
        const bool is_answering = line->heard_at > round->began;
        limit_set(line, LINE_FULL, is_answering ? line->limit / 2 : line->limit, now);
    } else if (is_late && is_in_others_queue(line, seen, spread) &&
               (line->state == LINE_PROBE || cut_cost_answers(line, seen))) {
        line->doubts++;
        limit_set(line, line->state == LINE_PROBE ? LINE_PROBE : LINE_FULL,
                  MIN(line->limit, seen.length), now);
    } else if (line->state == LINE_PROBE) {
        judge_probe(line, seen, error, now);
    } else if (!line->known) {
        line->baseline = seen.latency;
        line->known = USUAL;
        limit_set(line, LINE_FULL, 2 * line->limit, now);
    } else if (cut_cost_answers(line, seen) || is_still_slowing(line, seen)) {
        undo_cut(line, seen, now);
    } else if (seen.latency * (1 + 2 * error) * HALF_DOUBLING < line->baseline) {
        line->baseline = seen.latency * (1 + error);
        if (line->bearable)
            begin_probe(line, now);
        else
            limit_set(line, LINE_FULL, line->limit, now);
    } else {
        follow_aim(line, seen, now);
    }
    line->last_latency = seen.latency;
    line->doubts *= is_late;
}

/* Probes begin at round times of the wall clock. Replicas therefore cut together without talking to
 * each other, and each sees the whole effect. The period is a power of two, so longer
 * ones keep in step with shorter, and is at least eight rounds. */
static bool is_time_to_probe(struct line *line, double wall)
{
    const double round = MAX(line->baseline, EVIDENCE * line->latency / line->limit);
    const double period =
        exp2(ceil(log2(MAX(MAX(USUAL * line->lowest, RECENT * round), 2 * REST))));
    const double due = floor(wall / period) * period;
    line->probed_at = MIN(line->probed_at, wall); /* the clock may have been set back */
    if (due <= line->probed_at || wall - due > period / RECENT)
        return false;
    line->probed_at = due;
    return true;
}

/* A trial that was wrong is holding back requests that would be served, so its limit grows with the
 * age of its round. Far more demand than answers is a surge, which must be left to drain. */
static void hasten_trial(struct line *line, double now)
{
    const double rate = rate_at(line->mark);
    if (line->round.size == 0 || line->demand >= 2 * rate)
        return;
    const struct point seen = round_so_far(&line->round, now);
    line->limit = MAX(line->limit, MIN(rate * seen.latency, line->mark.length));
}

void line_steer(struct line *line, double patience, double now, double wall)
{
    const struct round *round = &line->round;
    line->bearable = patience / 2;
    if (line->state == LINE_TRIAL && line->mark.length && !patience && !line->has_company)
        hasten_trial(line, now);
    else if (line->state == LINE_FULL && patience && !line->was_prompt &&
             line->length >= line->limit && is_time_to_probe(line, wall))
        begin_probe(line, now);
    if (round->is_closed && round->outstanding <= round->size / USUAL)
        judge(line, round_so_far(round, now), now);
}

/* What one answer can show */

/* While the line drains to its new limit, the answers show best what the old one was getting. */
static void watch_drain(struct line *line, double now)
{
    struct stage *stage = &line->stage;
    if (line->round.size > 0 || !line->mark.length || line->length * APART < line->mark.length)
        return;
    const double time = now - stage->began + EVIDENCE / stage->rate_before;
    line->mark.latency = line->mark.length * time / (++stage->answers + EVIDENCE);
}

/* A probe of a silent line has gone straight past it, so that is no queue. It may be long polls. */
static bool was_passed(const struct line *line, double took, double silence)
{
    return line->state == LINE_TRIAL && !line->patience && took < aim(line) &&
           silence > 2 * aim(line) + BRIEF && line->length - line->abandoned > APART * line->limit;
}

/* Even under the limit, the work takes longer than those who left would wait, and others stay. */
static bool is_slow_in_itself(const struct line *line, const struct place *place, double took)
{
    const double patience = 2 * line->bearable;
    return patience && !place->is_deserted && place->beside <= line->limit + 1 &&
           took > LONGER * patience && line->latency > patience / 2;
}

void limit_answer(struct line *line, const struct place *place, double silence, double now)
{
    const double took = now - place->sent;
    if (!place->is_deserted && LONGER * MAX(took, line->latency) < line->patience &&
        place->beside <= line->limit + 1)
        line->patience = 0;
    if (line->state == LINE_TRIAL)
        watch_drain(line, now);
    if (is_slow_in_itself(line, place, took)) {
        line->baseline = line->lowest = line->latency;
        line_open(line, now);
    } else if (was_passed(line, took, silence)) {
        line_open(line, now);
    }
}
