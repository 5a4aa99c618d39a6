/* What outbound.c needs of driver.c. Everyone else uses both through outbound.h. */
#pragma once

#include "outbound.h"

/* Gives a new connection its watch and its timer. */
void driver_adopt(struct driver *driver, struct outbound *connection);

/* Has its `progress` called, once libcurl has returned. */
void driver_touch(struct outbound *connection);

/* Its socket is about to be closed. */
void driver_forget_socket(struct outbound *connection);

/* Takes it off the multi handle, which ends any transfer. */
void driver_detach(struct outbound *connection);
