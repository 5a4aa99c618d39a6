#include "refusals.h"

#include <math.h>

/* A batch ends at the first of these, so that about one in 20 is the least share to act on. After
 * a cut there should be no refusals at all, so half as many will do. */
#define BATCH_REFUSED 8
#define BATCH_ANSWERED 150

#define CLEAN_RUN 24     /* answers in a row, which show that a cut has helped */
#define CUTS_TO_TRY 2    /* the first is to what it held, and the next to half of that */
#define NEARLY_ALL 0.9   /* a share that is never taken as usual */
#define NEARLY_NONE 0.02 /* a usual share so small that chance alone won't fill a batch */
#define ERRORS_OVER 4    /* standard errors by which a batch must exceed the usual share */
#define FORGETTING 0.25  /* how far a batch that is well below that share brings it down */

static unsigned enough_refused(const struct refusals *refusals)
{
    return refusals->cuts ? BATCH_REFUSED / 2 : BATCH_REFUSED;
}

static bool are_too_many(struct refusals *refusals, double share)
{
    const double usual = refusals->usual;
    const double count = refusals->answered + refusals->refused;
    const double chance = ERRORS_OVER * sqrt(usual * (1 - usual) / count);
    const bool was_high = refusals->was_high;
    refusals->was_high = refusals->refused >= enough_refused(refusals) && share > usual + chance;
    if (refusals->was_high && (was_high || usual <= NEARLY_NONE))
        return true;
    refusals->usual -= FORGETTING * MAX(usual - chance / 2 - share, 0);
    return false;
}

static enum refusal_verdict judge(struct refusals *refusals, double *limit, nanos now)
{
    const double share = (double)refusals->refused / (refusals->answered + refusals->refused);
    if (!are_too_many(refusals, share)) {
        refusals->cuts = 0;
        return REFUSALS_SAY_NOTHING;
    }
    if (refusals->cuts >= CUTS_TO_TRY && share < NEARLY_ALL) {
        *refusals = (struct refusals){.usual = MIN(MAX(share, refusals->share), NEARLY_ALL)};
        return REFUSALS_ARE_USUAL;
    }

    if (refusals->cuts++ == 0) {
        refusals->limit_before_cuts = *limit;
        *limit = MIN(refusals->least_beside, *limit - 1);
    } else {
        *limit /= 2;
    }
    refusals->cut_at = now;
    refusals->held = 0;
    refusals->share = refusals->cuts > 1 ? (refusals->share + share) / 2 : share;
    refusals->is_outage = refusals->answered == 0 && refusals->least_beside == 0;
    return REFUSALS_SHOW_CAPACITY;
}

/* Whatever was in flight at the first cut, and is then answered, the upstream did have room for. */
static enum refusal_verdict count_held(struct refusals *refusals, bool is_refused, double *limit)
{
    if (is_refused || refusals->cuts != 1 || ++refusals->held <= *limit)
        return REFUSALS_SAY_NOTHING;
    *limit = refusals->held;
    return REFUSALS_SHOW_MORE;
}

enum refusal_verdict refusals_observe(struct refusals *refusals, const struct job *job,
                                      bool is_refused, double *limit, nanos now)
{
    if (job->started_at <= refusals->cut_at)
        return count_held(refusals, is_refused, limit);
    if (refusals->is_outage && !is_refused) {
        *limit = refusals->limit_before_cuts;
        *refusals = (struct refusals){.usual = refusals->usual};
        return REFUSALS_HAVE_ENDED;
    }

    if (is_refused && (refusals->refused++ == 0 || job->beside < refusals->least_beside))
        refusals->least_beside = job->beside;
    refusals->answered += !is_refused;
    refusals->clean_run = is_refused ? 0 : refusals->clean_run + 1;
    if (refusals->clean_run == CLEAN_RUN)
        refusals->cuts = 0;
    if (refusals->refused < enough_refused(refusals) && refusals->answered < BATCH_ANSWERED)
        return REFUSALS_SAY_NOTHING;

    const enum refusal_verdict verdict = judge(refusals, limit, now);
    refusals->answered = refusals->refused = 0;
    return verdict;
}
