#include "service.h"

#include "linkd/base/slice.h"

#include <stdlib.h>
#include <unistd.h>

static bool is_muted;

void service_set_muted(bool muted)
{
    is_muted = muted;
}

bool service_can_hand_over(void)
{
    uint64_t started;
    return (service_is_supported() && getenv("NOTIFY_SOCKET")) ||
           !slice_to_u64(slice_of(getenv("SYSTEMD_EXEC_PID")), &started) ||
           started != (uint64_t)getpid();
}

#ifdef HAVE_SYSTEMD

#include <stdarg.h>
#include <stdio.h>
#include <systemd/sd-daemon.h>

_Static_assert(SERVICE_FIRST_SOCKET == SD_LISTEN_FDS_START, "the protocol fixes this number");

bool service_is_supported(void)
{
    return true;
}

size_t service_take_sockets(void)
{
    const int count = sd_listen_fds(false);
    return (size_t)MAX(count, 0);
}

nanos service_watchdog_interval(void)
{
    uint64_t micros;
    if (sd_watchdog_enabled(false, &micros) <= 0 || micros >= NEVER / MICROSECOND)
        return NEVER;
    return (nanos)micros * MICROSECOND;
}

void service_notify(const char *format, ...)
{
    char text[2 * sizeof(struct error)];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    if (!is_muted)
        sd_notify(false, text);
}

#else

bool service_is_supported(void)
{
    return false;
}

size_t service_take_sockets(void)
{
    return 0;
}

nanos service_watchdog_interval(void)
{
    return NEVER;
}

void service_notify(const char *format, ...)
{
    (void)format;
}

#endif
