/* Answers ACME's HTTP-01 challenges, ahead of every route and guard. */
#pragma once

#include "linkd/exchange/exchange.h"

/* On the exchange's loop, once its context is made. False if it asks for no challenge under way. */
bool challenge_respond(struct exchange *exchange);
