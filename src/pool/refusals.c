#include "refusals.h"

#include <math.h>

/* A batch ends at the first of these, so that about one in 20 is the least share to act on. */
#define BATCH_REFUSED 8
#define BATCH_ANSWERED 150

#define CLEAN_RUN 24 /* answers in a row, which show that a cut has helped */
#define NEARLY_ALL 0.9

/* The first cut is to what was in flight, and the next to half of that. */
static enum refusal_verdict judge(struct refusals *refusals)
{
    const double count = refusals->answered + refusals->refused;
    const double share = refusals->refused / count;
    const double usual = refusals->usual;
    const double chance = 4 * sqrt(usual * (1 - usual) / count);
    const bool was_high = refusals->was_high;
    refusals->was_high = refusals->refused == BATCH_REFUSED && share > usual + chance;

    /* Where some are usual, a batch will now and then be high by chance. */
    if (!refusals->was_high || (usual > 0.02 && !was_high)) {
        refusals->usual -= MAX(usual - chance / 2 - share, 0) / 4;
        refusals->cuts = 0;
        return REFUSALS_SAY_NOTHING;
    }

    const double before = refusals->share;
    const double held = refusals->beside_refused / refusals->refused;
    const bool may_be_helping = share < before / 2 && held >= 1;
    refusals->share = refusals->cuts ? (before + share) / 2 : share;
    if (refusals->cuts >= 2 && !may_be_helping && share < NEARLY_ALL) {
        refusals->usual = MIN(MAX(share, before), NEARLY_ALL);
        refusals->cuts = 0;
        return REFUSALS_ARE_USUAL;
    }
    refusals->is_outage = refusals->answered == 0 && held < 1;
    refusals->capacity = floor(refusals->cuts++ ? held / 2 : held);
    return REFUSALS_SHOW_CAPACITY;
}

enum refusal_verdict refusals_observe(struct refusals *refusals, bool is_refused, size_t in_flight)
{
    if (refusals->is_outage && !is_refused) {
        *refusals = (struct refusals){.usual = refusals->usual};
        return REFUSALS_HAVE_ENDED;
    }
    if (is_refused) {
        refusals->refused++;
        refusals->beside_refused += (double)in_flight - 1;
    } else {
        refusals->answered++;
    }
    refusals->clean_run = is_refused ? 0 : refusals->clean_run + 1;
    if (refusals->clean_run == CLEAN_RUN)
        refusals->cuts = 0;
    if (refusals->refused < BATCH_REFUSED && refusals->answered < BATCH_ANSWERED)
        return REFUSALS_SAY_NOTHING;

    const enum refusal_verdict verdict = judge(refusals);
    refusals->answered = refusals->refused = 0;
    refusals->beside_refused = 0;
    return verdict;
}
