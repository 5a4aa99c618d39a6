/* What the filters that authenticate have in common. */
#pragma once

#include "linkd/filters/context.h"

/* Cookie and Authorization. They prove themselves, so they stay the client's to send. */
bool name_is_credential(struct slice name);

/* While a route is compiled: its upstream believes the field `name`. A server can't tell by which
 * route a request came, so no client may then send it that field on any. */
void route_vouch_for(struct generation *generation, const struct route_settings *route,
                     struct slice name);

/* True the first time that the route's upstream meets this list of names. Routes that name one YAML
 * alias share its list, which need then be vouched for only once. */
bool route_meets_list(struct generation *generation, const struct route_settings *route,
                      const void *items);

/* What follows `scheme` in Authorization. Empty unless there is exactly one such field. */
struct slice request_credentials(const struct request *request, struct slice scheme);

/* Who the route's `auth` says that the caller is. If that is empty, a certificate's name stays. */
void identity_set(struct request_context *context, struct slice name);
