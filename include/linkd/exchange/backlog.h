/* The part of a body that one slow client has yet to take, kept on disk. For the exchange's loop.
 */
#pragma once

#include "linkd/exchange/spool.h"

/* A spool is written and then read, so two take turns. */
struct backlog {
    struct loop_context *loop_context;
    struct spool_settings settings;
    void (*changed)(void *owner); /* as a spool's */
    void *owner;
    struct spool *reading, *writing; /* either may be NULL */
};

void backlog_init(struct backlog *backlog, struct exchange *exchange,
                  const struct spool_settings *settings, void (*changed)(void *owner), void *owner);

/* False while the disk is busy, and for as long as it takes no more. */
bool backlog_has_room(const struct backlog *backlog);
void backlog_write(struct backlog *backlog, struct chain *bytes);

/* FLOW_ENDED once it is empty, and FLOW_CUT if the disk has lost some of it. */
enum flow backlog_read(struct backlog *backlog, struct chain *out);

void backlog_clear(struct backlog *backlog);
