#include "linkd/exchange/backlog.h"

/* It leaves half of the disk's allowance to uploads, which can't do without. */
void backlog_init(struct backlog *backlog, struct exchange *exchange,
                  const struct spool_settings *settings, void (*changed)(void *owner), void *owner)
{
    *backlog = (struct backlog){
        .loop_context = exchange->loop_context,
        .settings = {.folder = arena_strdup(&exchange->arena, settings->folder),
                     .max_size = settings->max_size / 2},
        .changed = changed,
        .owner = owner,
    };
}

bool backlog_has_room(const struct backlog *backlog)
{
    return !backlog->writing || spool_has_room(backlog->writing);
}

void backlog_write(struct backlog *backlog, struct chain *bytes)
{
    if (!backlog->writing)
        backlog->writing = spool_create(backlog->loop_context, &backlog->settings, backlog->changed,
                                        backlog->owner);
    spool_write(backlog->writing, bytes);
}

static void take_next(struct backlog *backlog)
{
    if (backlog->reading)
        spool_release(backlog->reading);
    backlog->reading = backlog->writing;
    backlog->writing = NULL;
}

enum flow backlog_read(struct backlog *backlog, struct chain *out)
{
    if (!backlog->reading)
        take_next(backlog);
    for (; backlog->reading; take_next(backlog))
        if (!spool_is_intact(backlog->reading) || spool_read(backlog->reading, out))
            return spool_is_intact(backlog->reading) ? FLOW_OPEN : FLOW_CUT;
    return FLOW_ENDED;
}

void backlog_clear(struct backlog *backlog)
{
    while (backlog->reading || backlog->writing)
        take_next(backlog);
}
