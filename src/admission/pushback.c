#include "pushback.h"

/* The line's length is a little more than the upstream holds, as some answers are on their way. */
#define SLACK 0.9

bool pushback_refused(struct pushback *pushback, unsigned beside, double now)
{
    if (pushback->evidence <= 0)
        *pushback = (struct pushback){.edge = beside, .since = now};
    const bool is_at_edge = beside > 1 && beside + 0.5 >= SLACK * pushback->edge;
    pushback->evidence = MIN(pushback->evidence + (is_at_edge ? 1 : -2), 2 * EVIDENCE);
    blend(&pushback->edge, beside, RECENT);
    pushback->step = pushback->clean = 0;

    if (pushback->evidence <= 0)
        pushback->limit = 0;
    else if (pushback->limit && is_at_edge)
        pushback->limit = MIN(pushback->limit, beside - 1);
    else if (!pushback->limit && pushback->evidence >= 2 * EVIDENCE && pushback->answers)
        pushback->limit = (unsigned)MAX(pushback->edge - 0.5, 1);
    return pushback->limit > 0;
}

void pushback_answered(struct pushback *pushback, unsigned beside, double sent)
{
    if (pushback->evidence <= 0)
        return;
    pushback->answers |= sent > pushback->since;
    if (pushback->limit)
        pushback->edge = MAX(pushback->edge, beside);
    else if (beside + 0.5 >= pushback->edge)
        pushback->evidence -= 2;
}

void pushback_relax(struct pushback *pushback, unsigned answers)
{
    pushback->clean += answers;
    if (!pushback->limit || pushback->clean < 2 * USUAL)
        return;
    pushback->step = MIN(MAX(2 * pushback->step, 1), pushback->limit);
    pushback->limit = MIN(pushback->limit + pushback->step, UINT32_MAX / 4);
}
