/* Who the client is. For the exchange's loop. */
#pragma once

#include "linkd/exchange/exchange.h"

/* Whether it has Forwarded, X-Real-IP or any X-Forwarded-*, in any spelling. */
bool request_is_forwarded(const struct request *request);

/* Sets the context's `is_trusted`, `is_https`, `peer`, `client` and `client_ip`. */
void client_identify(struct exchange *exchange);

/* The addresses that one client can be taken to own: an IPv4 address, or an IPv6 /64. */
struct slice client_network(struct exchange *exchange);

/* Its identity so far, or else whom a trusted proxy names, or else its network. */
struct slice client_tenant(struct exchange *exchange);
