/* The limit on one line.
 *
 * The line is the requests that are sent and not yet answered. While an upstream has room, a longer
 * line gets more answers in the same latency. Once it is full, a longer line gets the same answers,
 * later. So nothing but a change of length can tell a full upstream from a slow one. The line is
 * watched as it grows by itself, and every cut is an experiment:
 *
 *               the line doubles and answers come no faster,
 *               or clients keep leaving from its head
 *     OPEN ---------------------------------------------------> TRIAL
 *     no limit <----------------------------------------------- half the line, or less
 *      ^         the cut cost answers and saved no time           |
 *      |                                                          | it saved time
 *      |  nobody has waited for a second                          v
 *      +-------------------------------------------------------- FULL <-------> PROBE
 *                          after each round, length * aim / latency      half of that, to
 *                                                                        measure the baseline
 *
 * A limit is judged by a round: the requests that were sent under it, the slow ones included. */
#include "line.h"

#include <stdlib.h>

/* The aim, in baselines. A short queue at the upstream keeps all of its workers busy. */
#define AIM 1.6

/* Added to the aim, for the scheduling delays of a busy machine. */
#define JITTER 0.005

/* Latencies this far apart don't come from one queue. */
#define APART 4

/* A round takes enough requests to know their mean latency to this share. */
#define PRECISION 0.1

/* A cut that keeps less than this share of the answers has gone below what the upstream can do. */
#define KEPT 0.75

/* The share of answers that a server with one queue gives in their turn. */
#define IN_TURN 0.8

/* A backlog of less than this harms nobody, so it is not worth an experiment. */
#define HARMLESS 0.25

/* Bounds the memory for requests that an upstream has dropped, or may have. */
#define MOST_ABANDONED 4096

static struct place *first(const struct list *list)
{
    return list_is_empty(list) ? NULL : CONTAINER_OF(list_first(list), struct place, link);
}

static double mean_age(const struct line *line, double now)
{
    return now - line->sents / (line->length - line->abandoned);
}

static double rate_at(struct point point)
{
    return point.length / point.latency;
}

double line_aim(double baseline)
{
    return AIM * baseline + JITTER;
}

static double aim(const struct line *line)
{
    return line_aim(line->baseline);
}

static void set_limit(struct line *line, enum line_state state, double limit, double now)
{
    line->state = state;
    line->limit = MAX(limit, 1);
    line->round = (struct round){.number = line->round.number % UINT32_MAX + 1, .began = now};
}

/* OPEN */

static void begin_stage(struct line *line, double now)
{
    line->stage = (struct stage){.began = now, .foot = MAX(line->length, 1)};
}

void line_open(struct line *line, double now)
{
    set_limit(line, LINE_OPEN, INFINITY, now);
    line->stranded = line->patience = 0;
    line->pushback = (struct pushback){0};
    begin_stage(line, now);
}

static void begin_trial(struct line *line, double rate, double limit, double now)
{
    line->mark = rate > 0 ? (struct point){line->length, line->length / rate} : (struct point){0};
    line->was_prompt = false;
    line->spread = 0;
    set_limit(line, LINE_TRIAL, MAX(MIN(limit, line->length / 2.0), 2), now);
}

bool line_is_usual(const struct line *line)
{
    return line->state == LINE_OPEN &&
           line->length <= HALF_DOUBLING * line->usual_length + EVIDENCE;
}

/* A surge shows within one stage, if answers come in their turn. Load that creeps up, or a server
 * that shares its time among all, takes a whole doubling and many answers to show. */
static void watch_growth(struct line *line, double took, double silence, double now)
{
    struct stage *stage = &line->stage;
    const double late = aim(line) + BRIEF / 2;
    if (2 * line->length < stage->foot || silence > MAX(late, took / 2)) {
        begin_stage(line, now);
        return;
    }
    stage->latencies += took;
    if (++stage->answers < EVIDENCE || now <= stage->began)
        return;

    const double rate = stage->answers / (now - stage->began), before = stage->rate_before;
    const double latency = stage->latencies / stage->answers;
    const bool has_doubled = line->length >= 2 * stage->foot;
    const bool is_flat = before / 2 < rate && rate < before * HALF_DOUBLING;
    const bool is_surging = line->length > HALF_DOUBLING * line->beside + EVIDENCE &&
                            line->latency > late && line->ordered > IN_TURN;
    const bool is_creeping = has_doubled && MIN(stage->answers, stage->answers_before) >= USUAL &&
                             latency > HALF_DOUBLING * stage->latency_before &&
                             line->latency > aim(line) + HARMLESS;
    if (is_flat && is_surging)
        begin_trial(line, (rate + before) / 2, (rate + before) / 2 * aim(line), now);
    else if (is_flat && is_creeping)
        begin_trial(line, rate, INFINITY, now);
    else if (has_doubled)
        *stage = (struct stage){.began = now,
                                .foot = line->length,
                                .rate_before = rate,
                                .latency_before = latency,
                                .answers_before = stage->answers};
}

/* An upstream that has collapsed gives no answers to go by, only clients that wait in vain. */
static void watch_desertion(struct line *line, const struct place *place, bool is_hasty, double now)
{
    const double age = now - place->sent;
    const bool is_at_head = !is_hasty && !place->is_overtaken && age > aim(line) &&
                            age > HALF_DOUBLING * mean_age(line, now);
    line->stranded = MAX(line->stranded + (is_at_head ? 1 : -0.5), 0);
    if (line->stranded < EVIDENCE)
        return;
    line->patience = age;
    begin_trial(line, 0, AIM * MAX(line->answers.usual, line->answers.recent) * aim(line), now);
}

/* TRIAL, FULL and PROBE */

static void enrol(struct line *line, struct place *place, double now)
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

/* Takes the place out of the round. It counts as having taken `took`, unless that is negative. */
static void measure(struct line *line, struct place *place, double took)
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

/* The cut cost answers, so nothing was waiting at the upstream: the work itself takes this long. */
static void undo_cut(struct line *line, struct point seen, double now)
{
    const struct point mark = line->mark;
    line->baseline = seen.latency;
    line->mark = (struct point){0};
    if (line->state == LINE_TRIAL && seen.latency > mark.latency / HALF_DOUBLING) {
        line->usual_length = mark.length;
        line_open(line, now);
    } else {
        set_limit(line, LINE_FULL, rate_at(mark) * aim(line), now);
    }
}

static void begin_probe(struct line *line, double length, double now)
{
    line->was_prompt = false;
    set_limit(line, LINE_PROBE, length / 2, now);
}

/* By Little's law, this length would give the latency that is aimed at. */
static void follow_aim(struct line *line, struct point seen, double now)
{
    const bool is_prompt = seen.latency < sqrt(AIM) * line->baseline + JITTER;
    const double factor =
        is_prompt && line->was_prompt ? 2 : clamp(aim(line) / seen.latency, 0.5, 2);
    const double length = seen.length * factor;
    line->was_prompt = is_prompt;
    if (factor >= 1)
        line->mark = (struct point){0};
    else if (!line->mark.length || seen.latency > line->mark.latency * (1 + 2 * PRECISION) ||
             seen.length < line->mark.length / HALF_DOUBLING)
        line->mark = seen;
    set_limit(line, LINE_FULL, factor >= 1 ? MAX(length, line->limit) : MIN(length, line->limit),
              now);
}

static void judge(struct line *line, struct point seen, double now)
{
    const struct round *round = &line->round;
    const double squares = round->squares / (round->size - round->outstanding);
    line->spread = MAX(squares / (seen.latency * seen.latency) - 1, 0);
    const double error = sqrt(line->spread / round->size);
    const bool is_late = seen.latency > aim(line);
    const bool cost_answers = seen.length < line->mark.length / HALF_DOUBLING &&
                              rate_at(seen) < KEPT * rate_at(line->mark);
    pushback_relax(&line->pushback, round->size);

    if (2 * round->deserted > round->size) { /* a latency that nobody waits for is no baseline */
        const bool is_answering = line->heard_at > round->began;
        set_limit(line, LINE_FULL, is_answering ? line->limit / 2 : line->limit, now);
    } else if (is_late && cost_answers) {
        undo_cut(line, seen, now);
    } else if (!line->known || seen.latency * (1 + error) < line->baseline * (1 - PRECISION)) {
        line->baseline = seen.latency;
        line->known = USUAL;
        line->mark = seen;
        begin_probe(line, seen.length, now);
    } else if (line->state == LINE_PROBE) {
        blend(&line->baseline, MIN(seen.latency, line->baseline * (1 + 2 * PRECISION)), 2);
        set_limit(line, LINE_FULL, 2 * line->limit, now);
    } else {
        if (is_late && line->limit <= 1)
            line->baseline = seen.latency;
        follow_aim(line, seen, now);
    }
}

/* Probes begin at round times of the wall clock. Replicas therefore cut together without talking to
 * each other, and each sees the whole effect. They take a sixteenth of the time at most. */
static bool is_time_to_probe(struct line *line, double wall)
{
    const double period = exp2(ceil(log2(MAX(USUAL * line->baseline, 2 * REST))));
    const double due = floor(wall / period) * period;
    if (due <= line->probed_at || wall - due > period / RECENT)
        return false;
    line->probed_at = due;
    return true;
}

void line_steer(struct line *line, bool is_shedding, double now, double wall)
{
    const struct round *round = &line->round;
    if (line->state == LINE_FULL && is_shedding && !line->was_prompt &&
        line->length >= line->limit && is_time_to_probe(line, wall))
        begin_probe(line, line->limit, now);
    if (line->state == LINE_OPEN || round->size == 0)
        return;

    /* Until the verdict, a trial sends at the rate that the upstream had kept up. */
    const struct point seen = round_so_far(round, now);
    if (line->state == LINE_TRIAL && line->mark.length)
        line->limit = MAX(line->limit, rate_at(line->mark) * seen.latency);
    if (round->is_closed && round->outstanding <= round->size / USUAL)
        judge(line, seen, now);
}

/* Places */

bool line_has_room(const struct line *line, double now)
{
    if (line->length < MIN(line->limit, pushback_limit(&line->pushback)))
        return true;

    /* Something is always admitted, so that any limit can be disproved. */
    const double silence = now - line->heard_at;
    return line->length == line->abandoned ||
           now - MAX(line->heard_at, line->joined_at) >
               MAX(2 * line->latency + BRIEF, MIN(silence / 2, REST));
}

bool line_is_overdue(const struct line *line, double now)
{
    const struct place *head = first(&line->ahead);
    return head && line->known && now - head->sent > 2 * aim(line) + BRIEF;
}

void line_join(struct line *line, struct place *place, double now)
{
    *place = (struct place){.line = line, .sent = now, .beside = ++line->length};
    list_append(&line->ahead, &place->link);
    line->sents += now;
    line->joined_at = now;
    if (line->state != LINE_OPEN)
        enrol(line, place, now);
}

void line_leave(struct place *place)
{
    struct line *line = place->line;
    measure(line, place, -1);
    link_remove(&place->link);
    place->line = NULL;
    line->length--;
    line->sents = line->length > line->abandoned ? line->sents - place->sent : 0;
}

/* A server may drop the connection and still do the work. So the request keeps its place until a
 * later one is answered. */
void line_abandon(struct place *place, double now)
{
    struct line *line = place->line;
    if (!place->is_overtaken && line->abandoned < MOST_ABANDONED) {
        struct place *stand_in = xmalloc(sizeof *stand_in);
        *stand_in = (struct place){.sent = place->sent, .is_abandoned = true};
        link_insert_after(&place->link, &stand_in->link);
        line->length++;
        line->abandoned++;
    }
    measure(line, place, place->is_deserted ? now - place->sent : -1);
    line_leave(place);
}

static void overtake(struct line *line, double sent)
{
    for (struct place *place; (place = first(&line->ahead)) && place->sent < sent;) {
        link_remove(&place->link);
        if (place->is_abandoned) {
            free(place);
            line->length--;
            line->abandoned--;
        } else {
            place->is_overtaken = true;
            list_append(&line->overtaken, &place->link);
        }
    }
}

void line_answer(struct place *place, double now)
{
    struct line *line = place->line;
    const double took = now - place->sent, silence = now - line->heard_at;
    const double span = line->heard_at > LONG_AGO ? RECENT : 1;
    blend(&line->latency, took, span);
    blend(&line->beside, place->beside, span);
    blend(&line->ordered, took >= mean_age(line, now), span);
    line->heard_at = MAX(line->heard_at, now);
    line->answers.count++;
    pushback_answered(&line->pushback, place->beside, place->sent);
    measure(line, place, took);
    line_leave(place);
    overtake(line, place->sent);

    if (line->state != LINE_OPEN) {
        /* Some clients do wait for longer than those that left, so they must be let through. */
        if (line->patience && !place->is_deserted && took > HALF_DOUBLING * line->patience)
            line_open(line, now);
        else if (took < line->patience / 2)
            line->patience = 0;
        return;
    }
    if (!place->is_deserted) {
        line->stranded = MAX(line->stranded - 0.5, 0);
        if (line->known < EVIDENCE || line_is_usual(line)) {
            line->known = MIN(line->known + 1, USUAL);
            blend(&line->baseline, took, line->known);
        }
    }
    watch_growth(line, took, silence, now);
}

void line_push_back(struct place *place, double now)
{
    struct line *line = place->line;
    line_leave(place);
    if (pushback_refused(&line->pushback, place->beside, now) && line->state == LINE_OPEN) {
        line->mark = (struct point){0};
        set_limit(line, LINE_FULL, pushback_limit(&line->pushback), now);
    }
}

void line_desert(struct place *place, bool is_hasty, double now)
{
    place->is_deserted = !is_hasty;
    if (place->line->state == LINE_OPEN)
        watch_desertion(place->line, place, is_hasty, now);
}

struct place *line_straggler(const struct line *line, double took, double now)
{
    /* Reports of other answers may be up to a tick late. */
    const double reach = APART * MAX(took, line->latency) + 2 * in_seconds(ADMISSION_TICK);
    struct place *oldest = first(&line->overtaken);
    return oldest && now - oldest->sent > reach ? oldest : NULL;
}

void line_init(struct line *line)
{
    *line = (struct line){.heard_at = LONG_AGO};
    list_init(&line->ahead);
    list_init(&line->overtaken);
    line_open(line, 0);
}

void line_destroy(struct line *line)
{
    overtake(line, INFINITY);
}
