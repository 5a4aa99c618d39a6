/* When an open line is put on trial. There are two kinds of evidence:
 *
 *  - Growth. The line is watched in stages, each of which ends when its length has doubled. If
 *    answers come no faster in one stage than in the one before, they are only waiting longer.
 *  - Desertion. Clients keep leaving from the head of the line, and none waits longer. */
#include "line_inner.h"

/* The share of answers that a server with one queue gives in their turn. */
#define IN_TURN 0.8

/* A client that stays makes up for this many that leave, as its loss would be our doing. */
#define STAYER 8

/* A backlog of less than this harms nobody, so it is not worth an experiment. */
#define HARMLESS 0.25

void detector_begin_stage(struct line *line, double now)
{
    line->stage = (struct stage){.began = now, .foot = MAX(line->length, 1)};
}

/* It learns from requests that joined a line of the usual length, while it still has that. */
static void learn_baseline(struct line *line, unsigned beside, double took)
{
    const bool was_light = beside <= line->usual_length + sqrt(line->usual_length) + 2;
    if (line->known && !(was_light && (line->known < EVIDENCE || line_is_usual(line))))
        return;
    line->known = MIN(line->known + 1, USUAL);
    const double deviation = line->baseline ? took / line->baseline - 1 : 0;
    blend(&line->spread, MIN(deviation * deviation, RECENT * line->spread + PRECISION),
          line->known);
    blend(&line->baseline, took, line->known);
    if (line->known <= EVIDENCE || line->baseline < line->lowest)
        line->lowest = line->baseline;
}

/* The line has grown by half a doubling within one latency, and answers come as from one queue: in
 * their turn, and after as long as it takes to answer those before them. */
static bool is_surging(const struct line *line, double rate)
{
    const struct stage *stage = &line->stage;
    return line->length > HALF_DOUBLING * line->beside + EVIDENCE &&
           stage->out_of_turn <= (1 - IN_TURN) * stage->answers &&
           rate * stage->latencies < HALF_DOUBLING * stage->lengths;
}

/* Load that creeps up, or a server that answers in any order, takes a whole doubling and many
 * answers to show. */
static bool is_creeping(const struct line *line)
{
    const struct stage *stage = &line->stage;
    return line->length >= 2 * stage->foot && MIN(stage->answers, stage->answers_before) >= USUAL &&
           stage->latencies / stage->answers > HALF_DOUBLING * stage->latency_before &&
           line->latency > aim(line) + HARMLESS;
}

static void watch_growth(struct line *line, unsigned beside, double took, double silence,
                         double now)
{
    struct stage *stage = &line->stage;
    const double late = aim(line) + BRIEF / 2;
    if (2 * line->length < stage->foot || silence > MAX(late, took / 2)) {
        detector_begin_stage(line, now);
        return;
    }
    stage->latencies += took;
    stage->lengths += beside;

    /* In a flood, each answer that is waited for adds ten requests to the backlog. */
    const double explained =
        line->answers.usual * took; /* the length, if only the work is slower */
    const bool is_flood = line->length >= USUAL && !stage->out_of_turn &&
                          line->length > APART * MAX(line->beside, explained);
    if (++stage->answers < (is_flood ? EVIDENCE / 2 : EVIDENCE) || now <= stage->began)
        return;

    const double rate = stage->answers / (now - stage->began), before = stage->rate_before;
    const double mean = (rate + before) / 2;
    const bool is_flat = before / 2 < rate && rate < before * HALF_DOUBLING;
    const bool has_queued = beside > HALF_DOUBLING * line->baseline * mean &&
                            (is_flood ? took > aim(line) : line->latency > late);
    if (is_flat && has_queued && is_surging(line, rate))
        limit_begin_trial(
            line, mean, line->length > 2 * explained ? mean * aim(line) : line->length / 3.0, now);
    else if (is_flat && is_creeping(line))
        limit_begin_trial(line, rate, INFINITY, now);
    else if (line->length >= 2 * stage->foot)
        *stage = (struct stage){.began = now,
                                .foot = line->length,
                                .rate_before = rate,
                                .latency_before = stage->latencies / stage->answers,
                                .answers_before = stage->answers};
}

static bool is_demand_usual(const struct line *line)
{
    return line->demand < HALF_DOUBLING * line->usual_demand;
}

/* Takes `weight` from the evidence of desertion, down to `least`. */
static void vouch(struct line *line, double weight, double least)
{
    line->stranded = MAX(line->stranded - weight, MIN(line->stranded, least));
}

/* An answer that only just comes in time, and in its turn, is what a full queue gives. Out of turn,
 * and with no surge to explain it, it is work that takes about as long as clients wait. A limit
 * would only lose more of that. */
void detector_served(struct line *line, double took, bool is_in_turn)
{
    line->has_stayers |= line->stranded_for && took > line->stranded_for;
    if (line->stranded > 0 && took > LONGER * line->stranded_for) {
        vouch(line, STAYER, 0);
        line->stage.out_of_turn++; /* those who left make the line look longer than its answers */
    } else if (took * HALF_DOUBLING < line->stranded_for) {
        vouch(line, line->state == LINE_OPEN ? 0.5 : 0, 0);
    } else if (!is_in_turn && took > aim(line) && is_demand_usual(line) &&
               (line->state == LINE_OPEN || line->patience)) {
        vouch(line, STAYER, -2 * STAYER);
    }
}

void detector_answer(struct line *line, const struct place *place, double silence, double now)
{
    const double took = now - place->sent;
    if (!place->is_deserted)
        learn_baseline(line, place->beside, took);
    watch_growth(line, place->beside, took, silence, now);
}

/* Whether clients that wait longer make up for those that left. Work that is only slow loses its
 * hasty clients too, and a limit would then hold back the others for nothing. */
static bool weigh_stayers(struct line *line, double now)
{
    double stranded = line->stranded;
    LIST_FOR_EACH (link, &line->ahead) {
        const struct place *place = CONTAINER_OF(link, struct place, link);
        if (stranded <= 0 || now - place->sent < LONGER * line->stranded_for)
            break;
        stranded -= place->is_deserted || place->is_abandoned ? 0 : STAYER;
    }
    line->has_stayers |= stranded < line->stranded;
    return stranded <= 0;
}

/* An upstream that has collapsed gives no answers to go by, only clients that wait in vain. */
void detector_desertion(struct line *line, const struct place *place, bool is_hasty, double waited,
                        double now)
{
    if (place->sent < line->opened_at) /* it speaks of a time that has been judged */
        return;
    const double age = now - place->sent;
    const double late = line_aim(line->lowest);

    /* Being overtaken excuses it only while the others are prompt: some servers keep no order. */
    const bool is_excused = place->is_overtaken && line->latency < 2 * late;
    const bool is_at_head =
        !is_hasty && !is_excused && age > late && age > HALF_DOUBLING * mean_age(line, now);
    if (is_at_head)
        line->stranded++;
    else
        vouch(line, 0.5, 0);
    line->stranded_for = is_at_head ? waited + age : line->stranded_for;
    line->stage.out_of_turn += is_hasty;
    if (line->stranded < EVIDENCE)
        return;
    if (weigh_stayers(line, now)) {
        line->stranded = 0;
        return;
    }
    line->patience = line->stranded_for;
    line->was_deserted = true;
    line->baseline = line->lowest;
    limit_begin_trial(line, line->answers.recent,
                      AIM * MAX(line->answers.usual, line->answers.recent) * aim(line), now);
}

void line_review(struct line *line, double elapsed, double age, double now)
{
    meter_update(&line->answers, elapsed, age);
    if (line_is_usual(line)) {
        line->lowest = MIN(line->baseline, line->lowest * (1 + elapsed / (2 * HABIT)));
        blend(&line->usual_demand, line->demand, 1 + MIN(HABIT, age - elapsed) / elapsed);
        line->has_stayers &= line->latency > line->stranded_for / 2;
    }
    if (line->was_deserted && weigh_stayers(line, now))
        line_open(line, now);
}
