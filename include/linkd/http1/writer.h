/* Serialises HTTP/1 messages. It does no I/O, and any thread may call it. */
#pragma once

#include "linkd/base/chain.h"
#include "linkd/base/clock.h"
#include "linkd/http/message.h"

enum framing { FRAMING_NONE, FRAMING_LENGTH, FRAMING_CHUNKED, FRAMING_CLOSE, FRAMING_TUNNEL };

/* How the client that sent `request` will find the end of the body of `response`. */
enum framing http1_framing(const struct request *request, const struct response *response);

/* Appends the head, with its framing and Connection fields. It says `close` unless `keep_alive`
 * is set and the framing allows it. An interim head gets neither field, and a 101 gets
 * `Connection: Upgrade`. */
void http1_write_head(struct chain *out, const struct request *request,
                      const struct response *response, bool keep_alive);

/* Appends a request's head in HTTP/1.1, with Host, its framing, any offer of an upgrade, and
 * `time_left` as X-Request-Timeout-Ms. */
void http1_write_request(struct chain *out, const struct request *request, nanos time_left);

/* Moves all of `body` to `out` as one chunk, or does nothing if it is empty. */
void http1_write_chunk(struct chain *out, struct chain *body);

/* `trailers` may be NULL. */
void http1_write_last_chunk(struct chain *out, const struct headers *trailers);
