/* What linkd and systemd say to each other. Without libsystemd, or when systemd did not start
 * linkd, they say nothing. For the control thread. */
#pragma once

#include "linkd/base/clock.h"
#include "linkd/base/core.h"

#define SERVICE_FIRST_SOCKET 3

bool service_is_supported(void);

/* How many descriptors were passed in, from SERVICE_FIRST_SOCKET on. */
size_t service_take_sockets(void);

/* How long systemd waits for a sign of life; NEVER if it wants none. */
nanos service_watchdog_interval(void);

/* Sends assignments, one a line, as in sd_notify(3). */
void service_notify(const char *format, ...) PRINTF_LIKE(1, 2);
