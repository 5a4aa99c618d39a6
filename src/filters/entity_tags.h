/* A compressed response has other bytes than the upstream's, so its ETag is marked with its coding.
 * The mark is taken off again in a request's conditions, and the upstream never sees it. */
#pragma once

#include "encoder.h"

#include "linkd/http/headers.h"

void entity_tags_mark(struct headers *response, enum coding coding, struct arena *arena);
