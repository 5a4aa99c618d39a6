/* Connections that belong to one client's connection. Between requests they wait in its affinity,
 * on no loop, since the next request may run on another. Any thread may call these. */
#pragma once

#include "connection_pool.h"

/* Whether these fields begin or carry on a login that belongs to the connection. */
bool is_connection_login(const struct headers *headers);

/* The client's connection has the first reference, which affinity_end() drops. */
struct affinity *affinity_create(void);
struct affinity *affinity_retain(struct affinity *affinity);
void affinity_release(struct affinity *affinity);

/* Takes the client's connection to this upstream, or gives NULL. */
struct pooled_connection *affinity_take(struct affinity *affinity, const struct upstream *upstream);

/* Keeps it, in place of any other to its upstream, or closes it if the client has gone. */
void affinity_put(struct affinity *affinity, struct pooled_connection *connection);
