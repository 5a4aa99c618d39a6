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

/* False if systemd follows this process, and cannot be told to follow another. */
bool service_can_hand_over(void);

/* Only the main process may speak: not a successor before its time, nor a predecessor after. */
void service_set_muted(bool muted);

/* Sends assignments, one a line, as in sd_notify(3). */
void service_notify(const char *format, ...) PRINTF_LIKE(1, 2);
