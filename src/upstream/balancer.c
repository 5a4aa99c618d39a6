#include "balancer.h"

#include <math.h>

#define FAILURES_TO_EJECT 5
#define FAILED_CHECKS_TO_EJECT 2
#define FIRST_BACKOFF SECOND
#define MAX_BACKOFF (30 * SECOND)
#define RETURN_TIME (10 * SECOND)

#define FAILURE_SMOOTHING 0.125
#define USUAL_SMOOTHING (1.0 / 64)
#define NEGLIGIBLE_CHANCE 1e-8
#define NOTABLE_FAILURE_SHARE 0.1
#define FORGOTTEN_FAILURE_SHARE 1e-3
#define LEAST_SHARE 0.1 /* of its fair share; a member must get some requests to redeem itself */
#define MAX_ALLOWANCE 2.0

#define MAX_TURNS_OWED 16

#define RETRY_SHARE 0.2
#define RETRY_FLOOR 20
#define RECENT_SECONDS 10

/* Health */

bool member_is_up(const struct member *member)
{
    return member->standing == STANDING_HEALTHY || member->standing == STANDING_RETURNING;
}

static bool is_returning(const struct member *member, nanos now)
{
    return member->standing == STANDING_RETURNING && now - member->returned_at < RETURN_TIME;
}

bool member_is_failing(const struct member *member)
{
    return member->failure_share > NOTABLE_FAILURE_SHARE;
}

const char *member_state(const struct member *member, nanos now)
{
    if (member_is_up(member))
        return is_returning(member, now) ? "returning" : "healthy";
    return member->standing == STANDING_EJECTED ? "ejected" : "unhealthy";
}

static void back_off(struct member *member, nanos now)
{
    member->backoff = MIN(MAX(2 * member->backoff, FIRST_BACKOFF), MAX_BACKOFF);
    member->trial_at = now + member->backoff;
}

static enum health_change eject(struct member *member, nanos now)
{
    if (!is_returning(member, now))
        member->backoff = 0;
    back_off(member, now);
    member->standing = STANDING_EJECTED;
    member->is_calm = false;
    member->ejections++;
    return HEALTH_WENT_DOWN;
}

static enum health_change readmit(struct member *member, nanos now)
{
    member->standing = STANDING_RETURNING;
    member->returned_at = now;
    member->failures_in_row = 0;
    member->failure_share = 0;
    return HEALTH_CAME_BACK;
}

/* Bad answers may come of bad requests or of overload, and then ejecting only loses capacity. */
static bool is_outlier(const struct balancer *balancer, const struct member *member)
{
    double others = 0, their_failure_shares = 0;
    for (size_t i = 0; i < balancer->count; i++) {
        const struct member *other = balancer->members[i];
        if (other != member && member_is_up(other)) {
            others++;
            their_failure_shares += other->failure_share;
        }
    }
    return 2 * others >= (double)balancer->count &&
           their_failure_shares < others * member->failure_share / 2;
}

/* Where some requests fail on any server, each has runs of failures by mere chance. */
static bool is_just_unlucky(const struct balancer *balancer, const struct member *member)
{
    double least_share = 1;
    for (size_t i = 0; i < balancer->count; i++) {
        const struct member *other = balancer->members[i];
        if (other != member && member_is_up(other))
            least_share = MIN(least_share, MAX(other->failure_share, other->usual_share));
    }
    return pow(least_share, member->failures_in_row) > NEGLIGIBLE_CHANCE;
}

/* When those that are left fail too, they may need the help of those ejected for bad answers. */
static void hasten_trials(struct balancer *balancer, nanos now)
{
    for (size_t i = 0; i < balancer->count; i++) {
        struct member *member = balancer->members[i];
        if (member->standing == STANDING_EJECTED && member->failures_in_row >= FAILURES_TO_EJECT) {
            member->backoff = 0;
            member->trial_at = MIN(member->trial_at, now + FIRST_BACKOFF / 10);
        }
    }
}

enum health_change balancer_judge(struct balancer *balancer, struct member *member, uint64_t era,
                                  enum verdict verdict, nanos now)
{
    const bool failed = verdict != VERDICT_SERVED;
    member->failures += failed;
    if (era != member->ejections || member->standing == STANDING_UNHEALTHY)
        return HEALTH_SAME;
    if (member->standing == STANDING_EJECTED)
        return failed ? HEALTH_SAME : readmit(member, now);

    member->failure_share += FAILURE_SMOOTHING * (failed - member->failure_share);
    member->usual_share += USUAL_SMOOTHING * (failed - member->usual_share);
    member->failures_in_row = verdict == VERDICT_FAILED ? member->failures_in_row + 1 : 0;
    member->is_calm = !is_returning(member, now) &&
                      MAX(member->failure_share, member->usual_share) < FORGOTTEN_FAILURE_SHARE;
    if (verdict == VERDICT_UNREACHABLE)
        return eject(member, now);
    if (member->failures_in_row < FAILURES_TO_EJECT)
        return HEALTH_SAME;
    if (is_outlier(balancer, member))
        return is_just_unlucky(balancer, member) ? HEALTH_SAME : eject(member, now);
    hasten_trials(balancer, now);
    return HEALTH_SAME;
}

enum health_change member_forget_checks(struct member *member, nanos now)
{
    member->failed_checks = 0;
    return member->standing == STANDING_UNHEALTHY ? readmit(member, now) : HEALTH_SAME;
}

enum health_change member_judge_check(struct member *member, bool passed, nanos now)
{
    if (passed)
        return member_forget_checks(member, now);
    if (++member->failed_checks < FAILED_CHECKS_TO_EJECT)
        return HEALTH_SAME;
    const enum health_change change = member_is_up(member) ? eject(member, now) : HEALTH_SAME;
    member->standing = STANDING_UNHEALTHY;
    return change;
}

/* Choosing */

/* A member that fails fast or has just come back has nothing in flight, so it would win every
 * pick. It is held to this part of its fair share; 1 means that it is not held at all. */
static double share_cap(const struct member *member, nanos now)
{
    double cap = 1;
    if (member_is_failing(member))
        cap = (1 - member->failure_share) * (1 - member->failure_share);
    if (is_returning(member, now))
        cap *= (double)(now - member->returned_at) / (double)RETURN_TIME;
    return MAX(cap, LEAST_SHARE);
}

static void grant_allowances(const struct candidates *candidates, nanos now)
{
    double total_weight = 0;
    for (size_t i = 0; i < candidates->count; i++)
        if (member_is_up(candidates->items[i]->member))
            total_weight += candidates->items[i]->weight;

    for (size_t i = 0; i < candidates->count; i++) {
        struct member *member = candidates->items[i]->member;
        if (!member_is_up(member))
            continue;
        const double cap = share_cap(member, now);
        const double grant = cap < 1 ? cap * candidates->items[i]->weight / total_weight : 1;
        member->allowance = MIN(member->allowance + grant, MAX_ALLOWANCE);
    }
}

/* The best comes first. */
enum rank { RANK_TRIAL, RANK_READY, RANK_CAPPED, RANK_DOWN, RANK_EXCLUDED };

static enum rank rank_of(const struct member *member, const struct member_filter *filter, nanos now)
{
    if (filter && !filter->allows(member, filter->context))
        return RANK_EXCLUDED;
    if (member_is_up(member))
        return member->allowance >= 1 ? RANK_READY : RANK_CAPPED;
    const bool trial_is_due = member->standing == STANDING_EJECTED && now >= member->trial_at;
    return trial_is_due && !filter ? RANK_TRIAL : RANK_DOWN; /* a retry is no time to gamble */
}

/* Smooth weighted round robin among those of one rank, so a weight is a share of the requests. One
 * that already has more than that share of those in flight is passed over, and keeps its turn for
 * a while: among equals it soon makes it up, and a slow one never does. */
static struct candidate *take_turns(const struct candidates *candidates, enum rank rank)
{
    uint64_t total_weight = 0, total_load = 1;
    for (size_t i = 0; i < candidates->count; i++) {
        struct candidate *each = candidates->items[i];
        each->load = each->member->in_flight;
        total_weight += each->rank == rank ? each->weight : 0;
        total_load += each->rank == rank ? each->load : 0;
    }

    struct candidate *chosen = NULL;
    int64_t granted = 0;
    for (size_t i = 0; i < candidates->count; i++) {
        struct candidate *each = candidates->items[i];
        if (each->rank != rank)
            continue;
        const int64_t before = each->credit;
        each->credit = MIN(before + each->weight, MAX_TURNS_OWED * (int64_t)total_weight);
        granted += each->credit - before;
        const bool has_room = each->load * total_weight < each->weight * total_load;
        if (has_room && (!chosen || each->credit > chosen->credit))
            chosen = each;
    }
    ASSERT(chosen);
    chosen->credit -= granted;
    chosen->is_trial = rank == RANK_TRIAL || rank == RANK_DOWN;
    chosen->member->in_flight++;
    chosen->member->requests++;
    return chosen;
}

struct candidate *balancer_pick_if_calm(const struct candidates *candidates)
{
    for (size_t i = 0; i < candidates->count; i++) {
        if (!candidates->items[i]->member->is_calm)
            return NULL;
        candidates->items[i]->rank = RANK_READY;
    }
    return candidates->count > 0 ? take_turns(candidates, RANK_READY) : NULL;
}

struct candidate *balancer_pick(const struct candidates *candidates,
                                const struct member_filter *filter, nanos now)
{
    grant_allowances(candidates, now);
    unsigned best = RANK_EXCLUDED;
    for (size_t i = 0; i < candidates->count; i++) {
        struct candidate *each = candidates->items[i];
        each->rank = rank_of(each->member, filter, now);
        best = MIN(best, each->rank);
    }
    if (best == RANK_EXCLUDED)
        return NULL;

    struct candidate *chosen = take_turns(candidates, best);
    if (best == RANK_TRIAL)
        back_off(chosen->member, now);
    chosen->member->allowance = MAX(chosen->member->allowance - 1, 0);
    return chosen;
}

/* The retry budget */

/* Requests are counted only when a retry asks, and taken as evenly spread since the last did. */
static void count_recent_requests(struct balancer *balancer, nanos now)
{
    uint64_t total = 0;
    for (size_t i = 0; i < balancer->count; i++)
        total += balancer->members[i]->requests;
    const double fresh = (double)(total - MIN(total, balancer->requests_seen));
    const double exponent = in_seconds(MAX(now - balancer->faded_at, 1)) / RECENT_SECONDS;
    balancer->recent_requests =
        balancer->recent_requests * exp(-exponent) + fresh * -expm1(-exponent) / exponent;
    balancer->recent_retries *= exp(-exponent);
    balancer->requests_seen = total;
    balancer->faded_at = now;
}

bool balancer_take_retry(struct balancer *balancer, nanos now)
{
    count_recent_requests(balancer, now);
    if (balancer->recent_retries >= RETRY_SHARE * balancer->recent_requests + RETRY_FLOOR)
        return false;
    balancer->recent_retries++;
    balancer->requests_seen++; /* its pick is no request */
    return true;
}
