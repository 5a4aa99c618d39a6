/* Which responses may be compressed, and what that does to their headers. No I/O; any thread. */
#pragma once

#include "filter.h"

#define COMPRESSION_MIN_BYTES (1 * KIB)
#define COMPRESSION_MAX_BYTES HELD_BODY_LIMIT

/* Whether Accept-Encoding puts gzip above zero, and not below `identity`. */
bool accepts_gzip(const struct headers *request);

/* Readies any response of a route that compresses, and says whether this one is to be compressed.
 * Those that could have been, or that stand for one that was, get their Vary here. */
bool negotiate_gzip(const struct request *request, struct response *response, struct arena *arena);
