/* A set of networks that never changes. The cost of asking it depends on the length of an address,
 * and not on how many networks there are. */
#pragma once

#include "linkd/base/address.h"

struct network_set;

/* Sorts `networks`, and keeps no pointer to them. */
struct network_set *network_set_create(struct network *networks, size_t count);
void network_set_destroy(struct network_set *set);

/* No IPv6 network has an IPv4 address, not even ::/0. */
bool network_set_has(const struct network_set *set, const struct ip *ip);
