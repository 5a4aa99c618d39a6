#include "member.h"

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
#define MAX_PEERS 32

int roster_entry_compare(const void *a, const void *b)
{
    const struct roster_entry *one = a, *other = b;
    if (one->priority != other->priority)
        return one->priority < other->priority ? -1 : 1;
    if (one->hash != other->hash)
        return one->hash < other->hash ? -1 : 1;
    const uintptr_t first = (uintptr_t)one->member, second = (uintptr_t)other->member;
    return (first > second) - (first < second);
}

bool member_is_up(const struct member *member)
{
    return member->health == MEMBER_HEALTHY || member->health == MEMBER_RETURNING;
}

static bool is_returning(const struct member *member, nanos now)
{
    return member->health == MEMBER_RETURNING && now - member->returned_at < RETURN_TIME;
}

bool member_is_failing(const struct member *member)
{
    return member->failure_share > NOTABLE_FAILURE_SHARE;
}

const char *member_state(const struct member *member, nanos now)
{
    if (member_is_up(member))
        return is_returning(member, now) ? "returning" : "healthy";
    return member->health == MEMBER_EJECTED ? "ejected" : "unhealthy";
}

static void back_off(struct member *member, nanos now)
{
    member->backoff = MIN(MAX(2 * member->backoff, FIRST_BACKOFF), MAX_BACKOFF);
    member->probe_at = now + member->backoff;
}

static enum health_change eject(struct member *member, nanos now)
{
    if (!is_returning(member, now))
        member->backoff = 0;
    back_off(member, now);
    member->health = MEMBER_EJECTED;
    member->is_calm = false;
    member->ejections++;
    return HEALTH_WENT_DOWN;
}

static enum health_change readmit(struct member *member, nanos now)
{
    member->health = MEMBER_RETURNING;
    member->returned_at = now;
    member->failures_in_row = 0;
    member->failure_share = 0;
    return HEALTH_CAME_BACK;
}

/* Those that a member is compared with: all the others, or in a long roster its neighbours. */
struct peers {
    struct member *items[MAX_PEERS];
    size_t count;
};

static struct peers peers_of(const struct member *member, const struct roster *roster)
{
    struct peers peers = {0};
    for (size_t i = 1; i <= MIN(roster->count, MAX_PEERS); i++) {
        const struct roster_entry *entry = &roster->entries[(member->index + i) % roster->count];
        if (entry->member != member && !entry->is_draining)
            peers.items[peers.count++] = entry->member;
    }
    return peers;
}

/* Bad responses may come of bad requests or of overload, and then ejecting only loses capacity. */
static bool is_outlier(const struct member *member, const struct peers *peers)
{
    double others = 0, their_failure_shares = 0;
    for (size_t i = 0; i < peers->count; i++) {
        if (member_is_up(peers->items[i])) {
            others++;
            their_failure_shares += peers->items[i]->failure_share;
        }
    }
    return 2 * others > (double)peers->count &&
           their_failure_shares < others * member->failure_share / 2;
}

/* Where some requests fail on any server, each has runs of failures by mere chance. */
static bool is_just_unlucky(const struct member *member, const struct peers *peers)
{
    double least_share = 1;
    for (size_t i = 0; i < peers->count; i++) {
        const struct member *other = peers->items[i];
        if (member_is_up(other))
            least_share = MIN(least_share, MAX(other->failure_share, other->usual_share));
    }
    return pow(least_share, member->failures_in_row) > NEGLIGIBLE_CHANCE;
}

/* When those that are left fail too, they may need the help of those ejected for bad responses. */
static void hasten_probes(const struct peers *peers, nanos now)
{
    for (size_t i = 0; i < peers->count; i++) {
        struct member *member = peers->items[i];
        if (member->health == MEMBER_EJECTED && member->failures_in_row >= FAILURES_TO_EJECT) {
            member->backoff = 0;
            member->probe_at = MIN(member->probe_at, now + FIRST_BACKOFF / 10);
        }
    }
}

enum health_change member_judge(struct member *member, const struct roster *roster, uint64_t epoch,
                                enum verdict verdict, nanos now)
{
    const bool failed = verdict != VERDICT_SERVED;
    member->failures += failed;
    if (epoch != member->ejections || member->health == MEMBER_UNHEALTHY)
        return HEALTH_SAME;
    if (member->health == MEMBER_EJECTED)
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
    const struct peers peers = peers_of(member, roster);
    if (is_outlier(member, &peers))
        return is_just_unlucky(member, &peers) ? HEALTH_SAME : eject(member, now);
    hasten_probes(&peers, now);
    return HEALTH_SAME;
}

enum health_change member_forget_checks(struct member *member, nanos now)
{
    member->failed_checks = 0;
    return member->health == MEMBER_UNHEALTHY ? readmit(member, now) : HEALTH_SAME;
}

enum health_change member_judge_check(struct member *member, bool passed, nanos now)
{
    if (passed)
        return member_forget_checks(member, now);
    if (++member->failed_checks < FAILED_CHECKS_TO_EJECT)
        return HEALTH_SAME;
    const enum health_change change = member_is_up(member) ? eject(member, now) : HEALTH_SAME;
    member->health = MEMBER_UNHEALTHY;
    return change;
}

void member_inherit_checks(struct member *member, const struct member *former)
{
    member->failed_checks = former->failed_checks;
    if (former->health == MEMBER_UNHEALTHY) {
        member->health = MEMBER_UNHEALTHY;
        member->is_calm = false;
    }
}

double member_share_cap(const struct member *member, nanos now)
{
    double cap = 1;
    if (member_is_failing(member))
        cap = (1 - member->failure_share) * (1 - member->failure_share);
    if (is_returning(member, now))
        cap *= (double)(now - member->returned_at) / (double)RETURN_TIME;
    return MAX(cap, LEAST_SHARE);
}

bool member_is_due_a_probe(const struct member *member, nanos now)
{
    return member->health == MEMBER_EJECTED && now >= member->probe_at;
}

void member_begin_probe(struct member *member, nanos now)
{
    back_off(member, now);
}
