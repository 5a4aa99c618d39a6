/* The two messages of grpc.health.v1.Health/Check, each with its gRPC prefix. */
#pragma once

#include "linkd/base/chain.h"

/* An empty `service` stands for the whole server. */
void grpc_health_ask(struct chain *out, struct slice service);

bool grpc_health_is_serving(struct slice response);
