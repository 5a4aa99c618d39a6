/* The upstream connections that one client connection has to itself.
 *
 * NTLM and Negotiate log in a connection rather than a request. An upstream connection that has
 * carried such a login serves only the client connection that sent it, and ends with that. */
#pragma once

struct affinity;

/* The client's connection has ended. A fetch makes the affinity at the first login, so this takes
 * NULL. */
void affinity_end(struct affinity *affinity);
