/* Admission that does no harm.
 *
 * A plain proxy sends everything on. When that is more than the upstream can do, a queue grows
 * there, out of reach, until every answer comes after its client has left. Admission keeps that
 * queue short and holds the rest here, where a request can still be reordered, withdrawn or
 * refused. Anything more could lose what a plain proxy would have served, so it keeps five rules:
 *
 *  1. Unknown is not overloaded. There is no limit without evidence (detector.c).
 *  2. A cut is an experiment, and is undone if it costs answers (limit.c).
 *  3. Something is always admitted, so that any limit can be disproved (line.c).
 *  4. Holding back is not refusing, which needs delayed clients to be seen leaving (queue.c).
 *  5. Work that others overtake is not in the same line (tier.c).
 *
 * By the last rule, classes of request sort themselves into tiers. Each tier has a queue here and a
 * line at the upstream, with a limit of its own:
 *
 *                   +--> queue --> line 0    every class begins here
 *     request --> class            |  ^      down: other classes keep leaving it far behind
 *                   +--> queue --> line 1    up: it is as quick as they are again
 *                   |              |  ^
 *                   +--> queue --> line 2
 *
 * So long polls use up nobody's limit, and an exhausted database holds back only the paths that
 * wait for it. Two more rules cross the tiers. A class that its line's delay does not touch is
 * spared the limit. And slower tiers are capped once they crowd a quicker one out of the workers
 * that they share. */
#include "linkd/admission/admission.h"

#include "tier.h"

#include <stdlib.h>

struct admission {
    const struct admission_ops *ops;
    void *owner;
    const struct admission_settings *settings;
    nanos epoch;
    double now, reviewed_at;
    struct tier tiers[TIERS];
    struct classes classes;
};

#define FOR_EACH_TIER(tier, admission)                                 \
    for (__typeof__(&(admission)->tiers[0]) tier = (admission)->tiers; \
         tier < (admission)->tiers + TIERS; tier++)

static struct tier *tier_of(struct admission *admission, const struct class *class)
{
    return &admission->tiers[class->tier];
}

static double seconds(const struct admission *admission, nanos time)
{
    return (double)(time - admission->epoch) * 1e-9;
}

/* Granting */

static void join_line(struct admission *admission, struct permit *permit, double now)
{
    struct tier *tier = tier_of(admission, permit->class);
    permit->place = (struct place){.sent = now};
    permit->slower = tier_count_slower(tier);
    if (!permit->class->is_spared && admission->settings->is_adaptive)
        line_join(&tier->line, &permit->place, now);
}

static void hold(struct admission *admission, struct permit *permit, double now)
{
    permit->state = PERMIT_GRANTED;
    permit->class->held++;
    tier_of(admission, permit->class)->held++;
    join_line(admission, permit, now);
}

static void let_go(struct permit *permit)
{
    permit->state = PERMIT_OUTSIDE;
    permit->class->permits--;
}

static void refuse(struct admission *admission, struct permit *permit, enum refusal why)
{
    let_go(permit);
    admission->ops->refuse(admission->owner, permit, why);
}

static bool may_send(const struct tier *tier, double now)
{
    return line_has_room(&tier->line, now) && !tier_capped_by(tier);
}

/* Of the tiers that may send, the one with the highest priority and then the oldest request. */
static struct tier *next_tier(struct admission *admission, double now)
{
    struct tier *best = NULL;
    FOR_EACH_TIER (tier, admission) {
        const struct queue *queue = &tier->queue;
        if (queue->length == 0 || !may_send(tier, now))
            continue;
        const int lead = best ? (int)queue_highest(&best->queue) - (int)queue_highest(queue) : 1;
        if (lead > 0 ||
            (lead == 0 && queue_oldest(queue)->arrived < queue_oldest(&best->queue)->arrived))
            best = tier;
    }
    return best;
}

static void grant_next(struct admission *admission, struct tier *tier, double now)
{
    struct permit *permit = queue_take(&tier->queue, now);
    const double left = seconds(admission, permit->deadline) - now, waited = now - permit->arrived;
    const double needed = MIN(permit->class->latency, line_aim(permit->class->baseline));
    if (left <= 0) {
        refuse(admission, permit, REFUSAL_EXPIRED);
    } else if (left < MIN(needed, waited) && admission->settings->is_adaptive) {
        if (waited > BRIEF)
            queue_note_loss(&tier->queue, permit, now);
        refuse(admission, permit, REFUSAL_TOO_LATE);
    } else {
        hold(admission, permit, now);
        admission->ops->grant(admission->owner, permit);
    }
}

static bool is_calm(const struct tier *tier)
{
    return tier->line.state == LINE_OPEN && !tier->crowding.cap && tier->queue.length == 0 &&
           !tier->queue.is_shedding && !tier->tenants;
}

static void end_episode(struct tier *tier)
{
    queue_forget(&tier->queue);
    free(tier->tenants);
    free(tier->classes);
    tier->tenants = tier->classes = NULL;
}

/* The episode ends once nobody has waited for a while, and the line is under its limit. */
static void relax(struct tier *tier, double now)
{
    struct line *line = &tier->line;
    const struct queue *queue = &tier->queue;
    if (queue->length > 0 && now - queue_oldest(queue)->arrived > BRIEF)
        tier->delayed_at = now;
    const bool has_lost_clients = queue->is_shedding || line->patience;
    const double rest = has_lost_clients ? queue->rest : MAX(REST, 2 * queue->latency);
    if (queue->length > 0 || now - tier->delayed_at < rest)
        return;
    if (line->state != LINE_OPEN && line->length - line->abandoned < line->limit)
        line_open(line, now);
    if (line->state == LINE_OPEN)
        end_episode(tier);
}

static void steer(struct admission *admission, struct tier *tier, double now)
{
    struct line *line = &tier->line;
    struct queue *queue = &tier->queue;
    if (!admission->settings->is_adaptive) {
        line_open(line, now);
        tier->crowding.cap = queue->losses = 0;
    }
    const double wall = now + in_seconds(admission->epoch + admission->settings->wall_offset);
    line_steer(line, queue->is_shedding ? queue->patience : 0, now, wall);

    const double for_evidence = EVIDENCE / MAX(line->answers.usual, 1 / HABIT);
    queue->is_in_doubt = line_is_in_doubt(line);
    queue->latency = MIN(line->latency, line_aim(line->baseline));
    queue->rest = clamp(MAX(2 * queue->latency, for_evidence), REST, HABIT);
    if (queue->is_shedding && line->opened_at >= queue->proof_began)
        queue_stop_shedding(queue, now); /* the clients that it lost were lost to a wrong limit */
    for (struct permit *permit; (permit = queue_shed(queue, now));) {
        tier->delayed_at = now;
        refuse(admission, permit, REFUSAL_OVERLOADED);
    }
    relax(tier, now);
}

void admission_advance(struct admission *admission, nanos time)
{
    const double now = admission->now = MAX(admission->now, seconds(admission, time));
    if (now - admission->reviewed_at >= BRIEF / 2) {
        FOR_EACH_TIER (tier, admission)
            tier_review(tier, now - admission->reviewed_at, now);
        admission->reviewed_at = now;
    }
    FOR_EACH_TIER (tier, admission)
        if (!is_calm(tier))
            steer(admission, tier, now);
    for (struct tier *tier;
         (tier = next_tier(admission, now)) &&
         admission->ops->has_room(admission->owner, admission_waiting(admission));)
        grant_next(admission, tier, now);
}

static struct tier *arrive(struct admission *admission, struct permit *permit, double now)
{
    static const struct class_name none;
    const bool is_adaptive = admission->settings->is_adaptive;
    struct class *class =
        classes_find(&admission->classes, is_adaptive ? &permit->name : &none, now);
    class->permits++;
    class->used_at = permit->arrived = now;
    permit->class = class;
    tier_of(admission, class)->arrivals.count += !class->is_spared;
    return tier_of(admission, class);
}

static void count_causes(struct tier *tier, const struct permit *permit, struct slice tenant)
{
    if (!tier->tenants) {
        tier->tenants = xcalloc(1, sizeof *tier->tenants);
        tier->classes = xcalloc(1, sizeof *tier->classes);
    }
    const struct slice class = slice_of(permit->name.text);
    leaders_count(tier->tenants, slice_hash(tenant), tenant);
    leaders_count(tier->classes, slice_hash(class), class);
}

static void drop_one(struct admission *admission, struct permit *newcomer)
{
    struct queue *worst = newcomer->queue;
    FOR_EACH_TIER (tier, admission) {
        struct queue *queue = &tier->queue;
        if (queue->length == 0)
            continue;
        const int lag = worst->length ? (int)queue_lowest(queue) - (int)queue_lowest(worst) : 1;
        if (lag > 0 || (lag == 0 && queue->length > worst->length))
            worst = queue;
    }
    struct permit *victim = queue_victim(worst, newcomer, admission->settings->when_full);
    queue_remove(worst, victim);
    refuse(admission, victim, REFUSAL_QUEUE_FULL);
}

void admission_request(struct admission *admission, struct permit *permit, struct slice tenant,
                       nanos time)
{
    const double now = MAX(admission->now, seconds(admission, time));
    const size_t waiting = admission_waiting(admission);
    struct tier *tier = arrive(admission, permit, now);
    const bool is_free = permit->class->is_spared || (is_calm(tier) && !tier_capped_by(tier));
    if (is_free && admission->ops->has_room(admission->owner, waiting)) {
        hold(admission, permit, now);
        admission->ops->grant(admission->owner, permit);
        admission_advance(admission, time);
        return;
    }

    if (!tier->tenants)
        tier->delayed_at = now - BRIEF;
    count_causes(tier, permit, tenant);
    permit->state = PERMIT_WAITING;
    permit->tenant_key = admission->settings->is_adaptive ? slice_hash(tenant) : 0;
    queue_add(&tier->queue, permit, now);
    admission_advance(admission, time);

    /* A queue whose bound was lowered shrinks as it is served. */
    if (admission_waiting(admission) > MAX(admission->settings->most_waiting, waiting))
        drop_one(admission, permit);
}

/* Reports */

void admission_granted(struct admission *admission, struct permit *permit, nanos time)
{
    const double now = seconds(admission, time);
    arrive(admission, permit, now);
    hold(admission, permit, now);
}

void admission_suspend(struct permit *permit)
{
    if (permit->place.line)
        line_leave(&permit->place);
}

void admission_resume(struct admission *admission, struct permit *permit, nanos time)
{
    const double now = seconds(admission, time);
    permit->arrived += now - permit->place.sent;
    join_line(admission, permit, now);
}

void admission_depart(struct admission *admission, struct permit *permit, enum departure why,
                      nanos time)
{
    if (permit->state == PERMIT_OUTSIDE || permit->has_left)
        return;
    const double now = seconds(admission, time);
    const bool is_waiting = permit->state == PERMIT_WAITING;
    const double age = now - permit->arrived,
                 waited = is_waiting ? age : permit->place.sent - permit->arrived;
    const bool is_hasty = age < HASTY && why != DEPARTURE_DEADLINE;
    struct tier *tier = tier_of(admission, permit->class);
    permit->has_left = true;

    if (why != DEPARTURE_UNKNOWN && admission->settings->is_adaptive) {
        /* A class that others overtake, and that has never answered, may just be long polls. */
        const bool says_little =
            is_hasty || waited > age / 2 || (tier->number > 0 && !tier->line.known);
        if (permit->place.line && line_desert(&permit->place, says_little, waited, now))
            queue_note_stranded(&tier->queue, age);

        /* A trial may be wrong, so a hasty client's leaving must not turn it into refusals. */
        const bool is_on_trial = tier->line.state == LINE_TRIAL;
        const bool is_loss =
            is_on_trial
                ? !is_hasty && (is_waiting || permit->place.line)
                : waited > BRIEF &&
                      (!is_hasty || (age > permit->class->baseline && !tier->line.was_prompt));
        if (is_loss && !is_calm(tier))
            queue_note_loss(is_waiting ? permit->queue : &tier->queue, permit, now);
    }
    if (is_waiting) {
        queue_remove(permit->queue, permit);
        let_go(permit);
    }
}

void admission_conclude(struct admission *admission, struct permit *permit, enum outcome outcome,
                        nanos time)
{
    const double now = seconds(admission, time);
    struct place *place = &permit->place;
    if (outcome == OUTCOME_ANSWERED && admission->settings->is_adaptive)
        tiers_learn(admission->tiers, permit, now);
    else if (place->line && outcome == OUTCOME_PUSHED_BACK)
        line_push_back(place, now);
    else if (place->line && outcome == OUTCOME_DROPPED)
        line_abandon(place, now);
    else if (place->line)
        line_leave(place);
    permit->class->held--;
    tier_of(admission, permit->class)->held--;
    tier_of(admission, permit->class)->ended++;
    let_go(permit);
}

/* Its state */

/* A 503 is judged by the exact length of the line, which late reports would get wrong. */
bool admission_is_calm(const struct admission *admission)
{
    FOR_EACH_TIER (tier, admission)
        if (!is_calm(tier) || admission->now - tier->line.pushed_at < REST)
            return false;
    return true;
}

size_t admission_waiting(const struct admission *admission)
{
    size_t waiting = 0;
    FOR_EACH_TIER (tier, admission)
        waiting += tier->queue.length;
    return waiting;
}

bool admission_is_holding(const struct admission *admission)
{
    FOR_EACH_TIER (tier, admission)
        if (tier->queue.length > 0 && !may_send(tier, admission->now))
            return true;
    return false;
}

bool admission_is_shedding(const struct admission *admission)
{
    FOR_EACH_TIER (tier, admission)
        if (tier->queue.has_refused)
            return true;
    return false;
}

static enum limit_cause cause_of(const struct tier *tier)
{
    const struct line *line = &tier->line;
    if (tier_capped_by(tier))
        return LIMIT_CROWDING;
    if (line->state == LINE_OPEN)
        return LIMIT_NONE;
    if (pushback_limit(&line->pushback) <= line->limit)
        return LIMIT_PUSHBACK;
    if (line->patience && line->answers.recent < tier->arrivals.recent / USUAL)
        return LIMIT_SILENCE;
    return line->state == LINE_TRIAL ? LIMIT_TRIAL : LIMIT_FULL;
}

static unsigned trouble(const struct tier *tier)
{
    return 4U * tier->queue.is_shedding + 2U * (cause_of(tier) != LIMIT_NONE) +
           (tier->queue.length > 0);
}

void admission_describe(const struct admission *admission, struct admission_stats *stats)
{
    const struct tier *worst = admission->tiers;
    FOR_EACH_TIER (tier, admission)
        if (trouble(tier) > trouble(worst))
            worst = tier;

    const struct line *line = &worst->line;
    const struct tier *capping = tier_capped_by(worst);
    *stats = (struct admission_stats){
        .cause = cause_of(worst),
        .limit = ceil(capping ? capping->crowding.cap
                              : MIN(line->limit, pushback_limit(&line->pushback))),
        .arrival_rate = worst->arrivals.recent,
        .answer_rate = line->answers.recent,
        .baseline = line->baseline,
        .patience = worst->queue.has_refused ? worst->queue.patience : 0,
    };
    if (worst->tenants) {
        stats->tenant_count = leaders_list(worst->tenants, stats->tenants);
        stats->path_count = leaders_list(worst->classes, stats->paths);
    }
}

void permit_init(struct permit *permit, struct slice method, struct slice path,
                 enum priority priority, nanos deadline)
{
    *permit = (struct permit){.priority = priority, .deadline = deadline};
    class_name_init(&permit->name, method, path);
}

struct admission *admission_create(const struct admission_ops *ops, void *owner,
                                   const struct admission_settings *settings, nanos now)
{
    struct admission *admission = xmalloc(sizeof *admission);
    *admission = (struct admission){.ops = ops, .owner = owner, .settings = settings, .epoch = now};
    FOR_EACH_TIER (tier, admission) {
        tier->number = (unsigned)(tier - admission->tiers);
        line_init(&tier->line);
        queue_init(&tier->queue);
        tier->delayed_at = LONG_AGO;
    }
    return admission;
}

void admission_destroy(struct admission *admission)
{
    FOR_EACH_TIER (tier, admission) {
        end_episode(tier);
        line_destroy(&tier->line);
    }
    classes_free(&admission->classes);
    free(admission);
}
