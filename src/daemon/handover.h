/* What two versions of linkd say to each other in an upgrade. Any version may follow any other, so
 * this may gain words but never change one.
 *
 * The successor starts with HANDOVER_VARIABLE set to a list of open descriptors, such as
 * `7,8,9,m3`. The first is a SOCK_SEQPACKET channel. The others are listening sockets, and an `m`
 * marks one that belongs to the service manager. HANDOVER_SOURCES is the descriptor of a file
 * that lists the URL of each source from which the predecessor has servers or keys, one to a line.
 *
 *     predecessor                         successor
 *                  <--- "ready" ---       it now accepts; or "failed: WHY", or the channel closes
 *     MAINPID=     ---- closes --->       it may now talk to systemd
 *     drains
 *
 * Signals that the predecessor passes on are queued with the value HANDOVER_PASSED_ON.
 */
#pragma once

#include "listeners.h"

#include "linkd/gateway/gateway.h"

#define HANDOVER_VARIABLE "LINKD_UPGRADE"
#define HANDOVER_SOURCES "LINKD_UPGRADE_SOURCES"
#define HANDOVER_MANAGED 'm'
#define HANDOVER_READY "ready"
#define HANDOVER_FAILED "failed: "
#define HANDOVER_PASSED_ON 0x6c696e6b

/* The successor's side, on the main thread. Without a predecessor these do nothing. */

/* Before anything opens a socket. */
void handover_begin(void);

/* Takes up the predecessor's own sockets, and adds the service manager's to `inherited`. */
bool handover_take_sockets(struct listeners *own, struct inherited_sockets *inherited,
                           struct error *error);

/* Runs `control` until the gateway has servers and keys from each of its sources that gave the
 * predecessor some. False if one is down, since the predecessor serves by its last good answer. */
bool handover_catch_up(const struct gateway *gateway, struct loop *control, struct error *error);

/* Says that it is ready. No client may be accepted sooner, since until then it may be killed. */
void handover_announce(void);

/* Returns once the predecessor has stepped down. */
void handover_finish(void);
void handover_fail(const struct error *error);
