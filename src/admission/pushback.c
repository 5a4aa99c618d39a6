#include "pushback.h"

/* The line can be a little longer than what the upstream holds, as some answers are on their way.
 */
#define SLACK 0.95

/* A refusal below the edge, or an answer beyond it, outweighs this many that agree with it. */
#define CONTRADICTION 4

#define SURE (2 * EVIDENCE)

static void weigh(struct pushback *pushback, int *evidence, int weight)
{
    *evidence = MIN(*evidence + weight, SURE);
    if (*evidence < -CONTRADICTION)
        *pushback = (struct pushback){0};
}

void pushback_refused(struct pushback *pushback, unsigned beside, double baseline, double now)
{
    if (!pushback->edge)
        *pushback = (struct pushback){.edge = beside, .since = now};
    pushback->step = pushback->clean = 0;
    if (pushback->limit) {
        const bool was_trying = beside > pushback->edge;
        pushback->limit = MAX(MIN(pushback->limit, beside - 1), 1);
        pushback->edge = pushback->limit;
        weigh(pushback, &pushback->refusals, was_trying ? 1 : -CONTRADICTION);
        return;
    }

    const bool is_at_edge = beside > 1 && beside + 0.5 >= SLACK * pushback->edge;
    blend(&pushback->edge, beside, RECENT);
    weigh(pushback, &pushback->refusals, is_at_edge ? 1 : -CONTRADICTION);

    /* Requests that come in one burst all find about the same line, whatever refuses them. */
    if (pushback->refusals == SURE && pushback->answers == SURE &&
        now - pushback->since > 2 * baseline)
        pushback->edge = pushback->limit = (unsigned)MAX(pushback->edge - 0.5, 1);
}

void pushback_answered(struct pushback *pushback, unsigned beside, double sent)
{
    if (!pushback->edge || pushback->limit || sent <= pushback->since)
        return;
    const double excess = beside - pushback->edge;
    weigh(pushback, &pushback->answers, excess < -0.5 ? 1 : excess > 0.5 ? -CONTRADICTION : -1);
}

void pushback_relax(struct pushback *pushback, unsigned answers)
{
    pushback->clean += answers;
    if (!pushback->limit || pushback->clean < 2 * USUAL)
        return;
    pushback->step = MIN(MAX(2 * pushback->step, 1), pushback->limit);
    pushback->limit = MIN(pushback->limit + pushback->step, UINT32_MAX / 4);
}
