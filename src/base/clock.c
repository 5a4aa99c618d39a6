#include "linkd/base/clock.h"

static nanos read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return timespec_to_nanos(now);
}

nanos clock_now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

nanos clock_wall(void)
{
    return read_clock(CLOCK_REALTIME);
}

struct timestamp clock_format(nanos wall)
{
    /* The access log asks once a request, and all but the milliseconds seldom change. */
    static _Thread_local time_t last_second = -1;
    static _Thread_local struct timestamp last;

    const time_t second = wall / SECOND;
    if (second != last_second) {
        struct tm parts;
        strftime(last.text, sizeof last.text, "%Y-%m-%dT%H:%M:%S.000Z", gmtime_r(&second, &parts));
        last_second = second;
    }
    struct timestamp stamp = last;
    char *digit = &stamp.text[sizeof stamp.text - sizeof "Z"];
    for (nanos rest = wall % SECOND / MILLISECOND; rest > 0; rest /= 10)
        *--digit = (char)('0' + rest % 10);
    return stamp;
}
