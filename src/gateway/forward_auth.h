/* Forward authentication: a service is asked whether a request may go on. */
#pragma once

#include "linkd/exchange/exchange.h"

/* On the exchange's loop, after forwarding_prepare(). Only a 2xx leads to `admit`, with the
 * visit's identity and onward headers brought up to date. Any other response goes to the client,
 * and the lack of one fails the exchange. */
void forward_auth_ask(struct exchange *exchange, void (*admit)(struct exchange *));
