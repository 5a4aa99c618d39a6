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
#define LEAST_SHARE 0.1 /* of its fair share; a member must get some requests to redeem itself */
#define MAX_ALLOWANCE 2.0

#define RETRY_SHARE 0.2
#define RETRY_FLOOR 20
#define FADE_PER_SECOND 0.9 /* so "recent" is about ten seconds */

/* Health */

bool member_is_up(const struct member *member)
{
    return member->standing == STANDING_HEALTHY || member->standing == STANDING_RETURNING;
}

static bool is_returning(const struct member *member, nanos now)
{
    return member->standing == STANDING_RETURNING && now - member->returned_at < RETURN_TIME;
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
    if (member->failure_share > NOTABLE_FAILURE_SHARE)
        cap = (1 - member->failure_share) * (1 - member->failure_share);
    if (is_returning(member, now))
        cap *= (double)(now - member->returned_at) / (double)RETURN_TIME;
    return MAX(cap, LEAST_SHARE);
}

static void grant_allowances(struct balancer *balancer, nanos now)
{
    double total_weight = 0;
    for (size_t i = 0; i < balancer->count; i++)
        if (member_is_up(balancer->members[i]))
            total_weight += balancer->members[i]->weight;

    for (size_t i = 0; i < balancer->count; i++) {
        struct member *member = balancer->members[i];
        if (!member_is_up(member))
            continue;
        const double cap = share_cap(member, now);
        const double grant = cap < 1 ? cap * member->weight / total_weight : 1;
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

struct merit {
    enum rank rank;
    uint64_t in_flight, weight;
};

/* Negative if `a` is the better choice. */
static int64_t compare(struct merit a, struct merit b)
{
    if (a.rank != b.rank)
        return (int64_t)a.rank - (int64_t)b.rank;
    return (int64_t)(a.in_flight * b.weight) - (int64_t)(b.in_flight * a.weight);
}

static struct merit merit_of(const struct member *member, const struct member_filter *filter,
                             nanos now)
{
    return (struct merit){rank_of(member, filter, now), member->in_flight, member->weight};
}

/* Smooth weighted round robin among those that are as good as `best`. As `in_flight` only falls
 * meanwhile, there is at least one. */
static struct member *take_turns(struct balancer *balancer, const struct member_filter *filter,
                                 struct merit best, nanos now)
{
    struct member *chosen = NULL;
    int64_t round = 0;
    for (size_t i = 0; i < balancer->count; i++) {
        struct member *member = balancer->members[i];
        if (compare(merit_of(member, filter, now), best) > 0)
            continue;
        member->turn += member->weight;
        round += member->weight;
        if (!chosen || member->turn > chosen->turn)
            chosen = member;
    }
    ASSERT(chosen);
    chosen->turn -= round;
    return chosen;
}

struct member *balancer_pick(struct balancer *balancer, const struct member_filter *filter,
                             nanos now)
{
    grant_allowances(balancer, now);
    struct merit best = {.rank = RANK_EXCLUDED};
    for (size_t i = 0; i < balancer->count; i++) {
        const struct merit merit = merit_of(balancer->members[i], filter, now);
        if (compare(merit, best) < 0)
            best = merit;
    }
    if (best.rank == RANK_EXCLUDED)
        return NULL;

    struct member *chosen = take_turns(balancer, filter, best, now);
    if (best.rank == RANK_TRIAL)
        back_off(chosen, now);
    chosen->allowance = MAX(chosen->allowance - 1, 0);
    chosen->in_flight++;
    chosen->requests++;
    return chosen;
}

/* The retry budget */

void balancer_count_request(struct balancer *balancer, nanos now)
{
    const nanos seconds = (now - balancer->faded_at) / SECOND;
    if (seconds > 0) {
        const double left = pow(FADE_PER_SECOND, (double)seconds);
        balancer->recent_requests *= left;
        balancer->recent_retries *= left;
        balancer->faded_at += seconds * SECOND;
    }
    balancer->recent_requests++;
}

bool balancer_may_retry(const struct balancer *balancer)
{
    return balancer->recent_retries < RETRY_SHARE * balancer->recent_requests + RETRY_FLOOR;
}

void balancer_count_retry(struct balancer *balancer)
{
    balancer->recent_retries++;
}
