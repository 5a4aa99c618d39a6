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

/* A round takes enough requests to know their mean latency to this share. */
#define PRECISION 0.1

/* A cut that keeps less than this share of the answers has gone below what the upstream can do. */
#define KEPT 0.75

/* The share of answers that a server with one queue gives in their turn. */
#define IN_TURN 0.8

/* A backlog of less than this harms nobody, so it is not worth an experiment. */
#define HARMLESS 0.25

/* Clients of one kind leave within this factor of each other. */
#define LONGER 1.2

/* A client that stays makes up for this many that leave, as its loss would be our doing. */
#define STAYER 8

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

/* Near the clients' patience, it gives up as much as half of its margin. */
static double aim(const struct line *line)
{
    const double usual = line_aim(line->baseline);
    return line->bearable ? clamp(line->bearable, (usual + line->baseline) / 2, usual) : usual;
}

/* What is left of a long line is stuck, as at one slow server, and the others may be idle. */
static bool is_stalled(const struct line *line)
{
    return line->length > 2 * line->limit && line->answers.recent * APART < line->answers.usual;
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
    line->was_deserted = line->was_undone = false;
    line->pushback = (struct pushback){0};
    begin_stage(line, now);
}

static void begin_trial(struct line *line, double rate, double limit, double now)
{
    line->mark = rate > 0 ? (struct point){line->length, line->length / rate} : (struct point){0};
    line->was_prompt = line->was_undone = false;
    line->doubts = 0;
    line->last_latency = line->mark.latency;
    set_limit(line, LINE_TRIAL, MAX(MIN(limit, line->length / 2.0), 2), now);
    line->stage = (struct stage){.began = now, .rate_before = rate};
}

/* While the line drains to its new limit, the answers show best what the old one was getting. */
static void watch_drain(struct line *line, double now)
{
    struct stage *stage = &line->stage;
    if (line->round.size > 0 || !line->mark.length || line->length * APART < line->mark.length)
        return;
    const double time = now - stage->began + EVIDENCE / stage->rate_before;
    line->mark.latency = line->mark.length * time / (++stage->answers + EVIDENCE);
}

bool line_is_usual(const struct line *line)
{
    return line->state == LINE_OPEN &&
           line->length <= HALF_DOUBLING * line->usual_length + EVIDENCE;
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
        begin_stage(line, now);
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
        begin_trial(line, mean,
                    line->length > 2 * explained ? mean * aim(line) : line->length / 3.0, now);
    else if (is_flat && is_creeping(line))
        begin_trial(line, rate, INFINITY, now);
    else if (line->length >= 2 * stage->foot)
        *stage = (struct stage){.began = now,
                                .foot = line->length,
                                .rate_before = rate,
                                .latency_before = stage->latencies / stage->answers,
                                .answers_before = stage->answers};
}

void line_suspect(struct line *line, double now)
{
    const double rate = line->answers.recent;
    if (line->state == LINE_OPEN && line->known && !line_is_usual(line) &&
        line->latency > aim(line) + BRIEF / 2 && line->length > HALF_DOUBLING * line->beside)
        begin_trial(line, rate, rate * aim(line), now);
}

/* Whether clients that wait longer make up for those that left. Work that is only slow loses its
 * hasty clients too, and a limit would then hold back the others for nothing. */
static bool is_outwaited(const struct line *line, double now)
{
    double stranded = line->stranded;
    LIST_FOR_EACH (link, &line->ahead) {
        const struct place *place = CONTAINER_OF(link, struct place, link);
        if (stranded <= 0 || now - place->sent < LONGER * line->stranded_for)
            break;
        stranded -= place->is_deserted || place->is_abandoned ? 0 : STAYER;
    }
    return stranded <= 0;
}

/* An upstream that has collapsed gives no answers to go by, only clients that wait in vain. */
static void watch_desertion(struct line *line, const struct place *place, bool is_hasty,
                            double waited, double now)
{
    const double age = now - place->sent;
    const double late = line_aim(line->lowest);

    /* Being overtaken excuses it only while the others are prompt: some servers keep no order. */
    const bool is_excused = place->is_overtaken && line->latency < 2 * late;
    const bool is_at_head =
        !is_hasty && !is_excused && age > late && age > HALF_DOUBLING * mean_age(line, now);
    line->stranded = MAX(line->stranded + (is_at_head ? 1 : -0.5), 0);
    line->stranded_for = is_at_head ? waited + age : line->stranded_for;
    line->stage.out_of_turn += is_hasty;
    if (line->stranded < EVIDENCE)
        return;
    if (is_outwaited(line, now)) {
        line->stranded = 0;
        return;
    }
    line->patience = line->stranded_for;
    line->was_deserted = true;
    line->baseline = line->lowest;
    begin_trial(line, line->answers.recent,
                AIM * MAX(line->answers.usual, line->answers.recent) * aim(line), now);
}

bool line_is_in_doubt(const struct line *line)
{
    return line->patience &&
           (APART * line->latency < line->patience || line->latency > line->patience);
}

void line_review(struct line *line, double elapsed, double age, double now)
{
    meter_update(&line->answers, elapsed, age);
    if (line_is_usual(line))
        line->lowest = MIN(line->baseline, line->lowest * (1 + elapsed / (2 * HABIT)));
    if (line->was_deserted && is_outwaited(line, now))
        line_open(line, now);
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

static bool cut_cost_answers(const struct line *line, struct point seen)
{
    return seen.length < line->mark.length / HALF_DOUBLING && seen.latency > aim(line) &&
           rate_at(seen) < KEPT * rate_at(line->mark) &&
           2 * line->round.deserted <= line->round.size;
}

static bool cut_saved_no_time(const struct line *line, struct point seen)
{
    return seen.latency > line->mark.latency / HALF_DOUBLING;
}

/* While the work goes on slowing, a limit can keep its rate of answers and still be wrong. */
static bool is_still_slowing(const struct line *line, struct point seen)
{
    const struct point mark = line->mark;
    if (line->bearable || line->patience || !mark.length || seen.latency <= aim(line))
        return false;
    if (line->state == LINE_TRIAL)
        return seen.latency > mark.latency;
    return line->was_undone && seen.length < (1 + PRECISION) * mark.length &&
           seen.latency > (1 + 3 * PRECISION) * mark.latency;
}

/* Whether a cut may have failed only because the queue is another line's, or another replica's.
 * Slower work spreads its answers as widely as ever. A wait in a queue adds the same to each. */
static bool is_in_others_queue(const struct line *line, struct point seen, double spread)
{
    const bool is_falling = seen.latency * (1 + 2 * PRECISION) < line->last_latency;
    if (line->has_company && line->doubts < APART)
        return true;
    return spread * APART < line->spread &&
           (line->bearable ? is_falling || line->doubts < APART : is_falling && line->doubts == 0);
}

/* A cut that fails is lifted altogether, unless answers come in their turn, as they do from a queue
 * that other replicas are keeping full. */
static bool may_reopen(const struct line *line, struct point seen)
{
    const bool was_useless = line->state == LINE_TRIAL && cut_saved_no_time(line, seen);
    if (line->patience && was_useless)
        return true;
    if (line->was_undone && is_still_slowing(line, seen))
        return true;
    return !line->bearable && APART * seen.latency > line->mark.latency &&
           line->stage.out_of_turn >= (was_useless ? 1 : EVIDENCE);
}

/* The cut cost answers, so nothing of ours was waiting at the upstream: the work itself takes this
 * long. While clients are being lost, a latency that is only a little late is put up with, but not
 * taken as licence for more, or replicas would bid each other up. */
static void undo_cut(struct line *line, struct point seen, double now)
{
    const struct point mark = line->mark;
    if (may_reopen(line, seen)) {
        line->baseline = seen.latency;
        line->lowest = line->patience ? seen.latency : line->lowest;
        line->usual_length = mark.length;
        line_open(line, now);
        return;
    }
    line->was_undone = !line->bearable;
    line->was_prompt = !line->bearable || seen.latency > 2 * aim(line);
    line->baseline = line->was_prompt ? seen.latency : seen.latency / sqrt(AIM);
    line->mark = (struct point){0};
    set_limit(line, LINE_FULL,
              line->bearable ? MIN(rate_at(mark) * aim(line), APART * seen.length)
                             : MAX(rate_at(mark) * aim(line), mark.length),
              now);
}

/* It goes down to half, or to what the lowest baseline would need. */
static void begin_probe(struct line *line, double now)
{
    line->was_prompt = false;
    line->mark = (struct point){line->limit, MAX(line->latency, aim(line) / AIM)};
    line->last_latency = line->latency;
    const double share = line->lowest ? clamp(line->lowest / line->baseline, 1.0 / APART, 1) : 1;
    set_limit(line, LINE_PROBE, line->limit / 2 * share, now);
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
    set_limit(line, LINE_FULL, MAX(rate_at(line->mark), rate_at(seen)) * aim(line), now);
}

/* By Little's law, this length would give the latency that is aimed at. While no client
 * is being lost, a limit that is too high costs nothing, so it aims higher. The mark stays at the
 * best rate of answers, so that many small cuts are judged as one. */
static void follow_aim(struct line *line, struct point seen, double now)
{
    const bool is_prompt = seen.latency < sqrt(AIM) * line->baseline + JITTER;
    const double factor =
        clamp(aim(line) * (line->bearable ? 1 : HALF_DOUBLING) / seen.latency, 0.5, 2);
    const double length = seen.length * factor;
    line->was_prompt = is_prompt;
    if (seen.length >= line->mark.length ||
        rate_at(seen) >= (1 - PRECISION) * rate_at(line->mark) ||
        seen.latency > line->mark.latency * HALF_DOUBLING)
        line->mark = seen;
    set_limit(line, LINE_FULL, factor >= 1 ? MAX(length, line->limit) : MIN(length, line->limit),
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
        set_limit(line, LINE_FULL, is_answering ? line->limit / 2 : line->limit, now);
    } else if (is_late && is_in_others_queue(line, seen, spread) &&
               (line->state == LINE_PROBE || cut_cost_answers(line, seen))) {
        line->doubts++;
        set_limit(line, line->state == LINE_PROBE ? LINE_PROBE : LINE_FULL,
                  MIN(line->limit, seen.length), now);
    } else if (line->state == LINE_PROBE) {
        judge_probe(line, seen, error, now);
    } else if (!line->known) {
        line->baseline = seen.latency;
        line->known = USUAL;
        set_limit(line, LINE_FULL, 2 * line->limit, now);
    } else if (cut_cost_answers(line, seen) || is_still_slowing(line, seen)) {
        undo_cut(line, seen, now);
    } else if (seen.latency * (1 + 2 * error) * HALF_DOUBLING < line->baseline) {
        line->baseline = seen.latency * (1 + error);
        if (line->bearable)
            begin_probe(line, now);
        else
            set_limit(line, LINE_FULL, line->limit, now);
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
    if (due <= line->probed_at || wall - due > period / RECENT)
        return false;
    line->probed_at = due;
    return true;
}

/* A trial that was wrong is holding back requests that would be served, so it must not wait for a
 * whole round to find out. */
static void hasten_trial(struct line *line, double now)
{
    const struct round *round = &line->round;
    const double rate = rate_at(line->mark);
    if (round->size == 0)
        return;
    const struct point seen = round_so_far(round, now);
    line->limit = MAX(line->limit, MIN(rate * seen.latency, line->mark.length));
    if (round->is_closed && 2 * round->outstanding <= round->size &&
        round->outstanding > round->size / USUAL && seen.latency > line->mark.latency &&
        cut_cost_answers(line, seen))
        undo_cut(line, seen, now);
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

/* Places */

bool line_has_room(const struct line *line, double now)
{
    if (line->length < MIN(line->limit, pushback_limit(&line->pushback)))
        return true;

    /* Something is always admitted, so that any limit can be disproved. */
    const double silence = now - line->heard_at;
    if (is_stalled(line) && now - line->joined_at > MAX(APART * aim(line), REST / 2))
        return true;
    return line->length == line->abandoned ||
           now - MAX(line->heard_at, line->joined_at) >
               MAX(2 * line->latency + BRIEF, MIN(silence / 2, line->known ? REST / 4 : REST));
}

bool line_is_overdue(const struct line *line, double now)
{
    const struct place *head = first(&line->ahead);
    return head && line->known && now - head->sent > 2 * line_aim(line->lowest) + BRIEF;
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
    const bool matters = place->is_deserted || line->state != LINE_OPEN;
    if (matters && !place->is_overtaken && line->abandoned < MOST_ABANDONED) {
        struct place *stand_in = xmalloc(sizeof *stand_in);
        *stand_in = (struct place){.sent = place->sent, .is_abandoned = true};
        link_insert_after(&place->link, &stand_in->link);
        line->length++;
        line->abandoned++;
    }
    measure(line, place,
            place->is_deserted || now - place->sent > aim(line) ? now - place->sent : -1);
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
            place->overtaken_at = line->heard_at;
            list_append(&line->overtaken, &place->link);
        }
    }
}

/* Even under the limit, the work takes longer than those who left would wait, and others stay. */
static bool is_slow_in_itself(const struct line *line, const struct place *place, double took)
{
    const double patience = 2 * line->bearable;
    return patience && !place->is_deserted && place->beside <= line->limit + 1 &&
           took > LONGER * patience && line->latency > patience / 2;
}

void line_answer(struct place *place, double now)
{
    struct line *line = place->line;
    const double took = now - place->sent, silence = now - line->heard_at;
    const double span = line->heard_at > LONG_AGO ? RECENT : 1;
    blend(&line->latency, took, span);
    blend(&line->beside, place->beside, span);
    line->stage.out_of_turn += took < mean_age(line, now);
    line->heard_at = MAX(line->heard_at, now);
    line->answers.count++;
    pushback_answered(&line->pushback, place->beside, place->sent);
    measure(line, place, took);
    line_leave(place);
    overtake(line, place->sent);

    if (line->stranded > 0 && !place->is_deserted && took > LONGER * line->stranded_for) {
        line->stranded = MAX(line->stranded - STAYER, 0);
        line->stage.out_of_turn++; /* those who left make the line look longer than its answers */
    }
    if (line->state != LINE_OPEN) {
        if (!place->is_deserted && LONGER * took < line->patience)
            line->patience = 0;
        if (line->state == LINE_TRIAL)
            watch_drain(line, now);
        if (is_slow_in_itself(line, place, took)) {
            line->baseline = line->lowest = line->latency;
            line_open(line, now);
        }
        return;
    }
    if (!place->is_deserted) {
        /* An answer that only just came in time says nothing against those that did not. */
        if (took * HALF_DOUBLING < line->stranded_for)
            line->stranded = MAX(line->stranded - 0.5, 0);
        learn_baseline(line, place->beside, took);
    }
    watch_growth(line, place->beside, took, silence, now);
}

void line_push_back(struct place *place, double now)
{
    struct line *line = place->line;
    line_leave(place);
    if (now - place->sent > line->baseline / 2 + JITTER) /* it took the request, and then failed */
        return;
    const bool had_limit = line->pushback.limit;
    pushback_refused(&line->pushback, place->beside, line->baseline, now);
    if (line->pushback.limit && line->state == LINE_OPEN) {
        line->mark = (struct point){0};
        set_limit(line, LINE_FULL, line->pushback.limit, now);
    } else if (had_limit && !line->pushback.limit) {
        line_open(line, now);
    }
}

bool line_desert(struct place *place, bool is_hasty, double waited, double now)
{
    struct line *line = place->line;
    place->is_deserted = !is_hasty;
    if (line->state != LINE_OPEN) {
        line->stranded += place->is_deserted;
        return false;
    }
    watch_desertion(line, place, is_hasty, waited, now);
    return line->state == LINE_TRIAL;
}

struct place *line_straggler(const struct line *line, double took, double now)
{
    const double latency = is_stalled(line) ? aim(line) : line->latency;

    /* Reports of other answers may be up to a tick late. */
    const double reach = APART * MAX(took, latency) + 2 * in_seconds(ADMISSION_TICK);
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
