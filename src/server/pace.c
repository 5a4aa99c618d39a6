#include "pace.h"

void pace_set_waiting(struct pace *pace, bool waiting, nanos now)
{
    if (pace->waiting_since)
        pace->waited += now - pace->waiting_since;
    pace->waiting_since = waiting ? now : 0;
}

void pace_count(struct pace *pace, size_t bytes, const struct limit_settings *limits, nanos now)
{
    pace->moved += bytes;
    if (bytes > 0 && pace->moved >= limits->body_progress)
        *pace = (struct pace){.waiting_since = pace->waiting_since ? now : 0};
}

nanos pace_stalled_since(const struct pace *pace)
{
    return pace->waiting_since ? pace->waiting_since - pace->waited : NEVER;
}
