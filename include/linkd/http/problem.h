/* linkd's own error responses: problem documents of RFC 9457, with Proxy-Status of RFC 9209. */
#pragma once

#include "linkd/base/chain.h"
#include "linkd/http/message.h"

/* Adds Proxy-Status, and Retry-After where the reason is a 503. */
void problem_mark(struct response *response, struct arena *arena, enum reason reason);

/* Sets the status and type, marks the response, and appends the document to `body`. */
void problem_describe(struct response *response, struct chain *body, struct arena *arena,
                      enum reason reason, struct slice request_id);
