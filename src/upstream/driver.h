/* What connection.c needs of driver.c. Everyone else uses both through connection.h. */
#pragma once

#include "connection.h"

/* Gives a new connection its watch and its timer. */
void driver_adopt(struct driver *driver, struct connection *connection);

/* Has its `progress` called, once libcurl has returned. */
void driver_touch(struct connection *connection);

/* Its socket is about to be closed. */
void driver_forget_socket(struct connection *connection);

/* Takes it off the multi handle, which ends any transfer. */
void driver_detach(struct connection *connection);
