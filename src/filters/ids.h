/* Request ids, and the trace context of the W3C. */
#pragma once

#include "linkd/base/arena.h"

struct slice request_id_make(struct arena *arena);

/* Whether someone else's id is short and plain enough to go into logs and documents as it is. */
bool request_id_is_safe(struct slice id);

bool traceparent_is_valid(struct slice traceparent);

/* Of a valid one. */
struct slice traceparent_trace_id(struct slice traceparent);
