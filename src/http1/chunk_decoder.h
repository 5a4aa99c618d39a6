/* Takes the chunked framing off a response's body. */
#pragma once

#include "linkd/http1/response_parser.h"

struct chunk_decoder *chunk_decoder_create(struct arena *arena);

/* As response_parser_feed(), but it ends before the trailers. For RESPONSE_INVALID, `body` is the
 * start of the line at fault. */
enum response_event chunk_decoder_feed(struct chunk_decoder *decoder, struct slice *bytes,
                                       struct slice *body);
