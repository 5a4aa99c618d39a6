/* Time. Instants are monotonic, and instants and durations are both in nanoseconds. */
#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

typedef int64_t nanos;

#define MICROSECOND ((nanos)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)

/* An instant that never comes, or a duration that is `off`. Adding two cannot overflow. */
#define NEVER (INT64_MAX / 4)

static inline double in_seconds(nanos duration)
{
    return (double)duration / SECOND;
}

static inline nanos timespec_to_nanos(struct timespec time)
{
    return time.tv_sec * SECOND + time.tv_nsec;
}

/* Rounds down to a microsecond. */
static inline struct timeval nanos_to_timeval(nanos time)
{
    return (struct timeval){.tv_sec = time / SECOND, .tv_usec = time % SECOND / MICROSECOND};
}

nanos clock_now(void);

/* Since the epoch: for showing to people, never for measuring. */
nanos clock_wall(void);

/* Spells a reading of clock_wall() in UTC, as `2026-01-31T12:00:00.000Z`. */
struct timestamp {
    char text[sizeof "2026-01-31T12:00:00.000Z"];
};
struct timestamp clock_format(nanos wall);
