/* Forward authentication: a service is asked whether a request may go on. */
#pragma once

#include "linkd/filters/generation.h"

#include "linkd/exchange/exchange.h"

/* On the exchange's loop, after forwarding_prepare(). Only a 2xx leads to `admit`, with the
 * context's identity and upstream_headers headers brought up to date. Any other response goes to
 * the client, and the lack of one fails the exchange. */
void forward_auth_ask(struct exchange *exchange, void (*admit)(struct exchange *));

/* Fills in each upstream's `vouched`. It can't tell by which route a request came, so no client may
 * send it those fields on any. */
void forward_auth_list_vouched(struct generation *generation);
