/* Which responses may be compressed, and what that does to their headers. No I/O; any thread. */
#pragma once

#include "encoder.h"
#include "filter.h"

#define COMPRESSION_MIN_BYTES (1 * KIB)

/* The one that Accept-Encoding ranks highest, if that is above zero and not below `identity`. */
enum coding coding_preferred(const struct headers *request);

/* Whether it ranks this one so, even if another is higher. */
bool coding_is_accepted(const struct headers *request, enum coding coding);

/* Readies any response of a route that compresses, and says whether this one is to be compressed.
 * Those that could have been, or that stand for one that was, get their Vary here. */
bool negotiate_coding(const struct request *request, struct response *response,
                      struct arena *arena);
