/* Tells a slow client from one that has stalled: in each `body_timeout` that linkd spends waiting
 * on it, a client must move `body_progress` bytes. A zeroed pace is not waiting. */
#pragma once

#include "linkd/config/settings.h"

struct pace {
    nanos waiting_since; /* 0 while linkd is not waiting */
    nanos waited;        /* before that, since the client last made its progress */
    uint64_t moved;
};

void pace_set_waiting(struct pace *pace, bool waiting, nanos now);
void pace_count(struct pace *pace, size_t bytes, const struct limit_settings *limits, nanos now);

/* The instant from which the client's time is counted, or NEVER while linkd is not waiting. */
nanos pace_stalled_since(const struct pace *pace);
