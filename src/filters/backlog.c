#include "backlog.h"

bool backlog_has_room(const struct backlog *backlog)
{
    return !backlog->filling || spool_has_room(backlog->filling);
}

void backlog_write(struct backlog *backlog, struct chain *bytes)
{
    if (!backlog->filling)
        backlog->filling = spool_create(backlog->loop_context, &backlog->settings, backlog->changed,
                                        backlog->owner);
    spool_write(backlog->filling, bytes);
}

static void take_next(struct backlog *backlog)
{
    if (backlog->playing)
        spool_release(backlog->playing);
    backlog->playing = backlog->filling;
    backlog->filling = NULL;
}

enum flow backlog_play(struct backlog *backlog, struct chain *out)
{
    if (!backlog->playing)
        take_next(backlog);
    for (; backlog->playing; take_next(backlog))
        if (!spool_is_intact(backlog->playing) || spool_play(backlog->playing, out))
            return spool_is_intact(backlog->playing) ? FLOW_OPEN : FLOW_CUT;
    return FLOW_ENDED;
}

void backlog_clear(struct backlog *backlog)
{
    while (backlog->playing || backlog->filling)
        take_next(backlog);
}
