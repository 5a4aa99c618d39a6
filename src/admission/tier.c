/* Which tier a class belongs in, and what tiers do to each other.
 *
 * A slow request that holds one of the upstream's workers looks just like a long poll, which holds
 * none. So slower tiers are left alone until they hold more than usual while a quicker one backs up
 * and gets fewer answers than usual. They are then capped, a little below what the quicker one had
 * borne, and the cap follows whether it is delayed. */
#include "tier.h"

/* Two requests in a row that are left far behind bring a class past this. */
#define MOSTLY 0.4

/* A first cap leaves a quarter of what was borne as a margin. */
#define FIRST_CAP 0.75

static unsigned held_by_slower(const struct tier *tier)
{
    unsigned held = 0;
    for (unsigned i = 1; tier->number + i < TIERS; i++)
        held += tier[i].held;
    return held;
}

unsigned tier_count_slower(const struct tier *tier)
{
    unsigned count = 0;
    for (unsigned i = 1; tier->number + i < TIERS; i++)
        count += tier[i].held + tier[i].ended;
    return count;
}

/* Requests that come at random make a count that varies by its square root. */
static bool is_unusual(double count, double usual, double deviations)
{
    return count > usual + deviations * sqrt(usual) + 1;
}

/* Classes */

static void move_class(struct class *class, struct tier *from, struct tier *to)
{
    from->held -= class->held;
    to->held += class->held;
    class->tier = to->number;
    class->overtaken = 0;
    class->is_spared = false;
}

/* What it holds is usual if it has always been this slow, and a warning if it has just become so.
 */
static void demote(struct class *class, struct tier *tier, double age, double now)
{
    struct crowding *crowding = &tier->crowding;
    if (class->known >= EVIDENCE && age < APART * class->baseline) {
        crowding->usual += class->held;
    } else {
        crowding->passed += class->held;
        crowding->warned_at = now;
        crowding->borne += EVIDENCE / 2;
    }
    move_class(class, tier, tier + 1);
}

static void set_stragglers_aside(struct tier *tier, const struct class *answered, double took,
                                 double now)
{
    for (struct place *place; (place = line_straggler(&tier->line, took, now));) {
        struct class *class = CONTAINER_OF(place, struct permit, place)->class;
        line_leave(place);
        if (class == answered || class->tier != tier->number)
            continue;
        blend(&class->overtaken, 1, APART);
        if (class->overtaken > MOSTLY && tier->number + 1 < TIERS)
            demote(class, tier, now - place->sent, now);
    }
}

/* A class that takes the last worker, or fills the limit, stops all answers, so none can be seen
 * far ahead of it. It still shows: more of it than usual was overtaken long ago, and no other. */
static void find_blocker(struct tier *tier, double now)
{
    struct class *class = NULL;
    unsigned count = 0;
    double age = 0;
    LIST_FOR_EACH (link, &tier->line.overtaken) {
        struct permit *permit = CONTAINER_OF(link, struct permit, place.link);
        const double since = now - permit->place.overtaken_at;
        if (since < APART * line_aim(tier->line.lowest))
            break;
        if (permit->class->tier != tier->number) {
            line_leave(&permit->place);
            continue;
        }
        if (since < APART * line_aim(permit->class->baseline))
            continue;
        if (class && permit->class != class)
            return;
        class = permit->class;
        age = MAX(age, since);
        count++;
    }

    /* A server that keeps no order leaves its main class behind too, but goes on answering it. */
    if (class && tier->number + 1 < TIERS && is_unusual(count, class->usual_held, 3) &&
        (2 * class->held <= tier->held || now - class->heard_at > age))
        demote(class, tier, age, now);
}

/* It is spared if it is as quick as ever, while its line is late by enough to have shown in it. */
static void judge_sparing(struct class *class, const struct line *line, double took)
{
    const double delay = line->latency - line->baseline, prompt = line_aim(class->baseline);
    if (class->is_spared)
        class->is_spared = class->latency <= prompt && !line_is_usual(line);
    else if (class->known >= EVIDENCE && delay > (class->baseline + BRIEF) / 2)
        class->is_spared =
            class->latency < line->latency - delay / APART &&
            MAX(took, class->latency) <= MIN(prompt, class->baseline + delay / APART);
}

static void learn_class(struct class *class, struct tier *tier, double took)
{
    blend(&class->latency, took, class->known ? RECENT : 1);
    if (!class->known || class->latency * HALF_DOUBLING < class->baseline ||
        line_is_usual(&tier->line)) {
        class->known = MIN(class->known + 1, USUAL);
        blend(&class->baseline, took, class->known);
        blend(&class->usual_held, class->held - 1, class->known);
    }
    judge_sparing(class, &tier->line, took);
    if (tier->number > 0 && tier->line.state == LINE_OPEN && !tier[-1].crowding.cap &&
        MAX(took, class->latency) < 2 * tier[-1].line.baseline)
        move_class(class, tier, tier - 1);
}

/* Only those that an answer has overtaken can be holding a worker, and not just waiting for one. */
static void count_passed(struct tier *tier, const struct permit *permit, double now)
{
    struct crowding *crowding = &tier->crowding;
    if (permit->place.sent < crowding->warned_at)
        return;
    const unsigned ended = tier_count_slower(tier) - held_by_slower(tier);
    crowding->passed = (unsigned)MAX((int)(permit->slower - ended), 0);
    if (now - permit->place.sent <= 2 * line_aim(tier->line.lowest))
        crowding->borne = crowding->passed;
}

void tiers_learn(struct tier tiers[TIERS], struct permit *permit, double now)
{
    struct class *class = permit->class;
    const double took = now - permit->place.sent;
    class->heard_at = now;
    if (permit->place.line) {
        struct tier *tier = CONTAINER_OF(permit->place.line, struct tier, line);
        line_answer(&permit->place, now);
        count_passed(tier, permit, now);
        blend(&class->overtaken, 0, APART);
        set_stragglers_aside(tier, class, took, now);
    }
    if (!permit->has_left)
        queue_note_answer(permit->queue ? permit->queue : &tiers[class->tier].queue, permit, now);
    learn_class(class, &tiers[class->tier], took);
}

/* Crowding */

const struct tier *tier_capped_by(const struct tier *tier)
{
    for (const struct tier *quicker = tier - tier->number; quicker < tier; quicker++)
        if (quicker->crowding.cap && tier->held && held_by_slower(quicker) >= quicker->crowding.cap)
            return quicker;
    return NULL;
}

static bool is_backed_up(const struct tier *tier, double now)
{
    const struct line *line = &tier->line;
    const bool is_late =
        line_is_overdue(line, now) || line->latency > HALF_DOUBLING * line_aim(line->lowest);
    return tier->delayed_at > now - BRIEF ||
           (is_late && is_unusual(line->length - 1.0, line->usual_length, 2));
}

static void watch_for_crowding(struct tier *tier, unsigned held, double now)
{
    struct crowding *crowding = &tier->crowding;
    struct line *line = &tier->line;
    if (held <= crowding->borne + crowding->borne / RECENT ||
        !is_unusual(MIN(crowding->passed, held), crowding->usual, 3) || !is_backed_up(tier, now) ||
        line->answers.recent > line->answers.usual / HALF_DOUBLING)
        return;
    crowding->cap = MAX(MAX(FIRST_CAP * crowding->borne, crowding->usual), 1);
    crowding->blamed = held;
    crowding->owed = line->answers.usual;
    crowding->moved_at = crowding->needed_at = now;
    line->baseline = line->lowest;
}

static void steer_cap(struct tier *tier, unsigned held, double now)
{
    struct crowding *crowding = &tier->crowding;
    for (unsigned i = 1; tier->number + i < TIERS; i++)
        if (tier[i].delayed_at > now - BRIEF)
            crowding->needed_at = now;

    /* If it recovers with as many of them there, they were not the cause. */
    const bool was_wrong =
        crowding->borne >= crowding->blamed ||
        (held >= crowding->blamed && tier->line.answers.recent >= crowding->owed);
    const bool is_idle = !tier->queue.length && APART * tier->arrivals.recent < crowding->owed;
    const double since = now - crowding->moved_at;
    if (was_wrong || is_idle || now - crowding->needed_at > HABIT / 2) {
        crowding->cap = 0;
    } else if (is_backed_up(tier, now) && since > REST) {
        if (held < crowding->cap + 1)
            crowding->cap = MAX(MAX(crowding->cap - crowding->cap / RECENT, crowding->usual), 1);
        crowding->moved_at = now;
    } else if (since > MAX(REST, tier[1].line.latency) && held >= crowding->cap) {
        crowding->cap += MAX(crowding->cap / RECENT, 0.5);
        crowding->moved_at = now;
    }
}

/* A line that shares the upstream's workers must not blame its own work for the others' backlog. */
static void watch_company(struct tier *tier, unsigned held)
{
    const struct crowding *crowding = &tier->crowding;
    struct tier *const tiers = tier - tier->number;
    tier->line.is_crowded = crowding->cap;
    tier->line.has_company = is_unusual(held, crowding->usual, 2) && held > crowding->cap + 1;
    for (const struct tier *other = tiers; other < tiers + TIERS; other++)
        if (other != tier && other->line.length > HALF_DOUBLING * other->line.limit + 1)
            tier->line.has_company = true;
}

void tier_review(struct tier *tier, double elapsed, double now)
{
    if (tier->arrivals.usual == 0)
        tier->began = now - elapsed;
    const double age = now - tier->began, span = 1 + MIN(HABIT, age - elapsed) / elapsed;

    /* If even the arrivals stopped, it was the gateway that stalled, and it has yet to catch up. */
    const bool was_stalled = elapsed > BRIEF && elapsed * tier->arrivals.usual > APART;
    if (!was_stalled)
        find_blocker(tier, now);
    const unsigned held = held_by_slower(tier);
    meter_update(&tier->arrivals, elapsed, age);
    tier->line.demand = tier->arrivals.recent;
    line_review(&tier->line, elapsed, age, now);
    watch_company(tier, held);
    if (tier->crowding.cap) {
        steer_cap(tier, held, now);
        return;
    }
    blend(&tier->line.usual_length, tier->line.length, span);
    if (!is_backed_up(tier, now))
        blend(&tier->crowding.usual, held, span);
    if (!was_stalled)
        watch_for_crowding(tier, held, now);
}
