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
 *      ^         the cut cost answers and saved no time,          |
 *      |         or the upstream was only hung                    |
 *      |                                                          | it saved time
 *      |  nobody has waited for a second                          v
 *      +-------------------------------------------------------- FULL <-------> PROBE
 *                          after each round, length * aim / latency      half of that, to
 *                                                                        measure the baseline
 *
 * This file keeps the places in the line. detector.c watches an open line, and limit.c steers the
 * other three states. */
#include "line_inner.h"

#include <stdlib.h>

/* Bounds the memory for requests that an upstream has dropped, or may have. */
#define MOST_ABANDONED 4096

static struct place *first(const struct list *list)
{
    return list_is_empty(list) ? NULL : CONTAINER_OF(list_first(list), struct place, link);
}

double line_aim(double baseline)
{
    return AIM * baseline + JITTER;
}

/* What is left of a long line is stuck, as at one slow server, and the others may be idle. */
static bool is_stalled(const struct line *line)
{
    return line->length > 2 * line->limit && line->answers.recent * APART < line->answers.usual;
}

void line_open(struct line *line, double now)
{
    limit_set(line, LINE_OPEN, INFINITY, now);
    line->opened_at = now;
    line->stranded = line->patience = 0;
    line->was_deserted = false;
    line->pushback = (struct pushback){0};
    detector_begin_stage(line, now);
}

bool line_is_usual(const struct line *line)
{
    return line->state == LINE_OPEN &&
           line->length <= HALF_DOUBLING * line->usual_length + EVIDENCE;
}

bool line_is_in_doubt(const struct line *line)
{
    if (line->has_stayers)
        return line->patience || LONGER * line->latency > line->stranded_for;
    return line->patience && line->served_at < line->stage.began;
}

/* How long a full line may be silent before one more is sent. A line that was answering fast can
 * afford it soon, and loses most by finding out late that there is room. */
static double probe_interval(const struct line *line, double now)
{
    const double latencies = MIN(2, RECENT / MAX(line->beside, 1)), silence = now - line->heard_at;
    return MAX(latencies * line->latency + BRIEF, MIN(silence / 2, line->known ? REST / 4 : REST));
}

bool line_has_room(const struct line *line, double now)
{
    if (line->length < MIN(line->limit, pushback_limit(&line->pushback)))
        return true;

    /* Something is always admitted, so that any limit can be disproved. */
    if (is_stalled(line) && now - line->joined_at > MAX(APART * aim(line), REST / 2))
        return true;
    return line->length == line->abandoned ||
           now - MAX(line->heard_at, line->joined_at) > probe_interval(line, now);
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
        limit_enrol(line, place, now);
}

void line_leave(struct place *place)
{
    struct line *line = place->line;
    limit_measure(line, place, -1);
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
    limit_measure(line, place,
                  place->is_deserted || now - place->sent > aim(line) ? now - place->sent : -1);
    line_leave(place);
}

/* True if any of those that were sent earlier is still to be answered. */
static bool overtake(struct line *line, double sent)
{
    bool has_passed = false;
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
            has_passed = true;
        }
    }
    return has_passed;
}

/* Under overload, answers are late before they stop. These were prompt, and then there were none.
 */
static bool was_hung(const struct line *line, double silence)
{
    const double missed = silence * line->beside / line->latency;
    return line->patience && line->known && line->latency < 2 * aim(line) && missed > 2 * RECENT &&
           LONGER * silence > line->patience;
}

void line_answer(struct place *place, double now)
{
    struct line *line = place->line;
    const double took = now - place->sent, silence = now - line->heard_at;
    if (was_hung(line, silence))
        line_open(line, now);

    const double span = line->heard_at > LONG_AGO ? RECENT : 1;
    blend(&line->latency, took, span);
    blend(&line->beside, place->beside, span);
    line->stage.out_of_turn += took < mean_age(line, now);
    line->heard_at = MAX(line->heard_at, now);
    line->served_at = place->is_deserted ? line->served_at : now;
    line->answers.count++;
    pushback_answered(&line->pushback, place->beside, place->sent);
    limit_measure(line, place, took);
    line_leave(place);
    const bool is_in_turn = !overtake(line, place->sent) && !place->is_overtaken;

    if (!place->is_deserted)
        detector_served(line, took, is_in_turn);
    if (line->state == LINE_OPEN)
        detector_answer(line, place, silence, now);
    else
        limit_answer(line, place, silence, now);
}

void line_push_back(struct place *place, double now)
{
    struct line *line = place->line;
    line_leave(place);
    if (now - place->sent > line->baseline / 2 + JITTER) /* it took the request, and then failed */
        return;
    line->pushed_at = now;
    const bool had_limit = line->pushback.limit;
    pushback_refused(&line->pushback, place->beside, line->baseline, now);
    if (line->pushback.limit && line->state == LINE_OPEN) {
        line->mark = (struct point){0};
        limit_set(line, LINE_FULL, line->pushback.limit, now);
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
    detector_desertion(line, place, is_hasty, waited, now);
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
    *line = (struct line){.heard_at = LONG_AGO, .pushed_at = LONG_AGO};
    list_init(&line->ahead);
    list_init(&line->overtaken);
    line_open(line, 0);
}

void line_destroy(struct line *line)
{
    overtake(line, INFINITY);
}
